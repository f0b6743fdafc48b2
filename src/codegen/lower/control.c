/* Branches and loops. Their subgraphs are lowered in line, between jumps that the host takes. */
#include "codegen/lower/lowering.h"

static int new_label(Lowering *l) {
    return l->g->label_count++;
}

static void add_label(Lowering *l, int label) {
    add_stage(l, &(Stage){.kind = STAGE_LABEL, .label = label});
}

static void jump_if(Lowering *l, Size condition, int label) {
    add_stage(l, &(Stage){.kind = STAGE_JUMP, .condition = condition, .label = label});
}

static void set_size(Lowering *l, const Symbol *symbol, Size value) {
    add_stage(l, &(Stage){.kind = STAGE_SET_SIZE, .symbol = symbol, .size = value});
}

static void jump_unless(Lowering *l, const Arg *predicate, int label) {
    if (predicate->kind != ARG_VALUE) {
        jump_if(l, size_eq(predicate->size, size_of(0)), label);
        return;
    }
    View truth = *view_of(l, predicate->value);
    truth.term = term_cast(term_cast(truth.term, truth.dtype), PF_BOOL);
    const char *name = string_printf(l->g->plan_arena, "condition%d", label);
    const Symbol *holds = symbol_new(l->g->sizes, name, (Range){0, 1});
    learn_size(l, holds, &truth);
    jump_if(l, size_not(size_of_atom(holds)), label);
}

static int item_count(const Arg *list) {
    return list->kind == ARG_INTS ? list->ints.count : list->list.count;
}

static const Value *input_at(const Graph *graph, int position) {
    return graph->inputs.items[position].value;
}

static const Value *output_at(const Graph *graph, int position) {
    return graph->outputs.items[position].arg->value;
}

/* Binds a subgraph's input to a view. The two may write the same sizes as different expressions. */
static void pass_view(Lowering *l, const Value *input, const View *view) {
    const Shape shape = device_shape(input);
    View passed = view_new(l->g, view->dtype, &shape);
    passed.term = view_at(view, &passed.index);
    set_view(l, input, &passed);
}

/* Gives the last inputs of the graph these operands. Sizes need no passing. */
static void pass_operands(Lowering *l, const Graph *graph, const Arg *operands) {
    int first = graph->inputs.count - item_count(operands);
    for (int i = 0; operands->kind == ARG_LIST && i < operands->list.count; i++) {
        if (operands->list.items[i].kind == ARG_VALUE) {
            start_node(l, NULL);
            pass_view(l, input_at(graph, first + i), view_of(l, operands->list.items[i].value));
        }
    }
}

/* What the subgraph finds out about sizes is forgotten afterwards: it may not have run. */
static void lower_subgraph(Lowering *l, const Node *caller, const Graph *graph) {
    int branch = l->branch;
    int known = l->known_sizes.count;
    l->branch = graph->branch;
    lower_nodes(l, graph);
    l->branch = branch;
    l->known_sizes.count = known;
    start_node(l, caller);
}

static View *new_results(Lowering *l, const Node *node) {
    View *results = NEW_ARRAY(l->g->arena, View, node->results.count);
    for (int i = 0; i < node->results.count; i++) {
        results[i] = dense_view(l, BUFFER_TEMPORARY, node->results.items[i]);
    }
    return results;
}

static void set_results(Lowering *l, const View *results) {
    for (int i = 0; i < l->node->results.count; i++) {
        set_result(l, i, &results[i]);
    }
}

/* Where the branches' results differ in size, each sets the symbol that stands for it. */
static void set_fresh_sizes(Lowering *l, const Shape *result, const Shape *given) {
    for (int d = 0; d < result->rank; d++) {
        EACH(symbol, l->node->fresh_sizes) {
            if (size_as_symbol(result->dims[d]) == *symbol) {
                set_size(l, *symbol, given->dims[d]);
            }
        }
    }
}

static void lower_branch(Lowering *l, const Node *node, const char *name, const View *results) {
    const Graph *graph = get_arg(node, name)->graph;
    pass_operands(l, graph, get_arg(node, "operands"));
    lower_subgraph(l, node, graph);
    for (int i = 0; i < node->results.count; i++) {
        const Value *given = output_at(graph, i);
        start_node(l, node);
        const Shape shape = device_shape(given);
        set_fresh_sizes(l, &results[i].shape, &shape);
        View place = view_of_buffer(l->g, results[i].term->buffer, &shape);
        copy_view(l, &place, view_of(l, given));
    }
}

static void lower_cond(Lowering *l, const Node *node) {
    const View *results = new_results(l, node);
    int otherwise = new_label(l);
    int end = new_label(l);
    jump_unless(l, get_arg(node, "predicate"), otherwise);
    lower_branch(l, node, "then", results);
    jump_if(l, size_of(1), end);
    add_label(l, otherwise);
    lower_branch(l, node, "otherwise", results);
    add_label(l, end);
    EACH(symbol, node->fresh_sizes) {
        PUSH(l->g->arena, l->known_sizes, *symbol);
    }
    check_requirements(l);
    set_results(l, results);
}

typedef struct Loop {
    const Node *node;
    const View *results; /* the first of them are what it carries */
    int carried;
    int start, end;
    int random_nodes; /* how many were lowered before it */
} Loop;

