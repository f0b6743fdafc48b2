/* A length is split into small factors, and each factor's transform is one matrix product, which
 * the schedules run near the device's peak. A length that has no small factor, or that varies,
 * becomes a convolution of a convenient length: Bluestein's method. A CPU has a routine for the
 * usual lengths. */
#include "ops/fft.h"

#include "ir/loop.h"
#include "ops/indexing.h"

enum { USUAL_RADIX = 32, LARGEST_RADIX = 64 };

/* cos(2 pi turns / period). The angle is reduced in integers, so quarter turns are exact. */
static Value *cosine_of_turns(Builder *b, Value *turns, Size period, DType dtype) {
    turns = modulo(b, turns, period);
    turns = minimum(b, turns, sub(b, period, turns));
    Value *quarters = divide(b, cast(b, sub(b, period, mul(b, turns, 4)), dtype), period);
    return CALL(b, OP_SIN, mul(b, quarters, M_PI_2));
}

/* exp(-2 pi i turns / period), with the two parts along a new first dimension. */
static Value *unit_roots(Builder *b, Value *turns, Size period, DType dtype) {
    Value *shifts = mul(b, iota_along(b, size_of(2), 0, rank_of(turns) + 1), period);
    return cosine_of_turns(b, add(b, mul(b, turns, 4), shifts), size_times(period, 4), dtype);
}

/* -1 for the real part and 1 for the imaginary one. */
static Value *part_signs(Builder *b, const Value *x) {
    return sub(b, mul(b, iota_along(b, size_of(2), 0, rank_of(x)), 2), 1);
}

static Value *conjugated(Builder *b, Value *x) {
    return mul(b, x, negate(b, part_signs(b, x)));
}

/* The complex product, as one pointwise expression. */
static Value *multiplied(Builder *b, Value *x, Value *y) {
    Value *crossed = mul(b, pick(b, y, 0, 1), part_signs(b, y));
    crossed = mul(b, flip(b, x, 0), crossed);
    return add(b, mul(b, x, pick(b, y, 0, 0)), crossed);
}

/* With both parts stacked, the complex matrix is the real one [[re, -im], [im, re]]. */
static Value *by_matrix(Builder *b, Value *x) {
    const Size n = size_at(x, 1), parts = size_at(x, 0);
    Value *turns = iota_along(b, n, 1, 4);
    turns = mul(b, mul(b, turns, iota(b, n)), 4);
    Value *quarters = iota_along(b, size_of(2), 0, 4);
    quarters = sub(b, quarters, iota_along(b, parts, 2, 4));
    Value *matrix =
        cosine_of_turns(b, add(b, turns, mul(b, quarters, n)), size_times(n, 4), x->dtype);
    matrix = reshape(b, matrix, SHAPE(size_times(n, 2), size_mul(parts, n)));
    return reshape(b, matmul(b, matrix, flatten(b, x, 0, 1)), SHAPE(2, n, size_at(x, 2)));
}

/* The factor that makes the fewest passes, all about equal; 0 if there is no small one. */
static int64_t choose_radix(int64_t n) {
    const double ideal = log((double)n) / ceil(log((double)n) / log(USUAL_RADIX) - 1e-9);
    int64_t best = 0;
    for (int64_t radix = 2; radix <= LARGEST_RADIX; radix++) {
        if (n % radix == 0 &&
            (!best || fabs(log((double)radix) - ideal) < fabs(log((double)best) - ideal))) {
            best = radix;
        }
    }
    return best;
}

static Value *transform(Builder *b, Value *x);

/* The roots for each k below `radix`, times each of `count` multiples of `stride`. */
static Value *root_table(Builder *b, Size count, Size stride, int64_t radix, Size n, DType dtype) {
    Value *turns = mul(b, iota_along(b, count, 0, 3), stride);
    return unit_roots(b, mul(b, turns, iota_along(b, size_of(radix), 1, 3)), n, dtype);
}

/* As [2, n / radix, radix, 1]. A long table is the product of two short ones, to save sines. */
static Value *twiddles(Builder *b, Size n, int64_t radix, DType dtype) {
    const Size rest = size_div(n, size_of(radix));
    const int64_t coarse = rest.constant > LARGEST_RADIX ? choose_radix(rest.constant) : 0;
    if (!coarse) {
        return root_table(b, rest, size_of(1), radix, n, dtype);
    }
    const Size fine = size_div(rest, size_of(coarse));
    Value *steps = unsqueeze(b, root_table(b, size_of(coarse), fine, radix, n, dtype), 2);
    Value *within = unsqueeze(b, root_table(b, fine, size_of(1), radix, n, dtype), 1);
    return flatten(b, multiplied(b, within, steps), 1, 2);
}

/* Stockham's order: each pass moves its frequencies into the columns, so none needs reversing. */
static Value *by_factor(Builder *b, Value *x, int64_t radix) {
    const Size n = size_at(x, 1), columns = size_at(x, 2), rest = size_div(n, size_of(radix));
    Value *y = by_matrix(b, reshape(b, x, SHAPE(size_at(x, 0), radix, size_mul(rest, columns))));
    y = transpose(b, reshape(b, y, SHAPE(2, radix, rest, columns)), 1, 2);
    y = multiplied(b, y, twiddles(b, n, radix, x->dtype));
    return reshape(b, transform(b, flatten(b, y, 2, 3)), SHAPE(2, n, columns));
}

