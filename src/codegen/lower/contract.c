#include "codegen/lower/contract.h"

View contracted(Lowering *l, const View *view, const Loops *loops, const Loops *inner,
                const Term *a, const Term *b) {
    if (!inner->count || size_is(loops_total(inner), 0)) {
        return reduced(l, view, COMBINE_SUM, inner, term_combine(COMBINE_PRODUCT, a, b));
    }
    View result = *view;
    give_storage(l, &result, loops);
    add_store(l,
              (Stage){.kind = STAGE_CONTRACT,
                      .loops = *loops,
                      .inner = *inner,
                      .operands = {a, b},
                      .value = term_result(a->pool, a->dtype)},
              result.term);
    return result;
}

View view_over(DType dtype, const Loops *loops) {
    View view = {.dtype = dtype};
    EACH(loop, *loops) {
        shape_push(&view.shape, (*loop)->limit);
        shape_push(&view.index, size_of_atom(*loop));
    }
    return view;
}

static void lower_batched_product(Lowering *l) {
    View a = in_memory(l, view_of_arg(l, "self"));
    View b = in_memory(l, view_of_arg(l, "mat2"));
    View result = result_view(l, 0);
    const Size *at = result.index.dims;
    Loops inner = {0};
    Size k = loops_add(l->g, &inner, a.shape.dims[2]);
    Loops loops = view_loops(&result, ALL_DIMS);
    result = contracted(l, &result, &loops, &inner, view_at(&a, &(Shape){3, {at[0], at[1], k}}),
                        view_at(&b, &(Shape){3, {at[0], k, at[2]}}));
    set_result(l, 0, &result);
}

bool lower_contraction(Lowering *l, const Node *node) {
    switch (node->op->id) {
    case OP_BMM: lower_batched_product(l); break;
    case OP_CONVOLUTION: lower_convolution(l, node); break;
    case OP_CONVOLUTION_BACKWARD: lower_convolution_gradients(l, node); break;
    case OP_ATTENTION:
    case OP_FLASH_ATTENTION: lower_attention(l, node); break;
    case OP_FLASH_ATTENTION_BACKWARD: lower_attention_gradients(l, node); break;
    default: return false;
    }
    return true;
}
