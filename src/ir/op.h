/* The operator table. Each operator is one row of a .def file in ops, beside its rule:
 *
 *   PRIMITIVE(ID, name, parameters, flags, infer)       code generation lowers it
 *   COMPOSITE(ID, name, parameters, flags, expand)      it expands to other operators
 *   WHOLE(ID, name, parameters, flags, infer, expand)   lowered whole, yet not in Core ATen
 *
 * A composite has no shape rule to get wrong: its types are those of its expansion. */
#ifndef IR_OP_H
#define IR_OP_H

#include <stdbool.h>

typedef struct Builder Builder;
typedef struct Node Node;
typedef struct Value Value;

typedef enum OpId {
#define PRIMITIVE(id, ...) OP_##id,
#define COMPOSITE(id, ...) OP_##id,
#define WHOLE(id, ...) OP_##id,
#include "ops/all.def"
    OP_COUNT,
    OP_CUSTOM = OP_COUNT /* has no row in the table: see custom.h */
} OpId;

enum {
    CORE = 1,       /* in Core ATen */
    POINTWISE = 2,  /* each result element depends on the same element of broadcast operands */
    VIEW = 4,       /* its results alias its first argument */
    MAYBE_VIEW = 8, /* as VIEW when layout and dtype allow: reshape, contiguous, to, dropout */
    EFFECT = 16, /* never dropped, merged or reordered: assertions, random numbers, collectives */
    RETURNS_LIST = 32, /* Tensor[] rather than a tuple */
    OPAQUE = 64        /* expanded only for code generation, as its expansion has loops */
};

/* Returns the one result; or calls give() for each of any number, and returns NULL. An `infer`
 * rule makes its results with typed(), an `expand` rule by building nodes of valid ATen. */
typedef Value *OpRule(Builder *b, const Node *node);

typedef struct Op {
    OpId id;
    const char *name;       /* the archive's target less "torch.ops.": "aten.add.Tensor" */
    const char *parameters; /* as in PyTorch: "Tensor self, Tensor other, *, Scalar alpha=1" */
    unsigned flags;
    OpRule *infer, *expand;
} Op;

extern const Op op_table[OP_COUNT];

/* Whether the row is named for an in-place operator, as when PyTorch has no functional form of it.
 * Its rule gives the new contents of the first argument. */
bool op_is_only_in_place(const Op *op);
/* The node's row, or its fallback if that is the one for these arguments: see ops/fallbacks.def. */
const Op *op_for_arguments(const Node *node);
/* Whether any argument is a complex tensor, number or dtype. */
bool node_takes_complex(const Node *node);
/* The expansion that then takes the place of the row's rules, or NULL if those serve. Fails if the
 * operator is not supported for complex numbers. */
OpRule *complex_rule_of(const Node *node);

typedef enum ParamType {
    PARAM_TENSOR, /* a number is accepted too, as PyTorch does for add and its kin */
    PARAM_SCALAR,
    PARAM_INT,
    PARAM_FLOAT,
    PARAM_BOOL,
    PARAM_STRING,
    PARAM_DTYPE,
    PARAM_DEVICE,
    PARAM_LAYOUT,
    PARAM_MEMORY_FORMAT,
    PARAM_GRAPH,
    PARAM_ANY
} ParamType;

typedef struct Param {
    const char *name;
    ParamType type;
    bool list;          /* T[] */
    int list_length;    /* T[2]: a single item stands for that many */
    bool optional;      /* T? or T[]? */
    bool optional_item; /* T?[] */
    bool keyword_only;
    bool rest; /* "Any... operands": takes all further positional arguments as a list */
    const struct Arg *fallback; /* the default, or NULL */
} Param;

typedef struct Schema {
    const Param *items;
    int count;
} Schema;

#endif
