/* Lowers a whole program: its inputs, each node in turn, and its outputs. */
#include "codegen/lower/lower.h"
#include "codegen/lower/lowering.h"

static bool is_mutated(const Graph *graph, const Value *input) {
    EACH(output, graph->outputs) {
        if (output->kind == OUTPUT_MUTATION && output->mutated == input) {
            return true;
        }
    }
    return false;
}

static Port literal_port(const char *name, const Arg *literal) {
    switch (literal->kind) {
    case ARG_NONE: return (Port){.kind = PORT_NONE, .name = name};
    case ARG_INT: return (Port){.kind = PORT_INT, .name = name, .size = literal->size};
    case ARG_BOOL: return (Port){.kind = PORT_BOOL, .name = name, .size = literal->size};
    case ARG_FLOAT: return (Port){.kind = PORT_FLOAT, .name = name, .real = literal->real};
    case ARG_STRING: return (Port){.kind = PORT_STRING, .name = name, .string = literal->string};
    default: fail(PF_UNSUPPORTED, "%s is not a tensor, a number, a string or None", name);
    }
}

static Port tensor_port(Lowering *l, const char *name, const Value *value, const View *view) {
    const bool is_complex = dtype_is_complex(value->dtype);
    return (Port){.kind = PORT_TENSOR,
                  .name = name,
                  .dtype = is_complex ? value->dtype : view->dtype,
                  .shape = value->shape,
                  .buffer = buffer_in_plan(l->g, view->term->buffer)};
}

static Tensor device_data(const Value *weight) {
    return dtype_is_complex(weight->dtype) ? tensor_as_real(weight->data) : *weight->data;
}

static View state_view(Lowering *l, const Input *input) {
    View view = dense_view(l, BUFFER_STATE, input->value);
    PlanBuffer *buffer = &view.term->buffer->plan;
    WeightPart part = {.source = device_data(input->value)};
    Shape strides = shape_strides(&view.shape);
    for (int d = 0; d < strides.rank; d++) {
        part.strides[d] = strides.dims[d].constant;
    }
    buffer->name = input->target;
    PUSH(l->g->plan_arena, buffer->parts, part);
    return view;
}

static void lower_input(Lowering *l, const Input *input) {
    Codegen *g = l->g;
    const Value *value = input->value;
    if (!value || value->kind == VALUE_INT || value->kind == VALUE_BOOL) {
        Arg literal = !value                     ? input->literal
                      : value->kind == VALUE_INT ? arg_size(value->size)
                                                 : arg_condition(value->size);
        PUSH(g->plan_arena, g->plan->inputs, literal_port(input->name, &literal));
    } else if (input->kind == INPUT_USER) {
        View view = dense_view(l, BUFFER_INPUT, value);
        set_view(l, value, &view);
        PUSH(g->plan_arena, g->plan->inputs, tensor_port(l, input->name, value, &view));
    } else if (is_mutated(l->program->graph, value)) {
        View view = state_view(l, input);
        set_view(l, value, &view);
    } else if (value->uses) {
        const Tensor data = device_data(value);
        View view = view_of_weight(g, &data);
        set_view(l, value, &view);
    }
}

static bool all_results_are_empty(const Node *node) {
    bool empty = node->results.count > 0 && !node->fresh_sizes.count && !node->has_subgraphs;
    EACH(result, node->results) {
        empty &= (*result)->kind == VALUE_TENSOR && size_is(shape_count(&(*result)->shape), 0);
    }
    return empty;
}

void start_node(Lowering *l, const Node *node) {
    l->node = node;
    l->made_stage = false;
    l->origins = (PlacedNodes){0};
    if (node) {
        PUSH(l->g->arena, l->origins, (PlacedNode){node, l->nodes_lowered++});
    }
}

static void lower_computation(Lowering *l, const Node *node) {
    if (all_results_are_empty(node)) {
        for (int i = 0; i < node->results.count; i++) {
            View view = result_view(l, i);
            view.term = term_integer(l->g->terms, view.dtype, 0);
            set_result(l, i, &view);
        }
    } else if (!lower_custom(l, node) && !lower_pointwise(l, node) && !lower_rearranging(l, node) &&
               !lower_reduction(l, node) && !lower_indexing(l, node) &&
               !lower_contraction(l, node) && !lower_control(l, node) && !lower_random(l, node) &&
               !lower_scalar(l, node) && !lower_routine(l, node)) {
        fail(PF_UNSUPPORTED, "Portfire cannot yet compile %s", node->op->name);
    }
}

static void lower_node(Lowering *l, const Node *node) {
    Context context;
    context_enter(&context, "node", node->meta->name ? node->meta->name : node->name);
    start_node(l, node);
    await_operands(l, node);
    if (!lower_collective(l, node)) {
        lower_computation(l, node);
    }
    context_leave(&context);
}

void lower_nodes(Lowering *l, const Graph *graph) {
    check_requirements(l);
    EACH_NODE(node, graph) {
        lower_node(l, node);
    }
    await_all(l);
}

static Port output_port(Lowering *l, const char *name, const Arg *arg) {
    if (arg->kind != ARG_VALUE) {
        return literal_port(name, arg);
    }
    start_node(l, NULL);
    View view = dense_view(l, BUFFER_OUTPUT, arg->value);
    copy_view(l, &view, view_of(l, arg->value));
    return tensor_port(l, name, arg->value, &view);
}

static void update_state(Lowering *l, const Graph *graph) {
    Overwrites updates = {0};
    EACH(output, graph->outputs) {
        if (output->kind == OUTPUT_MUTATION && output->mutated->data) {
            PUSH(l->g->arena, updates,
                 (Overwrite){*view_of(l, output->mutated), output->arg->value});
        }
    }
    start_node(l, NULL);
    overwrite_all(l, updates);
    if (l->generator) {
        advance_generator(l);
    }
}

static void lower_outputs(Lowering *l, const Graph *graph) {
    Codegen *g = l->g;
    EACH(output, graph->outputs) {
        if (output->kind == OUTPUT_USER) {
            const char *name = string_printf(g->plan_arena, "output_%d", g->plan->outputs.count);
            PUSH(g->plan_arena, g->plan->outputs, output_port(l, name, output->arg));
        } else if (!output->mutated->data) {
            PUSH(g->plan_arena, g->plan->mutated_inputs,
                 output_port(l, output->mutated->name, output->arg));
        }
    }
    update_state(l, graph);
}

void lower_program(Codegen *g, const Program *program) {
    Lowering l = {.g = g,
                  .program = program,
                  .values = NEW_ARRAY(g->arena, Lowered *, program->value_count),
                  .checked = NEW_ARRAY(g->arena, bool, program->requirements.count)};
    EACH(symbol, program->symbols) {
        PUSH(g->plan_arena, g->plan->symbols, *symbol);
        PUSH(g->arena, l.known_sizes, *symbol);
    }
    EACH(input, program->graph->inputs) {
        lower_input(&l, input);
    }
    lower_nodes(&l, program->graph);
    lower_outputs(&l, program->graph);
}
