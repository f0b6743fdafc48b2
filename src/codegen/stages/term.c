/* Making terms, and the folding that comes with it. */
#include "codegen/stages/term_internal.h"

#include <math.h>

static const Term *intern(TermPool *pool, Term fields) {
    fields.pool = pool;
    void **slot = map_slot(&pool->interned, &fields, sizeof fields);
    if (!*slot) {
        StoredTerm *stored = NEW(pool->interned.arena, StoredTerm);
        stored->term = fields;
        *slot = stored;
    }
    return *slot;
}

static const Term *constant_from(TermPool *pool, DType dtype, const void *element) {
    Term term = {.kind = TERM_CONSTANT, .dtype = dtype_compute(dtype)};
    if (dtype_is_float(dtype)) {
        term.real = element_real(dtype, element);
    } else {
        term.integer = element_integer(dtype, element);
    }
    return intern(pool, term);
}

const Term *term_integer(TermPool *pool, DType dtype, int64_t value) {
    int64_t element = 0;
    element_set_integer(dtype, &element, value);
    return constant_from(pool, dtype, &element);
}

const Term *term_real(TermPool *pool, DType dtype, double value) {
    int64_t element = 0;
    element_set_real(dtype, &element, value);
    return constant_from(pool, dtype, &element);
}

const Term *term_like(const Term *like, double value) {
    return term_real(like->pool, like->dtype, value);
}

const Term *term_size(TermPool *pool, Size size) {
    return size_is_constant(size)
               ? term_integer(pool, PF_INT64, size.constant)
               : intern(pool, (Term){.kind = TERM_SIZE, .dtype = PF_INT64, .size = size});
}

const Term *term_load(TermPool *pool, Buffer *buffer, Size address) {
    return intern(pool, (Term){.kind = TERM_LOAD,
                               .dtype = dtype_compute(buffer->plan.dtype),
                               .buffer = buffer,
                               .size = address});
}

const Term *term_result(TermPool *pool, DType dtype) {
    return intern(pool, (Term){.kind = TERM_RESULT, .dtype = dtype});
}

const Term *term_register(TermPool *pool, DType dtype, int instruction, Size lane) {
    return intern(
        pool, (Term){.kind = TERM_REGISTER, .dtype = dtype, .size = lane, .integer = instruction});
}

static const Term *operation(pf_op op, DType dtype, const Term *a, const Term *b, const Term *c) {
    return intern(a->pool,
                  (Term){.kind = TERM_OP, .op = op, .dtype = dtype, .a = a, .b = b, .c = c});
}

static bool is_constant(const Term *term, int64_t value) {
    return term->kind == TERM_CONSTANT &&
           (dtype_is_float(term->dtype) ? term->real == (double)value : term->integer == value);
}

/* Arithmetic on positions stays a Size, so that an index made by arange becomes an address.
 * Small coefficients keep that arithmetic from overflowing, where a tensor's would wrap. */
static bool as_modest_size(const Term *term, Size *size) {
    const int64_t most = 1 << 24;
    *size = term->kind == TERM_SIZE ? term->size : size_of(term->integer);
    bool modest = term->dtype == PF_INT64 &&
                  (term->kind == TERM_SIZE || term->kind == TERM_CONSTANT) &&
                  size->constant < most && size->constant > -most;
    for (int t = 0; modest && size->sum && t < size->sum->count; t++) {
        int64_t coefficient = size->sum->items[t].coefficient;
        modest = coefficient < most && coefficient > -most && size->sum->count < 16;
    }
    return modest;
}

static const Term *fold_sizes(pf_op op, TermPool *pool, Size a, Size b) {
    Size truth;
    switch (op) {
    case PF_OP_ADD: return term_size(pool, size_add(a, b));
    case PF_OP_SUB: return term_size(pool, size_sub(a, b));
    case PF_OP_MUL: return a.sum && b.sum ? NULL : term_size(pool, size_mul(a, b));
    case PF_OP_LT: truth = size_lt(a, b); break;
    case PF_OP_LE: truth = size_le(a, b); break;
    case PF_OP_EQ: truth = size_eq(a, b); break;
    case PF_OP_NE: truth = size_not(size_eq(a, b)); break;
    default: return NULL;
    }
    return size_is_constant(truth) ? term_integer(pool, PF_BOOL, truth.constant) : NULL;
}

