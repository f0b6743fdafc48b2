/* Loops in expansions, for algorithms whose number of steps follows a size or the data. */
#ifndef IR_LOOP_H
#define IR_LOOP_H

#include "ir/builder.h"

/* Builds one iteration, and replaces each of `carried` by its next value, of the same type. `step`
 * is an int64 tensor of rank 0 that counts from 0. The body may also read any value made before the
 * loop, but none that it makes may be used after it. */
typedef void LoopBody(Builder *b, Value *step, Value **carried, const void *data);

/* These leave the final values in `carried`. An operator that uses them must be OPAQUE. */
void loop_times(Builder *b, Size iterations, Value **carried, int count, LoopBody *body,
                const void *data);
/* `step` is each slice of the sequence in turn. Returns the stack of carried[0] after each
 * iteration.
 */
Value *loop_over(Builder *b, Value *sequence, Value **carried, int count, LoopBody *body,
                 const void *data);
/* Runs as long as carried[0], a bool tensor of rank 0, is true. */
void loop_while(Builder *b, Value **carried, int count, LoopBody *body, const void *data);

#endif
