/* A program as text for people to read. Nothing parses it. */
#ifndef IR_PRINT_H
#define IR_PRINT_H

#include "ir/graph.h"

/* Such as "float32[2, s0]", or "int(s0 + 1)". */
void type_print(Text *text, const Value *value);
const char *type_string(Arena *arena, const Value *value);
void arg_print(Text *text, const Arg *arg);
/* The signature, then each node with its module and tag, subgraphs indented below their node. */
void program_print(Text *text, Program *program);

#endif
