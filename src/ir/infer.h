/* The types of results are remembered by operator and arguments. */
#ifndef IR_INFER_H
#define IR_INFER_H

#include "ir/graph.h"

/* For when a symbol's range has narrowed, so that sizes may come out simpler. */
void forget_inferred_types(Program *program);

#endif
