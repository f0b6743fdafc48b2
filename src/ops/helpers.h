/* Short ways to build the nodes that expansions share. The macros take tensors and numbers alike,
 * and choose an overload that PyTorch accepts. A `dim` may be negative. Helpers that would change
 * nothing return their argument. */
#ifndef OPS_HELPERS_H
#define OPS_HELPERS_H

#include "ir/builder.h"

#include <math.h>

#define PRIMITIVE(id, name, parameters, flags, infer) OpRule infer;
#define COMPOSITE(id, name, parameters, flags, expand) OpRule expand;
#define WHOLE(id, name, parameters, flags, infer, expand) OpRule infer, expand;
#include "ops/all.def"

/* Checks. CHECK is for what is known while compiling, require() for sizes. */

#define CHECK(condition, ...) ((condition) ? (void)0 : fail(PF_BAD_INPUT, __VA_ARGS__))

void check_rank(const Value *x, const char *what, int least, int most);
void check_float(const Value *x);
void check_same_dtype(const Value *x, const Value *y);
void require_equal(Builder *b, Size x, Size y, const char *what);
void require_shape(Builder *b, const Value *x, const Shape *shape, const char *what);
void require_sizes(Builder *b, const Shape *shape); /* none is negative */
void require_expandable(Builder *b, const Shape *from, const Shape *to);
/* Refuses a symbolic size, by name. */
int64_t constant_of(Size size, const char *what);

/* Reading arguments */

/* Checks that the argument is a list of tensors, and at least `least` of them. */
Values get_tensors(Builder *b, const Node *node, const char *name, int least);
/* An int[] argument with an entry for each of `count` dimensions; one entry stands for all. */
Shape get_per_dim(const Node *node, const char *name, int count);
int list_length(const Arg *arg); /* of a Tensor[] or Tensor?[] */
/* True for an int, bool or float that is known now, which then goes to *value. */
bool literal_number(const Arg *arg, double *value);
bool is_literal(const Arg *arg, double value);
/* As get_dim_set, except that an empty list stands for no dimensions. */
unsigned get_exact_dim_set(const Node *node, const char *name, int rank);
/* An entry of a list of dimensions, checked and made non-negative. */
int dim_of(Size entry, int rank);
/* The value of a tensor of one integer, as a size that depends on the data. */
Size integer_item(Builder *b, Value *x);

/* Shapes and dtypes */

static inline int rank_of(const Value *x) {
    return x->shape.rank;
}
/* 1 for a tensor of rank 0. */
Size size_at(const Value *x, int dim);
Size count_of(const Value *x);
Size size_ne(Size x, Size y);
Shape shape_of(Ints ints);
/* SHAPE(n, 1, size) is a Shape. */
#define SHAPE(...) shape_of(INTS(__VA_ARGS__))
Shape with_size(Shape shape, int dim, Size size);
Shape leading_sizes(const Value *x, int count);
Shape joined_shapes(Shape first, Shape second);
/* Works out a size of -1, and requires that the shape holds `count` elements. */
Shape resolved_shape(Builder *b, const Shape *wanted, Size count);
/* What broadcast_shapes gives, without its checks. */
Shape common_shape(const Shape *x, const Shape *y);
Shape broadcast_shapes(Builder *b, const Shape *x, const Shape *y);
/* Sets of dimensions have a bit for each. */
#define DIM(dim) (1U << (dim))
/* From `first` to before `end`. */
unsigned dim_range(int first, int end);
Shape dims_in(unsigned dims); /* as an ascending list */
/* How many elements a reduction over `dims` combines. */
Size count_over(const Value *x, unsigned dims);
/* The dtype itself if it is a float or complex, else float32. */
DType floating_dtype(DType dtype);
DType promoted_args(Arg x, Arg y);
#define promoted(x, y) promoted_args(ARG(x), ARG(y))

/* Dtypes and constants */

Value *cast(Builder *b, Value *x, DType dtype);
/* To what a float result is computed in: float64 stays, all else becomes float32. NULL stays. */
Value *widen(Builder *b, Value *x);
Value *wide_self(Builder *b, const Node *node);
/* Casts a result back to the dtype of the first argument, or float32 if that is no float. */
Value *like_self(Builder *b, const Node *node, Value *result);
/* A number becomes a tensor of rank 0; a tensor is cast. */
Value *build_tensor(Builder *b, Arg x, DType dtype);
Value *build_full(Builder *b, Shape shape, Arg number, DType dtype);
#define as_tensor(b, x, dtype) build_tensor(b, ARG(x), dtype)
#define full(b, shape, number, dtype) build_full(b, shape, ARG(number), dtype)
#define full_like(b, x, number) build_full(b, (x)->shape, ARG(number), (x)->dtype)
/* 0, 1, ... below `count`, as int64. */
Value *iota(Builder *b, Size count);
/* The same along `dim` of a tensor of this rank, whose other sizes are 1. */
Value *iota_along(Builder *b, Size count, int dim, int rank);