/* With b as the constant, if there is one. */
static const Term *fold_identity(pf_op op, const Term *a, const Term *b) {
    if (a->dtype == PF_BOOL && b->kind == TERM_CONSTANT && (op == PF_OP_AND || op == PF_OP_OR)) {
        return (op == PF_OP_AND) == (b->integer != 0) ? a : b;
    }
    return op == PF_OP_MUL && is_constant(b, 1) ? a : NULL;
}

const Term *term_unary(pf_op op, const Term *a) {
    if (op == PF_OP_NOT && a->kind == TERM_CONSTANT && a->dtype == PF_BOOL) {
        return term_integer(a->pool, PF_BOOL, !a->integer);
    }
    return operation(op, a->dtype, a, NULL, NULL);
}

const Term *term_binary(pf_op op, const Term *a, const Term *b) {
    ENSURE(a->dtype == b->dtype);
    bool compares = op_compares(op);
    if (compares && a->dtype == PF_BOOL) {
        return term_binary(op, term_cast(a, PF_INT32), term_cast(b, PF_INT32));
    }
    if (compares && a->kind == TERM_CONSTANT && b->kind == TERM_CONSTANT && a->dtype != PF_UINT64) {
        bool real = dtype_is_float(a->dtype);
        bool equal = real ? a->real == b->real : a->integer == b->integer;
        bool less = real ? a->real < b->real : a->integer < b->integer;
        return term_integer(a->pool, PF_BOOL,
                            op == PF_OP_NE ? !equal
                                           : (op != PF_OP_LT && equal) || (op != PF_OP_EQ && less));
    }
    Size x;
    Size y;
    const Term *folded = as_modest_size(a, &x) && as_modest_size(b, &y)
                             ? fold_sizes(op, a->pool, x, y)
                         : a->kind == TERM_CONSTANT ? fold_identity(op, b, a)
                                                    : fold_identity(op, a, b);
    return folded ? folded : operation(op, compares ? PF_BOOL : a->dtype, a, b, NULL);
}

const Term *term_fma(const Term *a, const Term *b, const Term *c) {
    if (!dtype_is_float(a->dtype)) {
        return term_combine(COMBINE_SUM, term_combine(COMBINE_PRODUCT, a, b), c);
    }
    return operation(PF_OP_FMA, a->dtype, a, b, c);
}

const Term *term_select(const Term *condition, const Term *then, const Term *otherwise) {
    ENSURE(condition->dtype == PF_BOOL && then->dtype == otherwise->dtype);
    if (condition->kind == TERM_CONSTANT || then == otherwise) {
        return is_constant(condition, 0) ? otherwise : then;
    }
    return operation(PF_OP_SELECT, then->dtype, condition, then, otherwise);
}

/* C leaves a float beyond the integer's range undefined. This gives what PyTorch does on x86. */
static const Term *float_to_integer(const Term *a, DType dtype) {
    DType wide = dtype_is_signed(dtype) && dtype != PF_INT64 ? PF_INT32 : PF_INT64;
    const Term *least = term_like(a, (double)dtype_least(wide));
    const Term *fits = term_binary(PF_OP_LT, term_unary(PF_OP_FABS, a), term_like(a, -least->real));
    const Term *whole =
        term_cast(operation(PF_OP_CAST, wide, term_select(fits, a, least), NULL, NULL), dtype);
    if (dtype != PF_UINT64) {
        return whole;
    }
    const Term *is_high = term_binary(PF_OP_AND, term_binary(PF_OP_LE, term_like(a, 0x1p63), a),
                                      term_binary(PF_OP_LT, a, term_like(a, 0x1p64)));
    const Term *high = term_select(is_high, a, term_like(a, 0));
    return term_select(is_high, operation(PF_OP_CAST, dtype, high, NULL, NULL), whole);
}

