/* The invariants of a program: order and uses, names, types that agree with inference, and a
 * signature that matches the graph. */
#ifndef IR_VERIFY_H
#define IR_VERIFY_H

#include "ir/graph.h"

/* Fails with `status` and a message that names the first value or node at fault: PF_BAD_INPUT for
 * a program just read, PF_SYSTEM after a pass. It changes nothing. */
void program_verify(Program *program, pf_status status);

/* The user inputs' names, types and constants. No pass may change this text. */
const char *user_inputs_string(Arena *arena, const Program *program);

#endif
