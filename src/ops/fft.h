/* The discrete Fourier transform of any length, in n log n time. */
#ifndef OPS_FFT_H
#define OPS_FFT_H

#include "ops/helpers.h"

/* Transforms the columns of x, which is [2, n, columns] with the real parts first; or
 * [1, n, columns] if they are real. The result has both parts, and is not scaled. */
Value *fft_columns(Builder *b, Value *x, bool inverse);

#endif
