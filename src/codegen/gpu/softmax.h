/* An online softmax, which sees its scores a few at a time. */
#ifndef CODEGEN_GPU_SOFTMAX_H
#define CODEGEN_GPU_SOFTMAX_H

#include "codegen/gpu/gpu.h"

/* Each lane of its variables is a row of its own. */
typedef struct Softmax {
    Kernel *k;
    Ref top;      /* the greatest score so far */
    Ref total;    /* this thread's sum of exponentials, relative to `top` */
    double scale; /* a positive factor that has yet to be applied to the scores */
    /* Every exponential is 2^lift times too large, and so is their total. That keeps small weights
     * normal in float16, where some matrix units would take them for zero. */
    int lift;
} Softmax;

Softmax softmax_begin(Kernel *k, DType dtype, int rows, double scale, int lift);
/* The greater score. It may ignore a NaN, whose own exponential makes the row NaN, as it should. */
Ref greater_score(Kernel *k, Ref a, Ref b);
/* Takes in a new greatest score. Gives what to subtract from scores, and in *rescale the factor for
 * everything that was accumulated before. */
Ref softmax_raise(const Softmax *softmax, Ref greatest, Ref *rescale);
/* exp(scale * (score - shift)), times 2^lift. */
Ref softmax_power(const Softmax *softmax, Ref score, Ref shift);
/* The factor that normalises the weighted sums, given a row's total. */
Ref softmax_share(Kernel *k, const Stage *stage, Ref total);

#endif