/* Pointwise. For functions of one tensor, use CALL(b, OP_EXP, x). */

/* `op` is a pointwise primitive of two operands, at least one of them a tensor. */
Value *build_binary(Builder *b, OpId op, Arg x, Arg y);
Value *build_where(Builder *b, Value *condition, Arg x, Arg y);
#define binary(b, op, x, y) build_binary(b, op, ARG(x), ARG(y))
#define add(b, x, y) binary(b, OP_ADD, x, y)
#define sub(b, x, y) binary(b, OP_SUB, x, y)
#define mul(b, x, y) binary(b, OP_MUL, x, y)
#define divide(b, x, y) binary(b, OP_DIV, x, y)
#define floor_divide(b, x, y) CALL(b, OP_DIV_MODE, x, y, "floor")
#define modulo(b, x, y) binary(b, OP_REMAINDER, x, y)
#define power(b, x, y) binary(b, OP_POW, x, y)
#define maximum(b, x, y) binary(b, OP_MAXIMUM, x, y)
#define minimum(b, x, y) binary(b, OP_MINIMUM, x, y)
#define clamp(b, x, low, high) minimum(b, maximum(b, x, low), high)
#define eq(b, x, y) binary(b, OP_EQ, x, y)
#define ne(b, x, y) binary(b, OP_NE, x, y)
#define lt(b, x, y) binary(b, OP_LT, x, y)
#define le(b, x, y) binary(b, OP_LE, x, y)
#define gt(b, x, y) binary(b, OP_GT, x, y)
#define ge(b, x, y) binary(b, OP_GE, x, y)
#define both(b, x, y) binary(b, OP_BITWISE_AND, x, y)
#define either(b, x, y) binary(b, OP_BITWISE_OR, x, y)
#define where(b, condition, x, y) build_where(b, condition, ARG(x), ARG(y))
Value *invert(Builder *b, Value *condition);
Value *negate(Builder *b, Value *x);
Value *absolute(Builder *b, Value *x);
Value *square(Builder *b, Value *x);
Value *is_nan(Builder *b, Value *x);
Value *is_infinite(Builder *b, Value *x);
Value *scaled(Builder *b, Value *x, const Arg *factor); /* no node for a factor of 1 */

/* Rearranging */

/* Always makes a node, as the last step of an expansion that might otherwise have none. */
Value *copy_of(Builder *b, Value *x);
Value *reshape(Builder *b, Value *x, Shape shape);
/* Joins the dimensions from `first` to `last`, both included. */
Value *flatten(Builder *b, Value *x, int first, int last);
Value *unflatten(Builder *b, Value *x, int dim, Shape sizes);
Value *unsqueeze(Builder *b, Value *x, int dim);
Value *squeeze(Builder *b, Value *x, int dim); /* its size must be 1 */
/* Adds dimensions of size 1 in front. */
Value *to_rank(Builder *b, Value *x, int rank);
/* As torch.atleast_1d to atleast_3d. */
Value *at_least_rank(Builder *b, Value *x, int rank);
/* Lays a vector along `dim` of a tensor of this rank, whose other sizes are 1. */
Value *along(Builder *b, Value *vector, int dim, int rank);
Value *expand(Builder *b, Value *x, Shape shape);
Value *permute(Builder *b, Value *x, Shape order);
Value *transpose(Builder *b, Value *x, int dim0, int dim1);
Value *move_dim(Builder *b, Value *x, int from, int to);
Value *flip(Builder *b, Value *x, int dim);
/* As in Python: ends may be negative, beyond the size, or NONE. */
#define slice(b, x, dim, start, end) CALL(b, OP_SLICE, x, dim, start, end)
/* Requires that the range lies inside; `start` is not negative. */
Value *narrow(Builder *b, Value *x, int dim, Size start, Size length);
/* aten.select */
#define pick(b, x, dim, position) CALL(b, OP_SELECT, x, dim, position)
#define cat(b, dim, ...) CALL(b, OP_CAT, LIST(__VA_ARGS__), dim)
Value *cat_all(Builder *b, Value *const *values, int count, int dim);
Value *stack_all(Builder *b, Value *const *values, int count, int dim);
Value *build_pad(Builder *b, Value *x, int dim, Size before, Size after, Arg number);
#define pad_dim(b, x, dim, before, after, number) build_pad(b, x, dim, before, after, ARG(number))

/* Reductions and products */

/* `op` is OP_SUM, OP_MEAN, OP_AMAX, OP_AMIN, OP_ANY or OP_ALL. No dimensions means none. */
Value *reduce(Builder *b, OpId op, Value *x, unsigned dims, bool keepdim);
Value *reduce_dim(Builder *b, OpId op, Value *x, int dim, bool keepdim);
Value *reduce_all(Builder *b, OpId op, Value *x);
Value *matmul(Builder *b, Value *x, Value *y);

/* Gives every result of `node`; for `return give_all(b, BUILD(...))`. */
Value *give_all(Builder *b, const Node *node);
Value *give_two(Builder *b, Value *first, Value *second);

#endif