/* One pass of radix 2, whose stride is 2 to the power of `step`. */
static void halving_pass(Builder *b, Value *step, Value **carried, const void *data) {
    (void)data;
    Value *x = carried[0], *stride = binary(b, OP_BITWISE_LEFT_SHIFT, 1, step);
    const Size n = size_at(x, 1);
    Value *places = iota(b, n), *blocks = CALL(b, OP_BITWISE_RIGHT_SHIFT, places, step);
    Value *odd = both(b, blocks, 1), *start = mul(b, floor_divide(b, blocks, 2), stride);
    Value *source = add(b, start, both(b, places, sub(b, stride, 1)));
    Value *first = select_along(b, x, 1, source);
    Value *second = select_along(b, x, 1, add(b, source, size_div(n, size_of(2))));
    Value *sum = add(b, first, mul(b, second, unsqueeze(b, sub(b, 1, mul(b, odd, 2)), 1)));
    carried[0] =
        multiplied(b, sum, unit_roots(b, unsqueeze(b, mul(b, start, odd), 1), n, x->dtype));
}

/* Of a convolution's padded operand. Unless its length is fixed, that is 2 to the `passes`. */
static Value *transform_padded(Builder *b, Value *x, Size passes) {
    if (size_is_constant(size_at(x, 1))) {
        return transform(b, x);
    }
    loop_times(b, passes, &x, 1, halving_pass, NULL);
    return x;
}

/* At least `least`, and with small factors only. */
static Size padded_length(Builder *b, Size least, Size *passes) {
    enum { MOST_PASSES = 48 };
    if (size_is_constant(least)) {
        int64_t unit = 1;
        while (unit * USUAL_RADIX < least.constant) {
            unit *= 2;
        }
        return size_times(size_ceil_div(least, size_of(unit)), unit);
    }
    Value *powers = binary(b, OP_BITWISE_LEFT_SHIFT, 1, iota(b, size_of(MOST_PASSES)));
    Value *count = reduce_all(b, OP_SUM, lt(b, powers, least));
    *passes = size_from_data(b, count);
    return size_max(integer_item(b, binary(b, OP_BITWISE_LEFT_SHIFT, 1, count)), size_of(2));
}

/* exp(-pi i k^2 / n) */
static Value *chirp(Builder *b, Value *k, Size n, DType dtype) {
    const Size period = size_times(n, 2);
    return unit_roots(b, unsqueeze(b, modulo(b, square(b, k), period), 1), period, dtype);
}

static Value *by_convolution(Builder *b, Value *x) {
    const Size n = size_at(x, 1);
    Size passes = size_of(0);
    const Size length = padded_length(b, size_times(n, 2), &passes);
    Value *wave = chirp(b, iota(b, n), n, x->dtype), *places = iota(b, length);
    x = size_is(size_at(x, 0), 1) ? mul(b, x, wave) : multiplied(b, x, wave);
    x = transform_padded(b, pad_dim(b, x, 1, size_of(0), size_sub(length, n), 0), passes);
    Value *filter = chirp(b, minimum(b, places, sub(b, length, places)), n, x->dtype);
    filter = transform_padded(b, conjugated(b, filter), passes);
    x = conjugated(b, multiplied(b, x, divide(b, filter, length)));
    x = conjugated(b, narrow(b, transform_padded(b, x, passes), 1, size_of(0), n));
    return multiplied(b, x, wave);
}

static Value *transform(Builder *b, Value *x) {
    const Size n = size_at(x, 1);
    if (size_range(n).max <= LARGEST_RADIX) {
        return by_matrix(b, x);
    }
    const int64_t radix = size_is_constant(n) ? choose_radix(n.constant) : 0;
    return radix ? by_factor(b, x, radix) : by_convolution(b, x);
}

bool fft_fits_routine(const Builder *b, const Value *x, Size n) {
    enum { SHORTEST = ROUTINE_ALIGNMENT, LONG = 1 << 12, LONGEST = 1 << 16 };
    /* Each lane takes a signal, so long ones pay only if they fill the lanes. */
    const bool are_many = size_known_le(size_times(n, ROUTINE_ALIGNMENT), count_of(x));
    if (!has_routine_for(b, x) || !size_is_constant(n) || n.constant < SHORTEST ||
        n.constant > (are_many ? LONGEST : LONG)) {
        return false;
    }
    int64_t rest = n.constant;
    for (int factor = 2; factor <= LARGEST_BUTTERFLY; factor++) {
        while (rest % factor == 0) {
            rest /= factor;
        }
    }
    return rest == 1;
}

Value *fft_by_routine(Builder *b, RoutineKind kind, Value *x, int dim, Size n, Size kept) {
    const Size parts = size_of(kind == ROUTINE_INVERSE_FFT_TO_REAL ? 1 : 2);
    x = move_dim(b, move_dim(b, x, dim, -1), 0, -1);
    const Shape signals = leading_sizes(x, rank_of(x) - 2);
    x = reshape(b, x, SHAPE(shape_count(&signals), size_mul(size_at(x, -2), size_at(x, -1))));
    Value *roots = unit_roots(b, iota(b, n), n, x->dtype);
    x = run_routine(b, kind, x, roots, size_at(x, 0), size_mul(kept, parts));
    x = reshape(b, x, joined_shapes(signals, SHAPE(kept, parts)));
    return move_dim(b, move_dim(b, x, -1, 0), -1, dim);
}

Value *fft_columns(Builder *b, Value *x, bool inverse) {
    if (!inverse) {
        return transform(b, x);
    }
    return conjugated(b, transform(b, size_is(size_at(x, 0), 1) ? x : conjugated(b, x)));
}
