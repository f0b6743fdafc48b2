/* Byte strings that identify arguments and types, for hash maps. */
#ifndef IR_KEY_H
#define IR_KEY_H

#include "ir/graph.h"

/* Appends bytes that tell this argument from any that is not arg_same(). */
void key_add_arg(Text *key, const Arg *arg);
/* Likewise for a kind, dtype and shape. */
void key_add_type(Text *key, const Value *value);
/* As key_add_arg, but values count only by their types. */
void key_add_arg_type(Text *key, const Arg *arg);

#endif
