#include "ir/args.h"

#include <string.h>

Arg arg_none(void) {
    return (Arg){.kind = ARG_NONE};
}

Arg arg_value(const Value *value) {
    if (!value) {
        return arg_none();
    }
    switch (value->kind) {
    case VALUE_INT: return arg_size(value->size);
    case VALUE_BOOL: return arg_condition(value->size);
    default: return (Arg){.kind = ARG_VALUE, .value = (Value *)value};
    }
}

Arg arg_int(int64_t value) {
    return arg_size(size_of(value));
}

Arg arg_size(Size size) {
    return (Arg){.kind = ARG_INT, .size = size};
}

Arg arg_bool(bool value) {
    return arg_condition(size_of(value));
}

Arg arg_condition(Size condition) {
    return (Arg){.kind = ARG_BOOL, .size = condition};
}

Arg arg_float(double value) {
    return (Arg){.kind = ARG_FLOAT, .real = value};
}

Arg arg_string(const char *string) {
    return string ? (Arg){.kind = ARG_STRING, .string = string} : arg_none();
}

Arg arg_dtype(DType dtype) {
    return dtype == NO_DTYPE ? arg_none() : (Arg){.kind = ARG_DTYPE, .dtype = dtype};
}

Arg arg_ints(Ints ints) {
    return (Arg){.kind = ARG_INTS, .ints = ints};
}

Arg arg_shape(const Shape *shape) {
    return arg_ints((Ints){shape->dims, shape->rank});
}

Arg arg_list(Arg *items, int count) {
    return (Arg){.kind = ARG_LIST, .list = {items, count}};
}

Arg arg_graph(Graph *graph) {
    return (Arg){.kind = ARG_GRAPH, .graph = graph};
}

Arg arg_itself(Arg arg) {
    return arg;
}

Arg arg_at(const Arg *arg) {
    return arg ? *arg : arg_none();
}

static bool ints_same(Ints a, Ints b) {
    bool same = a.count == b.count;
    for (int i = 0; same && i < a.count; i++) {
        same = size_same(a.items[i], b.items[i]);
    }
    return same;
}

static bool lists_same(const Arg *a, const Arg *b) {
    bool same = a->list.count == b->list.count;
    for (int i = 0; same && i < a->list.count; i++) {
        same = arg_same(&a->list.items[i], &b->list.items[i]);
    }
    return same;
}

/* NaN equals itself, and the two zeroes differ. */
static bool bits_same(double a, double b) {
    uint64_t a_bits = 0, b_bits = 0;
    memcpy(&a_bits, &a, sizeof a);
    memcpy(&b_bits, &b, sizeof b);
    return a_bits == b_bits;
}

bool arg_same(const Arg *a, const Arg *b) {
    if (a->kind != b->kind) {
        return false;
    }
    switch (a->kind) {
    case ARG_NONE:
    case ARG_LAYOUT: return true;
    case ARG_VALUE: return a->value == b->value;
    case ARG_INT:
    case ARG_BOOL:
    case ARG_MEMORY_FORMAT: return size_same(a->size, b->size);
    case ARG_FLOAT: return bits_same(a->real, b->real);
    case ARG_COMPLEX:
        return bits_same(a->parts[0], b->parts[0]) && bits_same(a->parts[1], b->parts[1]);
    case ARG_STRING:
    case ARG_DEVICE: return string_equal(a->string, b->string);
    case ARG_DTYPE: return a->dtype == b->dtype;
    case ARG_INTS: return ints_same(a->ints, b->ints);
    case ARG_LIST: return lists_same(a, b);
    case ARG_GRAPH: return a->graph == b->graph;
    }
    return false;
}

bool arg_is_number(const Arg *arg) {
    return arg->kind == ARG_INT || arg->kind == ARG_BOOL || arg->kind == ARG_FLOAT ||
           arg->kind == ARG_COMPLEX || (arg->kind == ARG_VALUE && arg->value->kind == VALUE_FLOAT);
}

bool arg_as_number(const Arg *arg, Number *number) {
    switch (arg->kind) {
    case ARG_INT:
    case ARG_BOOL: *number = number_of_size(arg->size); return true;
    case ARG_FLOAT: *number = number_of_float(arg->real); return true;
    case ARG_VALUE: *number = (Number){true, arg->value->size}; return arg->value->on_host;
    default: return false;
    }
}

bool arg_is_tensor(const Arg *arg) {
    return arg->kind == ARG_VALUE && arg->value->kind == VALUE_TENSOR;
}

static const Arg *find_arg(const Node *node, const char *name) {
    const Schema *schema = program_schema(node->graph->program, node->op);
    for (int i = 0; i < schema->count; i++) {
        const char *other = schema->items[i].name;
        if (other[0] == name[0] && strcmp(other, name) == 0) {
            return &node->args[i];
        }
    }
    return NULL;
}

bool has_param(const Node *node, const char *name) {
    return find_arg(node, name) != NULL;
}

bool has_arg(const Node *node, const char *name) {
    const Arg *arg = find_arg(node, name);
    return arg && arg->kind != ARG_NONE;
}

const Arg *get_arg(const Node *node, const char *name) {
    const Arg *arg = find_arg(node, name);
    if (!arg) {
        fail(PF_SYSTEM, "internal error: %s has no parameter '%s'; please report this",
             node->op->name, name);
    }
    return arg;
}

static const Arg *get_of_kind(const Node *node, const char *name, ArgKind kind, const char *what) {
    const Arg *arg = get_arg(node, name);
    if (arg->kind != kind) {
        fail(PF_BAD_INPUT, "argument '%s' must be %s", name, what);
    }
    return arg;
}

