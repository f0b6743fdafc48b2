#include "base/discrepancy.h"

#include "base/shape.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static double default_tolerance(DType dtype) {
    switch (dtype) {
    case PF_FLOAT64: return 1e-9;
    case PF_FLOAT16: return 1e-2;
    case PF_BFLOAT16: return 6e-2;
    default: return dtype_is_float8(dtype) ? 0.25 : 2e-4;
    }
}

static const void *address_of(const Tensor *tensor, int64_t position) {
    return (const uint8_t *)tensor->data + position * dtype_bytes(tensor->dtype);
}

static double value_at(const Tensor *tensor, int64_t position) {
    return element_real(tensor->dtype, address_of(tensor, position));
}

/* Of the finite elements. The squares of float64 values need the range of a long double. */
static double root_mean_square(const Tensor *tensor, int64_t count) {
    long double sum = 0;
    int64_t finite = 0;
    for (int64_t i = 0; i < count; i++) {
        long double value = value_at(tensor, i);
        if (isfinite(value)) {
            sum += value * value;
            finite++;
        }
    }
    return finite ? (double)sqrtl(sum / (long double)finite) : 0;
}

static bool same_type(const Tensor *a, const Tensor *b) {
    return a->dtype == b->dtype && a->rank == b->rank &&
           memcmp(a->sizes, b->sizes, (size_t)a->rank * sizeof *a->sizes) == 0;
}

/* Infinite where only one is NaN. */
static double error_between(double got, double want) {
    if (got == want || (isnan(got) && isnan(want))) {
        return 0;
    }
    return isnan(got - want) ? INFINITY : fabs(got - want);
}

Discrepancy discrepancy_of(const Tensor *got, const Tensor *want, double tolerance) {
    Discrepancy found = {.same_type = same_type(got, want)};
    if (!found.same_type) {
        return found;
    }
    if (dtype_is_complex(want->dtype)) {
        const Tensor got_parts = tensor_as_real(got), wanted_parts = tensor_as_real(want);
        return discrepancy_of(&got_parts, &wanted_parts, tolerance);
    }
    bool exact = !dtype_is_float(want->dtype);
    int64_t count = tensor_count(want);
    double scale = root_mean_square(want, count);
    tolerance = tolerance > 0 ? tolerance : default_tolerance(want->dtype);
    long double noise = 0;
    for (int64_t i = 0; i < count; i++) {
        double wanted = value_at(want, i);
        double error = error_between(value_at(got, i), wanted);
        bool wrong = exact ? memcmp(address_of(got, i), address_of(want, i),
                                    (size_t)dtype_bytes(want->dtype)) != 0
                           : isinf(error) || error > tolerance * (fabs(wanted) + scale);
        if (wrong && found.wrong++ == 0) {
            found.first_wrong = i;
        }
        found.largest_error = error > found.largest_error ? error : found.largest_error;
        noise += (long double)error * error;
    }
    found.sqnr_decibels =
        noise > 0 ? 20 * log10(scale / (double)sqrtl(noise / (long double)count)) : INFINITY;
    return found;
}

static void print_index(Text *text, const Tensor *tensor, int64_t position) {
    Shape index = {0};
    for (int dim = tensor->rank - 1; dim >= 0; dim--) {
        shape_insert(&index, 0, size_of(position % tensor->sizes[dim]));
        position /= tensor->sizes[dim];
    }
    shape_print(text, &index);
}

static void print_type(Text *text, const char *before, const Tensor *tensor) {
    Shape shape = shape_of_tensor(tensor);
    text_printf(text, "%s%s", before, dtype_name(tensor->dtype));
    shape_print(text, &shape);
}

static void print_element(Text *text, const char *before, const Tensor *tensor, int64_t position) {
    if (dtype_is_float(tensor->dtype)) {
        text_printf(text, "%s%.9g", before, value_at(tensor, position));
    } else {
        text_printf(text, "%s%" PRId64, before,
                    element_integer(tensor->dtype, address_of(tensor, position)));
    }
}

void discrepancy_print(Text *text, const Discrepancy *found, const Tensor *got,
                       const Tensor *want) {
    if (found->same_type && dtype_is_complex(want->dtype)) {
        const Tensor got_parts = tensor_as_real(got), wanted_parts = tensor_as_real(want);
        discrepancy_print(text, found, &got_parts, &wanted_parts);
        return;
    }
    print_type(text, "\n  value:  ", got);
    if (!found->same_type) {
        print_type(text, ", but the reference has ", want);
        return;
    }
    text_printf(text, ", of which %" PRId64 " elements differ", found->wrong);
    text_printf(text, "\n  error:  up to %.3g; SQNR %.1f dB\n  first:  at ", found->largest_error,
                found->sqnr_decibels);
    print_index(text, want, found->first_wrong);
    print_element(text, ", ", got, found->first_wrong);
    print_element(text, " where the reference has ", want, found->first_wrong);
}
