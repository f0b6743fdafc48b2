/* A routine is one stage, whose loops go through the leading dimensions. */
#include "codegen/lower/lowering.h"

/* Its element at the result's leading indices, and at a new row and column among `inner`. */
static const Term *matrix_operand(Lowering *l, const char *name, const View *result, Loops *inner) {
    const View view = in_memory(l, view_of_arg(l, name));
    Shape index = result->index;
    for (int back = 2; back > 0; back--) {
        const Symbol *loop =
            symbol_below(l->g->sizes, "i", view.shape.dims[view.shape.rank - back]);
        loops_push(inner, loop);
        index.dims[index.rank - back] = size_of_atom(loop);
    }
    return view_broadcast(&view, &index);
}

bool lower_routine(Lowering *l, const Node *node) {
    if (node->op->id != OP_ROUTINE) {
        return false;
    }
    View result = result_view(l, 0);
    const int rank = result.shape.rank;
    Stage stage = {STAGE_ROUTINE, view_loops(&result, (1U << (rank - 2)) - 1),
                   .value = term_result(l->g->terms, result.dtype),
                   .routine = {(RoutineKind)get_int(node, "kind"), result.shape.dims[rank - 2],
                               result.shape.dims[rank - 1], 1 + get_bool(node, "complex")}};
    stage.operands[0] = matrix_operand(l, "self", &result, &stage.inner);
    if (has_arg(node, "other")) {
        stage.operands[1] = matrix_operand(l, "other", &result, &stage.inner);
    }
    const Loops all = view_loops(&result, ALL_DIMS);
    give_storage(l, &result, &all);
    Shape corner = result.index;
    corner.dims[rank - 2] = corner.dims[rank - 1] = size_of(0);
    add_store(l, stage, view_at(&result, &corner));
    set_result(l, 0, &result);
    return true;
}