static Loop prepare_loop(Lowering *l, const Node *node) {
    Loop loop = {node, new_results(l, node), .random_nodes = l->random_nodes};
    loop.start = new_label(l);
    loop.end = new_label(l);
    loop.carried = has_param(node, "carried") ? item_count(get_arg(node, "carried")) : 0;
    for (int i = 0; i < loop.carried; i++) {
        start_node(l, node);
        loop.results[i].term->buffer->pinned = true;
        copy_view(l, &loop.results[i], view_of(l, get_arg(node, "carried")->list.items[i].value));
    }
    return loop;
}

static void lower_round(Lowering *l, const Loop *loop, const Graph *graph) {
    for (int i = 0; i < loop->carried; i++) {
        start_node(l, NULL);
        pass_view(l, input_at(graph, i), &loop->results[i]);
    }
    pass_operands(l, graph, get_arg(loop->node, "extra"));
    lower_subgraph(l, loop->node, graph);
}

static void carry_over(Lowering *l, const Loop *loop, const Graph *body) {
    Overwrites next = {0};
    for (int i = 0; i < loop->carried; i++) {
        PUSH(l->g->arena, next, (Overwrite){loop->results[i], output_at(body, i)});
    }
    overwrite_all(l, next);
    if (l->random_nodes > loop->random_nodes) {
        advance_generator(l);
    }
}

static void close_loop(Lowering *l, const Loop *loop) {
    jump_if(l, size_of(1), loop->start);
    add_label(l, loop->end);
    set_results(l, loop->results);
}

static void lower_while_loop(Lowering *l, const Node *node) {
    const Graph *condition = get_arg(node, "condition")->graph;
    const Graph *body = get_arg(node, "body")->graph;
    Loop loop = prepare_loop(l, node);
    add_label(l, loop.start);
    lower_round(l, &loop, condition);
    jump_unless(l, condition->outputs.items[0].arg, loop.end);
    lower_round(l, &loop, body);
    carry_over(l, &loop, body);
    close_loop(l, &loop);
}

/* Kernels read the number of the round from memory, so that their launches never change. */
typedef struct Iteration {
    const Term *counter;
    const Symbol *number; /* for terms that bind it to the counter */
} Iteration;

static const Term *in_round(const Iteration *round, const View *sequence, const View *slice) {
    Shape index = {1, {size_of_atom(round->number)}};
    for (int d = 0; d < slice->index.rank; d++) {
        shape_push(&index, slice->index.dims[d]);
    }
    return view_at(sequence, &index);
}

static void pass_slice(Lowering *l, const Iteration *round, const Value *input,
                       const Value *sequence) {
    const Shape shape = device_shape(input);
    View slice = view_new(l->g, device_dtype(l, input), &shape);
    const Term *element = in_round(round, view_of(l, sequence), &slice);
    slice = computed(l, &slice, term_bind(round->number, round->counter, element));
    set_view(l, input, &slice);
}

static void stack_slice(Lowering *l, const Iteration *round, const View *stack, const View *slice) {
    const Term *place = in_round(round, stack, slice);
    const Term *address = term_size(l->g->terms, place->size);
    add_stage(l, &(Stage){.kind = STAGE_SCATTER,
                          .loops = view_loops(slice, ALL_DIMS),
                          .combiner = COMBINE_REPLACE,
                          .operands = {term_bind(round->number, round->counter, address)},
                          .value = slice->term,
                          .target = place->buffer});
}

static void lower_scan_body(Lowering *l, const Loop *loop, const Iteration *round) {
    const Node *node = loop->node;
    const Graph *body = get_arg(node, "body")->graph;
    const Arg *sequences = get_arg(node, "sequences");
    for (int i = 0; i < sequences->list.count; i++) {
        start_node(l, node);
        pass_slice(l, round, input_at(body, loop->carried + i), sequences->list.items[i].value);
    }
    lower_round(l, loop, body);
    for (int i = loop->carried; i < node->results.count; i++) {
        start_node(l, node);
        if (!size_is(shape_count(&loop->results[i].shape), 0)) {
            stack_slice(l, round, &loop->results[i], view_of(l, output_at(body, i)));
        }
    }
    carry_over(l, loop, body);
}

/* Also map, which carries nothing. */
static void lower_scan(Lowering *l, const Node *node) {
    Codegen *g = l->g;
    Size length = get_arg(node, "sequences")->list.items[0].value->shape.dims[0];
    Loop loop = prepare_loop(l, node);
    if (size_is(length, 0)) {
        set_results(l, loop.results);
        return;
    }
    Iteration round = {pinned_element(l, PF_INT64, term_integer(g->terms, PF_INT64, 0)),
                       symbol_below(g->sizes, "at", length)};
    const char *name = string_printf(g->plan_arena, "round%d", loop.start);
    const Symbol *rounds_done = symbol_new(g->sizes, name, (Range){0, INT64_MAX});
    set_size(l, rounds_done, size_of(0));
    add_label(l, loop.start);
    jump_if(l, size_le(length, size_of_atom(rounds_done)), loop.end);
    lower_scan_body(l, &loop, &round);
    add_to_element(l, round.counter, 1);
    set_size(l, rounds_done, size_plus(size_of_atom(rounds_done), 1));
    close_loop(l, &loop);
}

bool lower_control(Lowering *l, const Node *node) {
    switch (node->op->id) {
    case OP_COND: lower_cond(l, node); return true;
    case OP_WHILE_LOOP: lower_while_loop(l, node); return true;
    case OP_SCAN:
    case OP_MAP: lower_scan(l, node); return true;
    default: return false;
    }
}
