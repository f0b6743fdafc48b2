/* torch.fft and spectrograms, over the transform in fft.c. */
#include "ops/complex.h"
#include "ops/fft.h"
#include "ops/indexing.h"

#include <string.h>

enum { UNSCALED, BY_ROOT, BY_LENGTH };

/* The tensors below have their one or two parts along a first dimension. */

/* Gives the first `kept` points. */
static Value *transform_dim(Builder *b, Value *x, int dim, bool inverse, Size kept) {
    require(b, size_lt(size_of(0), size_at(x, dim)), "a transform needs at least one point");
    const Size n = size_at(x, dim);
    const bool is_real = size_is(size_at(x, 0), 1);
    if (fft_fits_routine(b, x, n)) {
        const RoutineKind kind = is_real   ? ROUTINE_FFT_OF_REAL
                                 : inverse ? ROUTINE_INVERSE_FFT
                                           : ROUTINE_FFT;
        return fft_by_routine(b, kind, x, dim, n, kept);
    }
    x = move_dim(b, x, dim, 1);
    const Size columns = shape_product(&x->shape, 2, rank_of(x));
    Value *y = fft_columns(b, reshape(b, x, SHAPE(size_at(x, 0), size_at(x, 1), columns)), inverse);
    y = move_dim(b, reshape(b, y, with_size(x->shape, 0, size_of(2))), 1, dim);
    return narrow(b, y, dim, size_of(0), kept);
}

static Size half_spectrum(Size n) {
    return size_plus(size_div(n, size_of(2)), 1);
}

/* Whether each frequency is its own mirror image. For real samples its imaginary part is 0. */
static Value *is_own_mirror(Builder *b, const Value *x, int dim, Size n) {
    Value *doubled = mul(b, iota_along(b, size_at(x, dim), dim, rank_of(x)), 2);
    Value *first = eq(b, doubled, 0);
    return either(b, first, eq(b, doubled, n));
}

static Value *is_imaginary_part(Builder *b, const Value *x) {
    return eq(b, iota_along(b, size_of(2), 0, rank_of(x)), 1);
}

/* The whole spectrum of n real samples, from its first half. */
static Value *mirrored(Builder *b, Value *x, int dim, Size n) {
    Value *places = iota(b, n);
    x = select_along(b, x, dim, minimum(b, places, sub(b, n, places)));
    Value *upper = gt(b, mul(b, along(b, places, dim, rank_of(x)), 2), n);
    return where(b, both(b, upper, is_imaginary_part(b, x)), negate(b, x), x);
}

/* Only the first part of the result counts. */
static Value *transform_to_real(Builder *b, Value *x, int dim, Size n) {
    if (!fft_fits_routine(b, x, n)) {
        return transform_dim(b, mirrored(b, x, dim, n), dim, true, n);
    }
    x = narrow(b, x, dim, size_of(0), half_spectrum(n));
    return fft_by_routine(b, ROUTINE_INVERSE_FFT_TO_REAL, x, dim, n, n);
}

static Value *normalised(Builder *b, const Node *node, Value *x, Size points) {
    const int64_t how = get_int(node, "normalization");
    CHECK(how >= UNSCALED && how <= BY_LENGTH, "unknown normalization");
    if (how == UNSCALED) {
        return x;
    }
    Value *divisor = as_tensor(b, points, x->dtype);
    return divide(b, x, how == BY_ROOT ? CALL(b, OP_SQRT, divisor) : divisor);
}

static Value *transform_real(Builder *b, const Node *node, const Shape *dims, unsigned set) {
    Value *self = get_self(node), *x = unsqueeze(b, self, 0);
    Value *vanishes = is_imaginary_part(b, x);
    for (int i = dims->rank - 1; i >= 0; i--) {
        const int dim = dim_of(dims->dims[i], rank_of(self)) + 1;
        const Size n = size_at(x, dim);
        const bool halves = i == dims->rank - 1 && get_bool(node, "onesided");
        x = transform_dim(b, x, dim, false, halves ? half_spectrum(n) : n);
        vanishes = both(b, vanishes, is_own_mirror(b, x, dim, n));
    }
    const Size points = count_over(self, set);
    x = normalised(b, node, x, points);
    /* Exactly 0, since rounding error there would flip the phase between pi and -pi. */
    const bool is_exact = dims->rank == 1 && fft_fits_routine(b, self, points);
    return is_exact ? x : where(b, vanishes, 0, x);
}

static Value *transform_complex(Builder *b, const Node *node, const Shape *dims, unsigned set) {
    Value *self = get_self(node), *x = move_dim(b, CALL(b, OP_VIEW_AS_REAL, self), -1, 0);
    const bool to_real = node->op->id == OP_FFT_C2R;
    for (int i = 0; i < dims->rank; i++) {
        const int dim = dim_of(dims->dims[i], rank_of(self)) + 1;
        x = to_real && i == dims->rank - 1
                ? transform_to_real(b, x, dim, get_size(node, "last_dim_size"))
                : transform_dim(b, x, dim, to_real || !get_bool(node, "forward"), size_at(x, dim));
    }
    return normalised(b, node, x, count_over(x, set << 1));
}

