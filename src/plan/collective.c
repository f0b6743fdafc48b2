#include "plan/collective.h"

const char *collective_kind_name(CollectiveKind kind) {
    static const char *const names[COLLECTIVE_KINDS] = {"all_reduce", "all_gather_into_tensor",
                                                        "reduce_scatter_tensor",
                                                        "all_to_all_single", "broadcast"};
    return names[kind];
}

const char *reduction_name(ReduceOp reduction) {
    static const char *const names[REDUCE_OPS] = {"none",    "sum",  "avg", "min", "max",
                                                  "product", "band", "bor", "bxor"};
    return names[reduction];
}

bool reduction_takes(ReduceOp reduction, DType dtype) {
    if (dtype_is_float8(dtype)) {
        return reduction == REDUCE_NONE;
    }
    return dtype_is_float(dtype) ? reduction < REDUCE_BAND : reduction != REDUCE_AVG;
}

const char *collective_title(Arena *arena, const Collective *collective) {
    const char *detail = "";
    if (collective->kind == COLLECTIVE_BROADCAST) {
        detail = string_printf(arena, " (from member %d)", collective->root);
    } else if (collective->reduction != REDUCE_NONE) {
        detail = string_printf(arena, " (%s)", reduction_name(collective->reduction));
    }
    return string_printf(arena, "%s%s in group '%s'", collective_kind_name(collective->kind),
                         detail, collective->group);
}
