/* A softmax that sees its scores a few at a time. */
#ifndef CODEGEN_GPU_SOFTMAX_H
#define CODEGEN_GPU_SOFTMAX_H

#include "codegen/gpu/gpu.h"

/* Variables: the greatest score so far, and this thread's sum of powers against it. Each lane is a
 * row of its own. */
typedef struct Softmax {
    Kernel *k;
    Ref top, total;
} Softmax;

Softmax softmax_begin(Kernel *k, DType dtype, int rows);
/* Takes in a new greatest score. Gives what to subtract from scores, and in *rescale the factor for
 * all that was weighted before. */
Ref softmax_raise(const Softmax *softmax, Ref greatest, Ref *rescale);
/* The factor that finishes the weighted accumulators, once the team's totals are put together. */
Ref softmax_share(const Softmax *softmax, const Stage *stage, Team team);

/* The stage's score for this dot product, or -inf where `exists` does not hold. */
Ref emit_score(Kernel *k, const Stage *stage, const Substitution *point, Ref dot, Size exists,
               Lanes lanes);

#endif
