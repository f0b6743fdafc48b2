/* Terms: what one element is, as an expression over loop variables. They are interned, so equal
 * terms are one pointer. A term's dtype is never a narrow float: those are computed in float32. */
#ifndef CODEGEN_STAGES_TERM_H
#define CODEGEN_STAGES_TERM_H

#include "base/map.h"
#include "kernel/operations.h"
#include "plan/plan.h"

/* Memory that terms read and stages write. */
typedef struct Buffer {
    PlanBuffer plan;
    pf_space space;     /* a schedule may add local and private ones */
    bool pinned;        /* must exist as it is: fusion leaves it alone */
    bool zero_padded;   /* its padding holds 0, so a guard on a load only marks work to skip */
    const Tensor *host; /* a constant's contents, if they lie in one stretch of host memory */
    const struct PackedWeight *packed; /* how a constant is stored, if not as its elements */
    const struct Term *definition;     /* during lowering: what a map filled it with, or NULL */
    int id;                  /* below the number of buffers made so far: for side tables */
    int first_use, last_use; /* among the final stages; see note_buffer_lifetimes */
} Buffer;

typedef enum TermKind {
    TERM_CONSTANT, /* `integer` or `real` */
    TERM_SIZE,     /* `size`, as an int64 */
    TERM_LOAD,     /* element `size` of `buffer` */
    TERM_OP,       /* `op` on a, b and c; PF_OP_POW takes integers too */
    TERM_ROUND,    /* a, rounded to the narrow float `integer` */
    TERM_GUARD,    /* a if the condition `size` holds, else b; the other is not evaluated */
    TERM_BIND,     /* b, with `symbol` standing for the int64 a, which is in the symbol's range */
    TERM_CHECK,    /* b; reports fault number `integer` unless the bool a holds */
    TERM_RESULT,   /* what the stage has reduced or contracted */
    TERM_REGISTER  /* lane `size` of the kernel's instruction number `integer` */
} TermKind;

typedef struct TermPool {
    Map interned;
    int walks;
    Arena *lists; /* holds the lists of terms that walks return */
    VEC(const struct Term *) collected;
} TermPool;

typedef struct Term {
    TermKind kind;
    DType dtype;
    pf_op op;
    int unused_padding; /* terms are compared as bytes */
    const struct Term *a, *b, *c;
    Size size;
    Buffer *buffer;
    const Symbol *symbol;
    union {
        int64_t integer;
        double real;
    };
    TermPool *pool;
} Term;

typedef VEC(const Term *) Terms;

/* Constants are converted to the dtype, and rounded if it is a half type. */
const Term *term_integer(TermPool *pool, DType dtype, int64_t value);
const Term *term_real(TermPool *pool, DType dtype, double value);
const Term *term_like(const Term *like, double value);
const Term *term_size(TermPool *pool, Size size);
const Term *term_load(TermPool *pool, Buffer *buffer, Size address);
const Term *term_result(TermPool *pool, DType dtype);
const Term *term_register(TermPool *pool, DType dtype, int instruction, Size lane);

const Term *term_unary(pf_op op, const Term *a);
const Term *term_binary(pf_op op, const Term *a, const Term *b);
const Term *term_fma(const Term *a, const Term *b, const Term *c);
const Term *term_select(const Term *condition, const Term *then, const Term *otherwise);
/* As Tensor.to does. */
const Term *term_cast(const Term *a, DType dtype);
const Term *term_bitcast(const Term *a, DType dtype);
/* Between a float32 and the unsigned integer that holds it as a half type or a float8. */
const Term *half_bits(const Term *value, DType half);
const Term *half_from_bits(const Term *bits, DType half);
const Term *term_guard(Size condition, const Term *then, const Term *otherwise);
const Term *term_bind(const Symbol *symbol, const Term *value, const Term *body);
const Term *term_check(const Term *holds, int fault, const Term *value);

/* The ways in which reductions, scans and scatters join two elements. */
typedef enum Combiner {
    COMBINE_SUM,
    COMBINE_PRODUCT,
    COMBINE_MAX, /* NaN wins */
    COMBINE_MIN, /* likewise */
    COMBINE_LOG_SUM_EXP,
    COMBINE_REPLACE
} Combiner;

const Term *term_combine(Combiner combiner, const Term *a, const Term *b);
/* As term_combine, but a product that is summed becomes a multiply-add. */
const Term *term_accumulate(Combiner combiner, const Term *total, const Term *term);
const Term *term_identity(TermPool *pool, Combiner combiner, DType dtype);
const Term *term_is_nan(const Term *a);

/* What a softmax subtracts from its scores, given their maximum, and what it divides by, given the
 * sum of exponentials. With these a row of -inf gives zeroes. */
const Term *softmax_shift(const Term *maximum);
const Term *softmax_divisor(const Term *total);
/* The condition 0 <= position < extent. */
Size is_within(Size position, Size extent);

enum { MAX_LOOPS = 2 * MAX_RANK };

/* Symbols and the sizes that replace them, all at once. */
typedef struct Substitution {
    int count;
    const Symbol *from[2 * MAX_LOOPS];
    Size to[2 * MAX_LOOPS];
} Substitution;

void substitution_add(Substitution *substitution, const Symbol *from, Size to);
Size substitute_size(Size size, const Substitution *substitution);
/* These two take NULL. */
const Term *substitute(const Term *term, const Substitution *substitution);
const Term *term_replace(const Term *term, const Term *old, const Term *replacement);
/* Replaces each load from a buffer that has a term in `by_buffer_id`, within those terms too. */
const Term *term_replace_loads(const Term *term, const Term *const *by_buffer_id);
const Term *term_with(const Term *term, const Symbol *symbol, Size value);

/* Each distinct part of these terms once, operands first. NULL roots are skipped. */
Terms terms_within(TermPool *pool, const Term *const *roots, int count);
Terms term_parts(const Term *term);
bool term_uses(const Term *term, const Symbol *symbol);
int term_count(const Term *term, TermKind kind);
/* Whether it is exp, tanh or the like, which take many instructions. */
bool term_is_function(const Term *term);

#endif
