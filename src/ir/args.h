/* Making arguments, and reading a node's by the names in its schema. */
#ifndef IR_ARGS_H
#define IR_ARGS_H

#include "base/number.h"
#include "ir/graph.h"

/* These borrow what they point to; building a node copies it. A NULL value becomes None. */
Arg arg_none(void);
Arg arg_value(const Value *value);
Arg arg_int(int64_t value);
Arg arg_size(Size size);
Arg arg_bool(bool value);
Arg arg_condition(Size condition);
Arg arg_float(double value);
Arg arg_string(const char *string);
Arg arg_dtype(DType dtype); /* NO_DTYPE becomes None */
Arg arg_ints(Ints ints);
Arg arg_shape(const Shape *shape);
Arg arg_list(Arg *items, int count);
Arg arg_graph(Graph *graph);
Arg arg_itself(Arg arg);
Arg arg_at(const Arg *arg);

/* Picks the maker by C type. A plain int also serves for a bool, float or dtype parameter. */
#define ARG(x)                                                                                     \
    _Generic((x), Value *: arg_value, const Value *: arg_value, bool: arg_bool, int: arg_int,      \
             int64_t: arg_int, DType: arg_dtype, Size: arg_size, double: arg_float,                \
             float: arg_float, char *: arg_string, const char *: arg_string, Ints: arg_ints,       \
             Shape *: arg_shape, const Shape *: arg_shape, Arg: arg_itself, Arg *: arg_at,         \
             const Arg *: arg_at)(x)
#define NONE arg_none()

bool arg_same(const Arg *a, const Arg *b);
/* An int, bool, float or complex number, whether a literal or known at run time. */
bool arg_is_number(const Arg *arg);
/* Whether it is a number that the host knows without asking the device. */
bool arg_as_number(const Arg *arg, Number *number);
bool arg_is_tensor(const Arg *arg);

bool has_param(const Node *node, const char *name);
/* The parameter exists and its argument is not None. */
bool has_arg(const Node *node, const char *name);
const Arg *get_arg(const Node *node, const char *name);

/* These fail if the argument is of another kind, or symbolic where a constant is asked for. */
Value *get_self(const Node *node); /* the first argument, a tensor */
Value *get_tensor(const Node *node, const char *name);
Value *get_optional_tensor(const Node *node, const char *name); /* NULL unless has_arg */
int64_t get_int(const Node *node, const char *name);
Size get_size(const Node *node, const char *name);
bool get_bool(const Node *node, const char *name);
double get_float(const Node *node, const char *name);
const char *get_string(const Node *node, const char *name);
DType get_dtype(const Node *node, const char *name, DType unless_given);
Ints get_ints(const Node *node, const char *name);   /* empty for None */
Shape get_shape(const Node *node, const char *name); /* the same, by value */
/* Checked against the rank and made non-negative. Rank 0 takes 0 and -1, as in PyTorch. */
int get_dim(const Node *node, const char *name, int rank);
/* A bit for each dimension in an int or int[] argument; all of them for None or []. */
unsigned get_dim_set(const Node *node, const char *name, int rank);
int wrap_dim(int64_t dim, int rank);

/* The dtype in which PyTorch combines these tensors and numbers: torch.result_type. */
DType result_dtype(const Arg *const *operands, int count);

#endif
