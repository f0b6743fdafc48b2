/* Orthogonal polynomials, by their three-term recurrences. */
#include "ir/loop.h"
#include "ops/helpers.h"

#include <string.h>

/* slope * t + offset */
typedef struct Affine {
    double slope, offset;
} Affine;

/* p[0] = 1, p[1] = first(x), and d(k) p[k+1] = (a(k) x + b(k)) p[k] - c(k) p[k-1]. */
typedef struct Recurrence {
    const char *name;
    Affine first, a, b, c, d;
} Recurrence;

static const Recurrence recurrences[] = {
    {"chebyshev_polynomial_t.", {1, 0}, {0, 2}, {0, 0}, {0, 1}, {0, 1}},
    {"chebyshev_polynomial_u.", {2, 0}, {0, 2}, {0, 0}, {0, 1}, {0, 1}},
    {"chebyshev_polynomial_v.", {2, -1}, {0, 2}, {0, 0}, {0, 1}, {0, 1}},
    {"chebyshev_polynomial_w.", {2, 1}, {0, 2}, {0, 0}, {0, 1}, {0, 1}},
    {"hermite_polynomial_h.", {2, 0}, {0, 2}, {0, 0}, {2, 0}, {0, 1}},
    {"hermite_polynomial_he.", {1, 0}, {0, 1}, {0, 0}, {1, 0}, {0, 1}},
    {"laguerre_polynomial_l.", {-1, 1}, {0, -1}, {2, 1}, {1, 0}, {1, 1}},
    {"legendre_polynomial_p.", {1, 0}, {2, 1}, {0, 0}, {1, 0}, {1, 1}},
};

typedef struct Polynomial {
    const Recurrence *recurrence;
    Value *x, *degree;
} Polynomial;

enum { GOES_ON, PREVIOUS, PRESENT, POLYNOMIAL_STATE };

static Value *affine(Builder *b, Affine f, Value *t) {
    return add(b, mul(b, t, f.slope), f.offset);
}

static void raise_degree(Builder *b, Value *step, Value **state, const void *data) {
    const Polynomial *p = data;
    const Recurrence *r = p->recurrence;
    Value *reached = add(b, step, 1), *k = cast(b, reached, p->x->dtype);
    Value *factor = mul(b, affine(b, r->a, k), p->x);
    Value *next = mul(b, add(b, factor, affine(b, r->b, k)), state[PRESENT]);
    next = sub(b, next, mul(b, affine(b, r->c, k), state[PREVIOUS]));
    next = divide(b, next, affine(b, r->d, k));
    state[PREVIOUS] = state[PRESENT];
    state[PRESENT] = where(b, lt(b, reached, p->degree), next, state[PRESENT]);
    Value *unfinished = lt(b, add(b, reached, 1), p->degree);
    state[GOES_ON] = reduce_all(b, OP_ANY, both(b, unfinished, invert(b, is_nan(b, next))));
}

Value *expand_polynomial(Builder *b, const Node *node) {
    const DType dtype = floating_dtype(promoted(node->args[0], node->args[1]));
    Polynomial p = {recurrences, as_tensor(b, node->args[0], dtype_compute(dtype))};
    while (!strstr(node->op->name, p.recurrence->name)) {
        p.recurrence++;
    }
    p.x = strstr(node->op->name, "shifted") ? affine(b, (Affine){2, -1}, p.x) : p.x;
    p.degree = as_tensor(b, node->args[1], PF_INT64);
    const Shape shape = broadcast_shapes(b, &p.x->shape, &p.degree->shape);
    Value *state[] = {as_tensor(b, 1, PF_BOOL), full(b, shape, 1, p.x->dtype), NULL};
    state[PRESENT] = expand(b, affine(b, p.recurrence->first, p.x), shape);
    loop_while(b, state, POLYNOMIAL_STATE, raise_degree, &p);
    Value *lowest = cast(b, eq(b, p.degree, 0), p.x->dtype);
    return cast(b, where(b, gt(b, p.degree, 0), state[PRESENT], lowest), dtype);
}
