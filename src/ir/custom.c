#include "ir/custom.h"

#include "ir/internal.h"

#include <stdatomic.h>
#include <string.h>

/* The latest registration. Entries never change once they are in the list. */
static _Atomic(const CustomOp *) latest;

const Op *custom_op_find(const char *name) {
    const CustomOp *custom = atomic_load(&latest);
    while (custom && !string_equal(custom->op.name, name)) {
        custom = custom->earlier;
    }
    return custom ? &custom->op : NULL;
}

static Value *infer_custom(Builder *b, const Node *node) {
    const Arg *types = get_arg(node, RESULT_TYPES);
    const int row_dims = custom_op_of(node->op)->row_dims;
    if (!types->list.count || types->list.items[1].ints.count < row_dims) {
        fail(PF_BAD_INPUT, "its kernel needs a first result of at least %d dimensions", row_dims);
    }
    for (int i = 0; i + 1 < types->list.count; i += 2) {
        Shape shape = {0};
        EACH(size, types->list.items[i + 1].ints) {
            shape_push(&shape, *size);
        }
        give(b, typed(b, types->list.items[i].dtype, &shape));
    }
    return NULL;
}

/* From "space::name" or "space::name.overload". */
static const char *target_of(Arena *arena, const char *schema) {
    static const char word[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    const int space = (int)strspn(schema, word);
    const char *name = schema + space + strspn(schema + space, ":"),
               *end = name + strspn(name, word);
    const bool has_overload = *end == '.';
    end += has_overload ? 1 + strspn(end + 1, word) : 0;
    if (!space || name != schema + space + 2 || end == name || *end != '(') {
        fail(PF_USAGE, "it must start like mylib::name(");
    }
    return string_printf(arena, "%.*s.%.*s%s", space, schema, (int)(end - name), name,
                         has_overload ? "" : ".default");
}

static bool kernel_can_take(const Param *param) {
    switch (param->type) {
    case PARAM_TENSOR: return !param->list;
    case PARAM_INT: return !param->optional;
    case PARAM_BOOL:
    case PARAM_FLOAT:
    case PARAM_SCALAR: return !param->list && !param->optional;
    default: return string_equal(param->name, RESULT_TYPES);
    }
}

/* The generated source has its own use for these. */
static bool is_reserved(const char *name) {
    const bool numbered = (*name == 'm' || *name == 'n') && name[1];
    return string_equal(name, "index") || (numbered && !name[1 + strspn(name + 1, "0123456789")]);
}

static void read_schema(Arena *arena, CustomOp *custom, const char *schema) {
    Op *op = &custom->op;
    op->name = target_of(arena, schema);
    for (int id = 0; id < OP_COUNT; id++) {
        if (string_equal(op_table[id].name, op->name)) {
            fail(PF_USAGE, "Portfire has this operator built in");
        }
    }
    const char *first = strchr(schema, '(') + 1, *end = first + strcspn(first, "()");
    if (!string_starts_with(end, ") ->")) {
        fail(PF_USAGE, "it must end like ) -> Tensor, and must not write to or return an argument");
    }
    op->flags = strchr(end, '[') ? RETURNS_LIST : 0;
    op->parameters = string_printf(arena, "%.*s%sAny[] " RESULT_TYPES "=[]", (int)(end - first),
                                   first, end > first ? ", " : "");
    custom->schema = schema_parse(arena, op);
    EACH(param, *custom->schema) {
        if (!kernel_can_take(param)) {
            fail(PF_USAGE, "a kernel cannot take `%s`; it takes tensors, numbers and lists of ints",
                 param->name);
        }
        if (is_reserved(param->name)) {
            fail(PF_USAGE, "the name `%s` is taken in kernels; rename that parameter", param->name);
        }
    }
}

void custom_op_register(Arena *arena, const char *schema, const char *kernel, int64_t row_dims) {
    Context context;
    context_enter(&context, "the schema", schema);
    CustomOp *custom = NEW(arena, CustomOp);
    *custom =
        (CustomOp){{OP_CUSTOM, .infer = infer_custom}, .row_dims = (int)row_dims, .arena = arena};
    read_schema(arena, custom, schema);
    if (strchr(kernel, '$') || row_dims < 0 || row_dims > MAX_RANK) {
        fail(PF_USAGE, "its kernel must not contain $, and row_dims must be from 0 to %d",
             MAX_RANK);
    }
    custom->kernel = string_copy(arena, kernel);
    context_leave(&context);
    custom->earlier = atomic_load(&latest);
    while (!atomic_compare_exchange_weak(&latest, &custom->earlier, custom)) {
    }
}
