/* A batch norm in evaluation scales and shifts each channel, which the weights of a convolution or
 * linear before it can do instead. This builds that arithmetic; `fold-constants` then does it. */
#include "ops/helpers.h"
#include "passes/query.h"
#include "passes/run.h"
#include "passes/side_table.h"

#include <string.h>

static bool is_evaluating_batch_norm(const Node *node) {
    return has_arg(node, "running_mean") && has_arg(node, "running_var") &&
           strstr(node->op->name, "batch_norm") && !strstr(node->op->name, "_functional.") &&
           !(has_param(node, "training") && get_bool(node, "training")) &&
           only_first_result_is_used(node);
}

/* The dimension of the node's weight that runs over its result's dimension 1, or else -1. */
static int channel_dim_of_weight(const Node *node) {
    if (node->op->id == OP_LINEAR) {
        return rank_of(get_self(node)) == 2 && rank_of(get_tensor(node, "weight")) == 2 ? 0 : -1;
    }
    if (!string_starts_with(node->op->name, "aten.conv") || !has_param(node, "groups") ||
        rank_of(get_self(node)) != rank_of(get_tensor(node, "weight"))) {
        return -1;
    }
    const bool transposed = has_param(node, "transposed") ? get_bool(node, "transposed")
                                                          : has_param(node, "output_padding");
    if (!transposed) {
        return 0;
    }
    return size_is(get_size(node, "groups"), 1) ? 1 : -1;
}

/* Half types are left alone: their folded weights would be rounded once more. */
static bool has_foldable_weights(SideTable *mutated, const Node *node, DType dtype) {
    for (int i = 1; i < node->arg_count; i++) {
        if (node->args[i].kind != ARG_VALUE) {
            continue;
        }
        const Value *value = node->args[i].value;
        if (!value->data || *(bool *)side_record(mutated, value->id) || value->dtype != dtype) {
            return false;
        }
    }
    return dtype == PF_FLOAT32 || dtype == PF_FLOAT64;
}

static void fold_into(PassRun *run, Node *layer, Node *norm) {
    Builder builder = builder_before(norm), *b = &builder;
    b->meta = meta_merge(b->arena, (const Meta *[]){layer->meta, norm->meta}, 2);
    Value *weight = get_tensor(layer, "weight"), *bias = get_optional_tensor(layer, "bias");
    Value *gain = get_optional_tensor(norm, "weight"), *offset = get_optional_tensor(norm, "bias");
    Value *mean = get_tensor(norm, "running_mean");
    Value *spread = CALL(b, OP_SQRT, add(b, get_tensor(norm, "running_var"), get_arg(norm, "eps")));
    Value *scale = divide(b, gain ? gain : full_like(b, spread, 1), spread);
    Value *shift = mul(b, bias ? sub(b, bias, mean) : CALL(b, OP_NEG, mean), scale);

    Arg *args = node_args_copy(run->arena, layer);
    *copied_arg(args, layer, "weight") =
        arg_value(mul(b, weight, along(b, scale, channel_dim_of_weight(layer), rank_of(weight))));
    *copied_arg(args, layer, "bias") = arg_value(offset ? add(b, shift, offset) : shift);
    node_replace_first(norm, build_node(b, layer->op, args, layer->arg_count)->results.items[0]);
    node_erase(layer);
}

void fold_batch_norm(PassRun *run, Graph *graph) {
    SideTable mutated = SIDE_TABLE(run->arena, bool);
    EACH(output, graph->outputs) {
        if (output->mutated) {
            *(bool *)side_record(&mutated, output->mutated->id) = true;
        }
    }
    EACH_NODE(node, graph) {
        if (!is_evaluating_batch_norm(node)) {
            continue;
        }
        const Value *x = get_self(node);
        if (x->node && !x->uses->next_use && channel_dim_of_weight(x->node) >= 0 &&
            has_foldable_weights(&mutated, x->node, x->dtype) &&
            has_foldable_weights(&mutated, node, x->dtype)) {
            fold_into(run, x->node, node);
            count_rewrite(run, "fold-batch-norm");
        }
    }
}
