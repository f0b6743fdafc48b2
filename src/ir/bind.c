/* Checks arguments against a schema and gives each one form, so that rules need handle no other. */
#include "ir/internal.h"

enum { MAX_LIST_DEPTH = 4 };

static const char *const type_names[] = {
    [PARAM_TENSOR] = "a tensor", [PARAM_SCALAR] = "a number",
    [PARAM_INT] = "an int",      [PARAM_FLOAT] = "a float",
    [PARAM_BOOL] = "a bool",     [PARAM_STRING] = "a string",
    [PARAM_DTYPE] = "a dtype",   [PARAM_DEVICE] = "a device",
    [PARAM_LAYOUT] = "a layout", [PARAM_MEMORY_FORMAT] = "a memory format",
    [PARAM_GRAPH] = "a graph",   [PARAM_ANY] = "a value",
};

static _Noreturn void fail_kind(const Param *param) {
    fail(PF_BAD_INPUT, "argument '%s' must be %s%s", param->name,
         param->list ? "a list, each item " : "", type_names[param->type]);
}

static bool is_int_between(const Arg *arg, int64_t min, int64_t max) {
    return arg->kind == ARG_INT && size_is_constant(arg->size) && arg->size.constant >= min &&
           arg->size.constant <= max;
}

/* Shares nothing with `arg` but values and graphs, and is no use of anything yet. */
static Arg copied(Arena *arena, const Arg *arg, int depth) {
    Arg copy = *arg;
    copy.user = NULL;
    copy.previous_use = copy.next_use = NULL;
    if (arg->kind == ARG_VALUE) {
        return arg_value(arg->value);
    }
    if (arg->kind == ARG_STRING || arg->kind == ARG_DEVICE) {
        copy.string = string_copy(arena, arg->string);
    } else if (arg->kind == ARG_INTS) {
        copy.ints.items = arena_copy(arena, arg->ints.items, (size_t)arg->ints.count, sizeof(Size));
    } else if (arg->kind == ARG_LIST) {
        if (depth == MAX_LIST_DEPTH) {
            fail(PF_UNSUPPORTED, "an argument has lists nested more than %d deep", MAX_LIST_DEPTH);
        }
        copy.list.items = NEW_ARRAY(arena, Arg, arg->list.count);
        for (int i = 0; i < arg->list.count; i++) {
            copy.list.items[i] = copied(arena, &arg->list.items[i], depth + 1);
        }
    }
    return copy;
}

Arg arg_copy(Arena *arena, const Arg *arg) {
    return copied(arena, arg, 0);
}

/* What a plain int, or a string, stands for where the type is another. */
static Arg converted(ParamType type, Arg arg) {
    if (type == PARAM_INT && arg.kind == ARG_BOOL) {
        return arg_size(arg.size);
    }
    if (type == PARAM_FLOAT && is_int_between(&arg, INT64_MIN, INT64_MAX)) {
        return arg_float((double)arg.size.constant);
    }
    if (type == PARAM_BOOL && is_int_between(&arg, INT64_MIN, INT64_MAX)) {
        return arg_bool(arg.size.constant != 0);
    }
    if (type == PARAM_DTYPE && is_int_between(&arg, NO_DTYPE, LAST_DTYPE)) {
        return arg_dtype((DType)arg.size.constant);
    }
    if (type == PARAM_MEMORY_FORMAT && is_int_between(&arg, FORMAT_CONTIGUOUS, FORMAT_PRESERVE)) {
        arg.kind = ARG_MEMORY_FORMAT;
    } else if (type == PARAM_DEVICE && arg.kind == ARG_STRING) {
        arg.kind = ARG_DEVICE;
    }
    return arg;
}