Value *expand_core_fft(Builder *b, const Node *node) {
    Value *self = get_self(node);
    const OpId op = node->op->id;
    const Shape dims = get_shape(node, "dim");
    check_rank(self, "the input", dims.rank > 0, MAX_RANK - 1);
    CHECK(dims.rank > 0 || op == OP_FFT_C2C, "a real transform needs at least one dimension");
    const unsigned set = get_exact_dim_set(node, "dim", rank_of(self));
    Value *x = (op == OP_FFT_R2C ? transform_real : transform_complex)(b, node, &dims, set);
    Value *re = pick(b, x, 0, 0);
    return op == OP_FFT_C2R ? re : from_parts(b, (ComplexParts){re, pick(b, x, 0, 1)});
}

/* torch.fft */

/* What the operator's name says. */
typedef struct FourierKind {
    bool inverse, halves_input, halves_output;
} FourierKind;

static FourierKind kind_of(const Node *node) {
    const char *name = node->op->name + strlen("aten.fft_");
    const bool inverse = *name == 'i';
    const bool real = name[inverse] == 'r', hermitian = name[inverse] == 'h';
    return (FourierKind){inverse, inverse ? real : hermitian, inverse ? hermitian : real};
}

static int normalization_of(const Node *node, bool inverse) {
    const char *norm = has_arg(node, "norm") ? get_string(node, "norm") : "backward";
    if (string_equal(norm, "ortho")) {
        return BY_ROOT;
    }
    CHECK(string_equal(norm, "backward") || string_equal(norm, "forward"),
          "`norm` must be \"backward\", \"forward\" or \"ortho\"");
    return string_equal(norm, "backward") == inverse ? BY_LENGTH : UNSCALED;
}

/* `lengths` gets -1 where none is given. */
static Shape transformed_dims(const Node *node, Shape *lengths) {
    const int rank = rank_of(get_self(node));
    if (has_param(node, "n")) {
        *lengths = SHAPE(has_arg(node, "n") ? get_size(node, "n") : size_of(-1));
        return SHAPE(get_dim(node, "dim", rank));
    }
    *lengths = get_shape(node, "s");
    CHECK(lengths->rank <= rank, "`s` has more entries than the input has dimensions");
    Shape dims = has_arg(node, "dim")
                     ? get_shape(node, "dim")
                     : dims_in(dim_range(has_arg(node, "s") ? rank - lengths->rank : 0, rank));
    CHECK(!has_arg(node, "s") || lengths->rank == dims.rank, "`s` and `dim` differ in length");
    for (int i = 0; i < dims.rank; i++) {
        dims.dims[i] = size_of(dim_of(dims.dims[i], rank));
        if (!has_arg(node, "s")) {
            shape_push(lengths, size_of(-1));
        }
    }
    return dims;
}

Value *expand_fft(Builder *b, const Node *node) {
    const FourierKind kind = kind_of(node);
    const int norm = normalization_of(node, kind.inverse);
    Shape lengths;
    const Shape dims = transformed_dims(node, &lengths);
    Value *x = wide_self(b, node);
    Size n = size_of(0);
    for (int i = 0; i < dims.rank; i++) {
        const int dim = (int)dims.dims[i].constant;
        const Size size = size_at(x, dim);
        const bool halved = kind.halves_input && i == dims.rank - 1;
        n = !size_is(lengths.dims[i], -1) ? lengths.dims[i]
            : halved                      ? size_times(size_plus(size, -1), 2)
                                          : size;
        x = pad_dim(b, x, dim, size_of(0), size_sub(halved ? half_spectrum(n) : n, size), 0);
    }
    if (kind.halves_input) {
        x = cast(b, x, dtype_complex(x->dtype));
        return CALL(b, OP_FFT_C2R, kind.inverse ? x : conjugate(b, x), &dims, norm, n);
    }
    if (!kind.halves_output && (dtype_is_complex(x->dtype) || !dims.rank)) {
        return CALL(b, OP_FFT_C2C, cast(b, x, dtype_complex(x->dtype)), &dims, norm, !kind.inverse);
    }
    CHECK(!dtype_is_complex(x->dtype), "this transform takes a real tensor");
    x = CALL(b, OP_FFT_R2C, x, &dims, norm, kind.halves_output);
    return kind.inverse ? conjugate(b, x) : x;
}

Value *expand_frequencies(Builder *b, const Node *node) {
    const Size n = get_size(node, "n");
    const bool half = node->op->id == OP_RFFTFREQ;
    const DType dtype = get_dtype(node, "dtype", PF_FLOAT32);
    Value *k = iota(b, half ? half_spectrum(n) : n);
    k = half ? k : where(b, ge(b, mul(b, k, 2), n), sub(b, k, n), k);
    Value *shares = divide(b, cast(b, k, dtype_compute(dtype)), n);
    return cast(b, divide(b, shares, get_arg(node, "d")), dtype);
}