static _Noreturn void fail_varying(const char *name) {
    fail(PF_UNSUPPORTED, "argument '%s' varies from run to run; export with it fixed", name);
}

static int64_t constant_of(Size size, const char *name) {
    if (!size_is_constant(size)) {
        fail_varying(name);
    }
    return size.constant;
}

Value *get_self(const Node *node) {
    if (!node->arg_count || node->args[0].kind != ARG_VALUE) {
        fail(PF_BAD_INPUT, "its first argument must be a tensor");
    }
    return node->args[0].value;
}

Value *get_tensor(const Node *node, const char *name) {
    return get_of_kind(node, name, ARG_VALUE, "a tensor")->value;
}

Value *get_optional_tensor(const Node *node, const char *name) {
    return has_arg(node, name) ? get_tensor(node, name) : NULL;
}

int64_t get_int(const Node *node, const char *name) {
    return constant_of(get_size(node, name), name);
}

Size get_size(const Node *node, const char *name) {
    const Arg *arg = get_arg(node, name);
    return arg->kind == ARG_BOOL ? arg->size : get_of_kind(node, name, ARG_INT, "an int")->size;
}

bool get_bool(const Node *node, const char *name) {
    return constant_of(get_of_kind(node, name, ARG_BOOL, "a bool")->size, name) != 0;
}

double get_float(const Node *node, const char *name) {
    const Arg *arg = get_arg(node, name);
    if (arg->kind == ARG_INT || arg->kind == ARG_BOOL) {
        return (double)constant_of(arg->size, name);
    }
    if (arg->kind == ARG_VALUE && arg_is_number(arg)) {
        fail_varying(name);
    }
    return get_of_kind(node, name, ARG_FLOAT, "a float")->real;
}

const char *get_string(const Node *node, const char *name) {
    return get_of_kind(node, name, ARG_STRING, "a string")->string;
}

DType get_dtype(const Node *node, const char *name, DType unless_given) {
    return has_arg(node, name) ? get_of_kind(node, name, ARG_DTYPE, "a dtype")->dtype
                               : unless_given;
}

Ints get_ints(const Node *node, const char *name) {
    if (get_arg(node, name)->kind == ARG_NONE) {
        return (Ints){0};
    }
    return get_of_kind(node, name, ARG_INTS, "a list of ints")->ints;
}

Shape get_shape(const Node *node, const char *name) {
    const Ints ints = get_ints(node, name);
    Shape shape = {0};
    EACH(size, ints) {
        shape_push(&shape, *size);
    }
    return shape;
}

int wrap_dim(int64_t dim, int rank) {
    const int span = rank ? rank : 1;
    if (dim < -span || dim >= span) {
        fail(PF_BAD_INPUT, "dimension %lld is out of range for a tensor of rank %d", (long long)dim,
             rank);
    }
    return (int)(dim < 0 ? dim + span : dim);
}

int get_dim(const Node *node, const char *name, int rank) {
    return wrap_dim(get_int(node, name), rank);
}

unsigned get_dim_set(const Node *node, const char *name, int rank) {
    const unsigned all = (1U << rank) - 1;
    if (!has_arg(node, name)) {
        return all;
    }
    if (get_arg(node, name)->kind == ARG_INT) {
        return (1U << get_dim(node, name, rank)) & all;
    }
    const Ints dims = get_ints(node, name);
    unsigned set = 0;
    EACH(dim, dims) {
        const int wrapped = wrap_dim(constant_of(*dim, name), rank);
        if (set & (1U << wrapped)) {
            fail(PF_BAD_INPUT, "dimension %d appears twice in '%s'", wrapped, name);
        }
        set |= 1U << wrapped;
    }
    return dims.count ? set & all : all;
}

static DType promote_given(DType a, DType b) {
    if (a == NO_DTYPE || b == NO_DTYPE) {
        return a == NO_DTYPE ? b : a;
    }
    return dtype_promote(a, b);
}

/* The weaker operands count only if they are of a higher kind: bool, integer, float, complex. */
static DType promote_weak(DType strong, DType weak) {
    if (strong == NO_DTYPE || weak == NO_DTYPE || strong == PF_BOOL) {
        return promote_given(strong, weak);
    }
    if (dtype_is_complex(strong) || dtype_is_complex(weak)) {
        return dtype_is_float(dtype_real(strong)) ? dtype_complex(strong) : weak;
    }
    return !dtype_is_float(strong) && dtype_is_float(weak) ? weak : strong;
}

DType result_dtype(const Arg *const *operands, int count) {
    DType tensors = NO_DTYPE, rankless = NO_DTYPE, numbers = NO_DTYPE;
    for (int i = 0; i < count; i++) {
        const Arg *arg = operands[i];
        if (arg && arg_is_tensor(arg)) {
            DType *group = arg->value->shape.rank ? &tensors : &rankless;
            *group = promote_given(*group, arg->value->dtype);
        } else if (arg && arg->kind == ARG_COMPLEX) {
            numbers = PF_COMPLEX64;
        } else if (arg && arg_is_number(arg)) {
            const DType exact = arg->kind == ARG_BOOL ? PF_BOOL : PF_INT64;
            const bool real = arg->kind == ARG_FLOAT || arg->kind == ARG_VALUE;
            numbers = promote_given(numbers, real ? PF_FLOAT32 : exact);
        }
    }
    return promote_weak(tensors, promote_weak(rankless, numbers));
}