static bool fits(const Param *param, const Arg *arg) {
    switch (param->type) {
    case PARAM_TENSOR: return arg_is_tensor(arg) || (!param->list && arg_is_number(arg));
    case PARAM_SCALAR:
    case PARAM_FLOAT: return arg_is_number(arg);
    case PARAM_INT: return arg->kind == ARG_INT;
    case PARAM_BOOL: return arg->kind == ARG_BOOL;
    case PARAM_STRING: return arg->kind == ARG_STRING && arg->string;
    case PARAM_DTYPE: return arg->kind == ARG_DTYPE;
    case PARAM_DEVICE: return arg->kind == ARG_DEVICE;
    case PARAM_LAYOUT: return arg->kind == ARG_LAYOUT;
    case PARAM_MEMORY_FORMAT: return arg->kind == ARG_MEMORY_FORMAT;
    case PARAM_GRAPH: return arg->kind == ARG_GRAPH;
    case PARAM_ANY: return true;
    }
    return false;
}

static Arg item_for_param(Arena *arena, const Param *param, const Arg *arg, bool optional) {
    const Arg item = converted(param->type, arg_copy(arena, arg));
    if (!(optional && item.kind == ARG_NONE) && !fits(param, &item)) {
        fail_kind(param);
    }
    return item;
}

/* A lone item counts as a list of one. */
static int item_count(const Arg *arg) {
    if (arg->kind == ARG_INTS) {
        return arg->ints.count;
    }
    return arg->kind == ARG_LIST ? arg->list.count : 1;
}

static Arg item_at(const Arg *arg, int index) {
    if (arg->kind == ARG_INTS) {
        return arg_size(arg->ints.items[index]);
    }
    return arg->kind == ARG_LIST ? arg->list.items[index] : *arg;
}

static Arg list_for_param(Arena *arena, const Param *param, const Arg *arg) {
    const int given = item_count(arg);
    const int count = given == 1 && param->list_length ? param->list_length : given;
    Size *sizes = param->type == PARAM_INT ? NEW_ARRAY(arena, Size, count) : NULL;
    Arg *items = param->type == PARAM_INT ? NULL : NEW_ARRAY(arena, Arg, count);
    for (int i = 0; i < count; i++) {
        const Arg item = item_at(arg, given == 1 ? 0 : i);
        if (items) {
            items[i] = item_for_param(arena, param, &item, param->optional_item);
        } else {
            sizes[i] =
                item.kind == ARG_INT ? item.size : item_for_param(arena, param, &item, false).size;
        }
    }
    return param->type == PARAM_INT ? arg_ints((Ints){sizes, count}) : arg_list(items, count);
}

Arg arg_for_param(Arena *arena, const Param *param, const Arg *arg) {
    if (!param->list) {
        return item_for_param(arena, param, arg, param->optional);
    }
    if (arg->kind == ARG_NONE && param->optional) {
        return arg_none();
    }
    return list_for_param(arena, param, arg);
}

static Arg rest_for_param(Arena *arena, const Param *param, const Arg *args, int count) {
    if (count == 1 && args->kind == ARG_LIST) { /* as a node holds them */
        return list_for_param(arena, param, args);
    }
    const Arg list = arg_list((Arg *)args, count);
    return list_for_param(arena, param, &list);
}

void node_bind(Node *node, const Arg *args, int count) {
    Arena *arena = node->graph->arena;
    const Schema *schema = program_schema(node->graph->program, node->op);
    if (count > schema->count && !(schema->count && schema->items[schema->count - 1].rest)) {
        fail(PF_BAD_INPUT, "%d arguments were given, and it takes %d", count, schema->count);
    }
    node->args = NEW_ARRAY(arena, Arg, schema->count);
    node->arg_count = schema->count;
    for (int i = 0; i < schema->count; i++) {
        const Param *param = &schema->items[i];
        if (param->rest) {
            node->args[i] =
                i < count ? rest_for_param(arena, param, &args[i], count - i) : arg_list(NULL, 0);
        } else if (i < count) {
            node->args[i] = arg_for_param(arena, param, &args[i]);
        } else if (param->fallback) {
            node->args[i] = *param->fallback;
        } else if (!param->optional) {
            fail(PF_BAD_INPUT, "argument '%s' is missing", param->name);
        }
        node->has_subgraphs |= node->args[i].kind == ARG_GRAPH;
    }
    const bool aliases = node->in_place || node->op->flags & (VIEW | MAYBE_VIEW);
    if (aliases && !(schema->count && arg_is_tensor(&node->args[0]))) {
        fail(PF_BAD_INPUT, "its first argument must be a tensor");
    }
}
