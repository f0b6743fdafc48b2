/* The discrete Fourier transform of any length, in n log n time. */
#ifndef OPS_FFT_H
#define OPS_FFT_H

#include "ops/routines.h"

/* Transforms the columns of x, which is [2, n, columns] with the real parts first; or
 * [1, n, columns] if they are real. The result has both parts, and is not scaled. */
Value *fft_columns(Builder *b, Value *x, bool inverse);

/* Whether a routine can transform x at length n, and would be the quickest way. */
bool fft_fits_routine(const Builder *b, const Value *x, Size n);
/* Transforms x, whose one or two parts lie along dimension 0, along `dim`. The result has both
 * parts unless the kind says otherwise, and the first `kept` of its n points. */
Value *fft_by_routine(Builder *b, RoutineKind kind, Value *x, int dim, Size n, Size kept);

#endif
