/* The names by which archives call the operator table's rows. */
#include "ir/custom.h"
#include "ir/internal.h"

#include <string.h>

/* In-place operators whose name is not their functional form's with an underscore added. */
static const struct {
    const char *in_place, *functional;
} irregular[] = {
    {"_c10d_functional.all_reduce_.default", "_c10d_functional.all_reduce.default"},
    {"_c10d_functional.broadcast_.default", "_c10d_functional.broadcast.default"},
    {"aten.__iand__.Scalar", "aten.__and__.Scalar"},
    {"aten.__iand__.Tensor", "aten.__and__.Tensor"},
    {"aten.__ilshift__.Scalar", "aten.__lshift__.Scalar"},
    {"aten.__ilshift__.Tensor", "aten.__lshift__.Tensor"},
    {"aten.__ior__.Scalar", "aten.__or__.Scalar"},
    {"aten.__ior__.Tensor", "aten.__or__.Tensor"},
    {"aten.__irshift__.Scalar", "aten.__rshift__.Scalar"},
    {"aten.__irshift__.Tensor", "aten.__rshift__.Tensor"},
    {"aten.__ixor__.Scalar", "aten.__xor__.Scalar"},
    {"aten.__ixor__.Tensor", "aten.__xor__.Tensor"},
    {"aten.bernoulli_.float", "aten.bernoulli.p"},
    {"aten.float_power_.Scalar", "aten.float_power.Tensor_Scalar"},
    {"aten.float_power_.Tensor", "aten.float_power.Tensor_Tensor"},
    {"aten.floor_divide_.Tensor", "aten.floor_divide.default"},
    {"aten.ldexp_.default", "aten.ldexp.Tensor"},
    {"aten.normal_.default", "aten.normal_functional.default"},
    {"aten.pow_.Scalar", "aten.pow.Tensor_Scalar"},
    {"aten.pow_.Tensor", "aten.pow.Tensor_Tensor"},
    {"aten.transpose_.default", "aten.transpose.int"},
};

/* Where the overload begins, in "aten.NAME_.OVERLOAD"; NULL for any other kind of name. */
static const char *in_place_overload(const char *name) {
    if (!string_starts_with(name, "aten.")) {
        return NULL;
    }
    const char *dot = strrchr(name, '.');
    return dot[-1] == '_' && dot[-2] != '_' ? dot : NULL;
}

bool op_is_only_in_place(const Op *op) {
    return in_place_overload(op->name) != NULL;
}

static const Op *find_row(Program *program, const char *name) {
    Map *ops = &program->tables->ops;
    if (!ops->count) {
        for (int i = OP_COUNT - 1; i >= 0; i--) { /* the first row of a name stands for it */
            map_put_name(ops, op_table[i].name, (void *)&op_table[i]);
        }
    }
    return map_get_name(ops, name);
}

static const Op *find_functional_form(Program *program, const char *name) {
    for (int i = 0; i < COUNT_OF(irregular); i++) {
        if (string_equal(name, irregular[i].in_place)) {
            return find_row(program, irregular[i].functional);
        }
    }
    const char *overload = in_place_overload(name);
    if (!overload) {
        return NULL;
    }
    const int stem = (int)(overload - name) - 1;
    return find_row(program, string_printf(program->arena, "%.*s%s", stem, name, overload));
}

const Op *program_find_op(Program *program, const char *name, bool *in_place) {
    const Op *op = find_row(program, name);
    if (op) {
        *in_place = op_is_only_in_place(op);
        return op;
    }
    op = custom_op_find(name);
    if (op) {
        *in_place = false;
        return op;
    }
    op = find_functional_form(program, name);
    /* PyTorch writes to the first argument, so a row that has no such tensor is another operator.
     */
    if (op && !string_starts_with(op->parameters, "Tensor")) {
        op = NULL;
    }
    *in_place = op != NULL;
    return op;
}

const char *node_target(Arena *arena, const Node *node) {
    const char *name = node->op->name;
    if (!node->in_place || op_is_only_in_place(node->op)) {
        return name;
    }
    for (int i = 0; i < COUNT_OF(irregular); i++) {
        if (string_equal(name, irregular[i].functional)) {
            return irregular[i].in_place;
        }
    }
    const char *overload = strrchr(name, '.');
    return string_printf(arena, "%.*s_%s", (int)(overload - name), name, overload);
}

const Schema *program_schema(Program *program, const Op *op) {
    if (custom_op_of(op)) {
        return custom_op_of(op)->schema;
    }
    const Schema **schema = &program->tables->schemas[op->id];
    if (!*schema) {
        *schema = schema_parse(program->arena, op);
    }
    return *schema;
}
