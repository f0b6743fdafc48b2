/* The only way to make a node. It fills in defaults, checks the arguments against the schema,
 * infers the results' types and attaches the metadata. */
#ifndef IR_BUILDER_H
#define IR_BUILDER_H

#include "ir/args.h"

struct Builder {
    Graph *graph;
    Arena *arena;           /* for a rule's temporary arrays */
    Node *before;           /* where new nodes go; NULL for the end */
    const Meta *meta;       /* what they carry */
    const char *name;       /* wanted for a node with one result; NULL for its operator's */
    struct RuleState *rule; /* private to this folder */
};

Builder builder_at_end(Graph *graph, const Meta *meta);
/* New nodes go before `node`, and carry its metadata. */
Builder builder_before(Node *node);

/* Arguments go in the schema's order, keyword-only ones too; those left out take their defaults. */
Node *build_node(Builder *b, const Op *op, const Arg *args, int count);
Node *build_in_place(Builder *b, const Op *op, const Arg *args, int count);

/* BUILD(b, OP_SORT, x, -1) is the node; CALL(b, OP_ADD, x, 1.0) is its first result. */
#define BUILD(b, op, ...)                                                                          \
    build_node(b, &op_table[op], (const Arg[]){MAP_ARGS(__VA_ARGS__)}, COUNT_ARGS(__VA_ARGS__))
#define CALL(b, op, ...) (BUILD(b, op, __VA_ARGS__)->results.items[0])
/* Literal lists: INTS(0, size, -1) and LIST(x, y). */
#define INTS(...)                                                                                  \
    ints_of_args((Size[COUNT_ARGS(__VA_ARGS__)]){{0}}, (const Arg[]){MAP_ARGS(__VA_ARGS__)},       \
                 COUNT_ARGS(__VA_ARGS__))
#define LIST(...) arg_list((Arg[]){MAP_ARGS(__VA_ARGS__)}, COUNT_ARGS(__VA_ARGS__))

Ints ints_of_args(Size *storage, const Arg *args, int count);
/* A Tensor[] or Tensor?[] argument; NULL entries become None. */
Arg tensor_list(Builder *b, Value *const *values, int count);

/* For operator rules */

void give(Builder *b, Value *result);
Value *typed(Builder *b, DType dtype, const Shape *shape);
/* A VALUE_INT or VALUE_BOOL that equals `size`, or a VALUE_FLOAT. */
Value *typed_number(Builder *b, ValueKind kind, Size size);
/* A size that only the data tells. A node gets the same symbols whenever it is inferred or
 * expanded, and the nodes of its expansion take them over. */
Size fresh_size(Builder *b, Range range);
/* Fails with PF_BAD_INPUT if the condition is known to be false. If that cannot be told, it is
 * checked when the program runs. The message's arguments are only evaluated if it is needed. */
#define require(b, condition, ...)                                                                 \
    do {                                                                                           \
        const Size required_ = (condition);                                                        \
        if (!size_is(required_, 1)) {                                                              \
            require_with_message(b, required_, __VA_ARGS__);                                       \
        }                                                                                          \
    } while (0)
void require_with_message(Builder *b, Size condition, const char *format, ...) PRINTF_LIKE(3, 4);

#define COUNT_ARGS(...) PICK_13TH(__VA_ARGS__, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define PICK_13TH(a, b, c, d, e, f, g, h, i, j, k, l, m, ...) m
#define MAP_ARGS(...)                                                                              \
    PICK_13TH(__VA_ARGS__, ARGS12, ARGS11, ARGS10, ARGS9, ARGS8, ARGS7, ARGS6, ARGS5, ARGS4,       \
              ARGS3, ARGS2, ARG, 0)                                                                \
    (__VA_ARGS__)
#define ARGS2(x, ...) ARG(x), ARG(__VA_ARGS__)
#define ARGS3(x, ...) ARG(x), ARGS2(__VA_ARGS__)
#define ARGS4(x, ...) ARG(x), ARGS3(__VA_ARGS__)
#define ARGS5(x, ...) ARG(x), ARGS4(__VA_ARGS__)
#define ARGS6(x, ...) ARG(x), ARGS5(__VA_ARGS__)
#define ARGS7(x, ...) ARG(x), ARGS6(__VA_ARGS__)
#define ARGS8(x, ...) ARG(x), ARGS7(__VA_ARGS__)
#define ARGS9(x, ...) ARG(x), ARGS8(__VA_ARGS__)
#define ARGS10(x, ...) ARG(x), ARGS9(__VA_ARGS__)
#define ARGS11(x, ...) ARG(x), ARGS10(__VA_ARGS__)
#define ARGS12(x, ...) ARG(x), ARGS11(__VA_ARGS__)

#endif