/* Spectrograms */

typedef struct Framing {
    Size length, hop;
    Size margin;   /* before the window, in a frame */
    Value *window; /* as long as a frame */
    int normalization;
} Framing;

static Framing framing_of(Builder *b, const Node *node, int unless_normalized) {
    Framing f = {get_size(node, "n_fft")};
    f.hop =
        has_arg(node, "hop_length") ? get_size(node, "hop_length") : size_div(f.length, size_of(4));
    const Size width = has_arg(node, "win_length") ? get_size(node, "win_length") : f.length;
    require(b, size_lt(size_of(0), size_min(f.hop, width)),
            "`hop_length` and `win_length` must be positive");
    require(b, size_le(width, f.length), "`win_length` must not exceed `n_fft`");
    const Shape shape = SHAPE(width);
    Value *window = has_arg(node, "window") ? get_tensor(node, "window")
                                            : full(b, shape, 1, dtype_real(get_self(node)->dtype));
    require_shape(b, window, &shape, "the window");
    const Size spare = size_sub(f.length, width);
    f.margin = size_div(spare, size_of(2));
    f.window = pad_dim(b, window, 0, f.margin, size_sub(spare, f.margin), 0);
    f.normalization = get_bool(node, "normalized") ? BY_ROOT : unless_normalized;
    return f;
}

static bool is_set(const Node *node, const char *name, bool unless_given) {
    return has_arg(node, name) ? get_bool(node, name) : unless_given;
}

Value *expand_stft(Builder *b, const Node *node) {
    Value *x = get_self(node);
    check_float(x);
    check_rank(x, "the signal", 1, 2);
    const Framing f = framing_of(b, node, UNSCALED);
    const bool centres = is_set(node, "center", false);
    if (centres || is_set(node, "align_to_window", false)) {
        const Size margin = centres ? size_div(f.length, size_of(2)) : f.margin;
        const char *mode = has_param(node, "pad_mode") ? get_string(node, "pad_mode") : "constant";
        x = squeeze(b, CALL(b, OP_PAD, unsqueeze(b, x, 0), INTS(margin, margin), mode), 0);
    }
    x = mul(b, CALL(b, OP_UNFOLD, x, -1, f.length, f.hop), f.window);
    const bool complex = dtype_is_complex(x->dtype), onesided = is_set(node, "onesided", !complex);
    CHECK(!complex || !onesided, "a complex signal has no one-sided spectrum");
    x = complex ? CALL(b, OP_FFT_C2C, x, INTS(rank_of(x) - 1), f.normalization, true)
                : CALL(b, OP_FFT_R2C, x, INTS(rank_of(x) - 1), f.normalization, onesided);
    x = transpose(b, x, -1, -2);
    return is_set(node, "return_complex", complex) ? x : CALL(b, OP_VIEW_AS_REAL, x);
}

/* From [signals, length, frames] to [signals, samples]. */
static Value *overlap_add(Builder *b, const Framing *f, Value *frames) {
    const Size samples = size_add(f->length, size_mul(f->hop, size_plus(size_at(frames, 2), -1)));
    Value *sums = CALL(b, OP_COL2IM, frames, INTS(1, samples), INTS(1, f->length), INTS(1, 1),
                       INTS(0, 0), INTS(1, f->hop));
    return flatten(b, sums, 1, 3);
}

Value *expand_istft(Builder *b, const Node *node) {
    Value *x = get_self(node);
    CHECK(dtype_is_complex(x->dtype), "the spectrogram must be complex");
    check_rank(x, "the spectrogram", 2, 3);
    const Framing f = framing_of(b, node, BY_LENGTH);
    Value *frames = to_rank(b, x, 3), *window = along(b, f.window, 1, 3);
    frames = get_bool(node, "return_complex")
                 ? CALL(b, OP_FFT_C2C, frames, INTS(1), f.normalization, false)
                 : CALL(b, OP_FFT_C2R, narrow(b, frames, 1, size_of(0), half_spectrum(f.length)),
                        INTS(1), f.normalization, f.length);
    Value *signal = overlap_add(b, &f, mul(b, frames, window));
    Value *envelope = expand(b, square(b, window), with_size(frames->shape, 0, size_of(1)));
    envelope = overlap_add(b, &f, envelope);

    const Size start = get_bool(node, "center") ? size_div(f.length, size_of(2)) : size_of(0);
    const Size length = has_arg(node, "length")
                            ? get_size(node, "length")
                            : size_sub(size_at(signal, 1), size_times(start, 2));
    envelope = slice(b, envelope, 1, start, size_add(start, length));
    assert_all(b, ge(b, absolute(b, envelope), 1e-11), "the windows must overlap to above zero");
    signal = divide(b, slice(b, signal, 1, start, size_add(start, length)), envelope);
    signal = pad_dim(b, signal, 1, size_of(0), size_sub(length, size_at(signal, 1)), 0);
    return rank_of(x) == 2 ? squeeze(b, signal, 0) : signal;
}
