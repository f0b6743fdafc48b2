/* A tensor in a few lines. */
#include "cli.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { VALUES_SHOWN = 8, CLASSES_SHOWN = 5, ROWS_SHOWN = 4, FEWEST_CLASSES = 5 };

static bool is_floating(pf_dtype dtype) {
    return dtype == PF_FLOAT16 || dtype == PF_BFLOAT16 || dtype == PF_FLOAT32 ||
           dtype == PF_FLOAT64 || (dtype >= PF_FLOAT8_E4M3FN && dtype <= PF_FLOAT8_E8M0FNU);
}

static bool is_complex(pf_dtype dtype) {
    return dtype == PF_COMPLEX64 || dtype == PF_COMPLEX128;
}

static double imaginary_part(const pf_tensor *tensor, int64_t position) {
    const pf_tensor parts = {tensor->dtype == PF_COMPLEX64 ? PF_FLOAT32 : PF_FLOAT64, 1,
                             (int64_t[]){2 * pf_tensor_count(tensor)}, tensor->data};
    return pf_tensor_element(&parts, 2 * position + 1);
}

static void print_element(const pf_tensor *tensor, int64_t position) {
    double value = pf_tensor_element(tensor, position);
    uint64_t bits = 0;
    /* A double cannot hold every 64-bit integer. */
    if (tensor->dtype == PF_INT64 || tensor->dtype == PF_UINT64) {
        memcpy(&bits, (const char *)tensor->data + 8 * position, sizeof bits);
    }
    if (tensor->dtype == PF_BOOL) {
        fputs(value != 0 ? "True" : "False", stdout);
    } else if (tensor->dtype == PF_INT64) {
        printf("%" PRId64, (int64_t)bits);
    } else if (tensor->dtype == PF_UINT64) {
        printf("%" PRIu64, bits);
    } else if (is_complex(tensor->dtype)) {
        printf("%.6g%+.6gj", value, imaginary_part(tensor, position));
    } else {
        printf(is_floating(tensor->dtype) ? "%.6g" : "%.0f", isnan(value) ? NAN : value);
    }
}

static void print_values(const pf_tensor *tensor, int64_t count) {
    fputs("  values:", stdout);
    for (int64_t i = 0; i < count && i < VALUES_SHOWN; i++) {
        putchar(' ');
        print_element(tensor, i);
    }
    puts(count > VALUES_SHOWN ? " ..." : "");
}

/* Returns whether all the values are finite. */
static bool print_spread(const pf_tensor *tensor, int64_t count) {
    double least = INFINITY;
    double greatest = -INFINITY;
    double sum = 0;
    int64_t finite = 0;
    for (int64_t i = 0; i < count; i++) {
        double value = pf_tensor_element(tensor, i);
        if (!isfinite(value)) {
            continue;
        }
        least = value < least ? value : least;
        greatest = value > greatest ? value : greatest;
        sum += value;
        finite++;
    }
    if (finite) {
        printf("  min %.6g, max %.6g, mean %.6g\n", least, greatest, sum / (double)finite);
    }
    if (finite < count) {
        printf("  %" PRId64 " of %" PRId64 " values are NaN or infinite\n", count - finite, count);
    }
    return finite == count;
}

/* The column of the greatest value that ranks below column `above`, or of all if that is -1. */
static int64_t next_best(const pf_tensor *tensor, int64_t start, int64_t columns, int64_t above) {
    double ceiling = above < 0 ? INFINITY : pf_tensor_element(tensor, start + above);
    double best_value = -INFINITY;
    int64_t best = 0;
    for (int64_t column = 0; column < columns; column++) {
        double value = pf_tensor_element(tensor, start + column);
        if ((value < ceiling || (value == ceiling && column > above)) && value > best_value) {
            best_value = value;
            best = column;
        }
    }
    return best;
}

static void print_top_classes(const pf_tensor *tensor, int64_t count) {
    int64_t columns = tensor->shape[1];
    for (int64_t row = 0; row < count / columns && row < ROWS_SHOWN; row++) {
        printf("  top of row %" PRId64 ":", row);
        int64_t column = -1;
        for (int place = 0; place < CLASSES_SHOWN; place++) {
            column = next_best(tensor, row * columns, columns, column);
            printf("%s %" PRId64 " (%.4g)", place ? "," : "", column,
                   pf_tensor_element(tensor, row * columns + column));
        }
        putchar('\n');
    }
}

void print_summary(const char *name, const pf_tensor *tensor) {
    print_name(name);
    if (!tensor) {
        puts(": None");
        return;
    }
    printf(": %s[", pf_dtype_name(tensor->dtype));
    for (int dim = 0; dim < tensor->rank; dim++) {
        printf("%s%" PRId64, dim ? ", " : "", tensor->shape[dim]);
    }
    puts("]");
    int64_t count = pf_tensor_count(tensor);
    if (count > 0) {
        print_values(tensor, count);
    }
    if (count <= VALUES_SHOWN || is_complex(tensor->dtype)) {
        return;
    }
    bool finite = print_spread(tensor, count);
    if (finite && is_floating(tensor->dtype) && tensor->rank == 2 &&
        tensor->shape[1] >= FEWEST_CLASSES) {
        print_top_classes(tensor, count);
    }
}