const Term *term_cast(const Term *a, DType dtype) {
    if (a->dtype == dtype) {
        return a;
    }
    if (a->kind == TERM_CONSTANT && a->dtype != PF_UINT64) {
        return dtype_is_float(a->dtype) ? term_real(a->pool, dtype, a->real)
                                        : term_integer(a->pool, dtype, a->integer);
    }
    if (dtype_is_narrow(dtype)) {
        bool exact = (a->kind == TERM_LOAD && a->buffer->plan.dtype == dtype) ||
                     (a->kind == TERM_ROUND && a->integer == dtype);
        a = term_cast(a, PF_FLOAT32);
        return exact
                   ? a
                   : intern(
                         a->pool,
                         (Term){.kind = TERM_ROUND, .dtype = PF_FLOAT32, .a = a, .integer = dtype});
    }
    if (dtype == PF_BOOL) {
        return term_binary(PF_OP_NE, a, term_like(a, 0));
    }
    return dtype_is_float(a->dtype) && !dtype_is_float(dtype)
               ? float_to_integer(a, dtype)
               : operation(PF_OP_CAST, dtype, a, NULL, NULL);
}

const Term *term_bitcast(const Term *a, DType dtype) {
    return a->dtype == dtype ? a : operation(PF_OP_BITCAST, dtype, a, NULL, NULL);
}

const Term *half_bits(const Term *value, DType half) {
    if (dtype_is_float8(half)) {
        return float8_bits(value, half);
    }
    if (half == PF_FLOAT16) {
        return operation(PF_OP_FLOAT_TO_HALF, PF_UINT16, value, NULL, NULL);
    }
    const Term *bits = term_bitcast(value, PF_UINT32);
    const Term *sixteen = term_like(bits, 16);
    const Term *odd =
        term_binary(PF_OP_AND, term_binary(PF_OP_SHR, bits, sixteen), term_like(bits, 1));
    const Term *nearest_even =
        term_binary(PF_OP_ADD, bits, term_binary(PF_OP_ADD, odd, term_like(bits, 0x7fff)));
    /* A NaN that is a bfloat16 already keeps its bits, which may be packed integers. */
    const Term *inexact = term_cast(term_binary(PF_OP_AND, bits, term_like(bits, 0xffff)), PF_BOOL);
    return term_cast(term_select(term_binary(PF_OP_AND, term_is_nan(value), inexact),
                                 term_like(bits, 0x7fc0),
                                 term_binary(PF_OP_SHR, nearest_even, sixteen)),
                     PF_UINT16);
}

const Term *half_from_bits(const Term *bits, DType half) {
    if (dtype_is_float8(half)) {
        return float8_from_bits(bits, half);
    }
    if (half == PF_FLOAT16) {
        return operation(PF_OP_HALF_TO_FLOAT, PF_FLOAT32, bits, NULL, NULL);
    }
    const Term *wide = term_cast(bits, PF_UINT32);
    return term_bitcast(term_binary(PF_OP_SHL, wide, term_like(wide, 16)), PF_FLOAT32);
}

const Term *term_guard(Size condition, const Term *then, const Term *otherwise) {
    ENSURE(then->dtype == otherwise->dtype);
    if (size_is_constant(condition) || then == otherwise) {
        return size_is(condition, 0) ? otherwise : then;
    }
    if (then->kind == TERM_GUARD && then->b == otherwise) {
        return term_guard(size_and(condition, then->size), then->a, otherwise);
    }
    return intern(then->pool, (Term){.kind = TERM_GUARD,
                                     .dtype = then->dtype,
                                     .size = condition,
                                     .a = then,
                                     .b = otherwise});
}

const Term *term_bind(const Symbol *symbol, const Term *value, const Term *body) {
    Size size;
    if (as_modest_size(value, &size)) {
        return term_with(body, symbol, size);
    }
    return intern(
        body->pool,
        (Term){.kind = TERM_BIND, .dtype = body->dtype, .symbol = symbol, .a = value, .b = body});
}

const Term *term_check(const Term *holds, int fault, const Term *value) {
    return is_constant(holds, 1) ? value
                                 : intern(value->pool, (Term){.kind = TERM_CHECK,
                                                              .dtype = value->dtype,
                                                              .a = holds,
                                                              .b = value,
                                                              .integer = fault});
}

