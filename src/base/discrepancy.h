/* How far a tensor is from a reference. */
#ifndef BASE_DISCREPANCY_H
#define BASE_DISCREPANCY_H

#include "base/tensor.h"
#include "base/text.h"

typedef struct Discrepancy {
    bool same_type; /* if not, the rest is zero */
    int64_t wrong;  /* elements beyond the tolerance */
    int64_t first_wrong;
    double largest_error, sqnr_decibels;
} Discrepancy;

/* Both are dense. `tolerance` is as in pf_comparison. */
Discrepancy discrepancy_of(const Tensor *got, const Tensor *want, double tolerance);
/* Indented lines. */
void discrepancy_print(Text *text, const Discrepancy *found, const Tensor *got, const Tensor *want);

#endif