const Term *term_remake(const Term *term, const Term *a, const Term *b, const Term *c, Size size) {
    switch (term->kind) {
    case TERM_SIZE: return term_size(term->pool, size);
    case TERM_LOAD: return term_load(term->pool, term->buffer, size);
    case TERM_ROUND: return term_cast(a, (DType)term->integer);
    case TERM_GUARD: return term_guard(size, a, b);
    case TERM_BIND: return term_bind(term->symbol, a, b);
    case TERM_CHECK: return term_check(a, (int)term->integer, b);
    case TERM_REGISTER: return term_register(term->pool, term->dtype, (int)term->integer, size);
    case TERM_OP: break;
    default: return term;
    }
    if (term->op == PF_OP_SELECT) {
        return term_select(a, b, c);
    }
    if (term->op == PF_OP_CAST && a->kind == TERM_CONSTANT) {
        return term_cast(a, term->dtype);
    }
    return b && !c ? term_binary(term->op, a, b) : operation(term->op, term->dtype, a, b, c);
}

const Term *term_is_nan(const Term *a) {
    return dtype_is_float(a->dtype) ? term_binary(PF_OP_NE, a, a)
                                    : term_integer(a->pool, PF_BOOL, 0);
}

static const Term *log_sum_exp(const Term *a, const Term *b) {
    const Term *high = term_combine(COMBINE_MAX, a, b);
    const Term *gap = term_binary(PF_OP_SUB, term_combine(COMBINE_MIN, a, b), high);
    const Term *sum =
        term_binary(PF_OP_ADD, high, term_unary(PF_OP_LOG1P, term_unary(PF_OP_EXP, gap)));
    return term_select(term_is_nan(gap), high, sum); /* equal infinities have no gap */
}

/* PF_OP_MIN and PF_OP_MAX give their second operand if either is NaN. */
static const Term *extreme(pf_op op, const Term *a, const Term *b) {
    if (b->kind == TERM_CONSTANT && !(dtype_is_float(b->dtype) && isnan(b->real))) {
        return term_binary(op, b, a);
    }
    return term_select(term_is_nan(a), a, term_binary(op, a, b));
}

const Term *term_combine(Combiner combiner, const Term *a, const Term *b) {
    bool logical = a->dtype == PF_BOOL;
    switch (combiner) {
    case COMBINE_SUM: return term_binary(logical ? PF_OP_OR : PF_OP_ADD, a, b);
    case COMBINE_PRODUCT: return term_binary(logical ? PF_OP_AND : PF_OP_MUL, a, b);
    case COMBINE_MAX: return logical ? term_binary(PF_OP_OR, a, b) : extreme(PF_OP_MAX, a, b);
    case COMBINE_MIN: return logical ? term_binary(PF_OP_AND, a, b) : extreme(PF_OP_MIN, a, b);
    case COMBINE_LOG_SUM_EXP: return log_sum_exp(a, b);
    default: return b;
    }
}

const Term *term_accumulate(Combiner combiner, const Term *total, const Term *term) {
    bool is_product = combiner == COMBINE_SUM && term->kind == TERM_OP && term->op == PF_OP_MUL;
    return is_product ? term_fma(term->a, term->b, total) : term_combine(combiner, total, term);
}

const Term *term_identity(TermPool *pool, Combiner combiner, DType dtype) {
    if (combiner == COMBINE_SUM || combiner == COMBINE_PRODUCT) {
        return term_integer(pool, dtype, combiner == COMBINE_PRODUCT);
    }
    bool greatest = combiner == COMBINE_MIN;
    return dtype_is_float(dtype)
               ? term_real(pool, dtype, greatest ? INFINITY : -INFINITY)
               : term_integer(pool, dtype, greatest ? dtype_greatest(dtype) : dtype_least(dtype));
}

const Term *softmax_shift(const Term *maximum) {
    return term_select(term_binary(PF_OP_EQ, maximum, term_like(maximum, -INFINITY)),
                       term_like(maximum, 0), maximum);
}

const Term *softmax_divisor(const Term *total) {
    return term_select(term_binary(PF_OP_EQ, total, term_like(total, 0)), term_like(total, 1),
                       total);
}

Size is_within(Size position, Size extent) {
    return size_and(size_le(size_of(0), position), size_lt(position, extent));
}
