/* What the families of lowering rules have in common. */
#include "codegen/lower/lowering.h"

enum { MAX_VIEW_ORIGINS = 8, MAX_CHEAP_TERMS = 16 };

const View *view_of(Lowering *l, const Value *value) {
    Lowered *lowered = l->values[value->id];
    ENSURE(lowered);
    for (int i = 0; i < lowered->origins.count && i < MAX_VIEW_ORIGINS; i++) {
        PUSH(l->g->arena, l->origins, lowered->origins.items[i]);
    }
    return &lowered->view;
}

const View *view_of_arg(Lowering *l, const char *name) {
    return view_of(l, get_tensor(l->node, name));
}

DType device_dtype(const Lowering *l, const Value *value) {
    bool narrowed = value->kind == VALUE_FLOAT && !(l->g->device->features & PF_HAS_FLOAT64);
    return narrowed ? PF_FLOAT32 : dtype_real(value->dtype);
}

Shape device_shape(const Value *value) {
    Shape shape = value->shape;
    if (dtype_is_complex(value->dtype)) {
        shape_push(&shape, size_of(2));
    }
    return shape;
}

View result_view(Lowering *l, int position) {
    const Value *value = l->node->results.items[position];
    const Shape shape = device_shape(value);
    return view_new(l->g, device_dtype(l, value), &shape);
}

void set_view(Lowering *l, const Value *value, const View *view) {
    ENSURE(view->term->dtype == dtype_compute(device_dtype(l, value)) &&
           view->shape.rank == device_shape(value).rank);
    Lowered *lowered = NEW(l->g->arena, Lowered);
    lowered->view = *view;
    /* A constant may be shared by a great many nodes, and is no work of any kernel. */
    lowered->origins =
        l->made_stage || view->term->kind == TERM_CONSTANT ? (PlacedNodes){0} : l->origins;
    l->values[value->id] = lowered;
}

void set_result(Lowering *l, int position, const View *view) {
    set_view(l, l->node->results.items[position], view);
}

const Term *host_float(Lowering *l, const Value *value, DType dtype) {
    const bool wide =
        dtype != PF_FLOAT32 && !dtype_is_narrow(dtype) && device_dtype(l, value) == PF_FLOAT64;
    const Number number = {true, value->size};
    if (dtype_is_integer(dtype)) {
        return term_cast(term_size(l->g->terms, number_unary(NUMBER_TRUNCATE, number).size), dtype);
    }
    const Term *bits =
        term_size(l->g->terms, number_call(wide ? ATOM_BITS64 : ATOM_BITS32, number, number).size);
    return term_cast(wide ? term_bitcast(bits, PF_FLOAT64)
                          : term_bitcast(term_cast(bits, PF_INT32), PF_FLOAT32),
                     dtype);
}

const Term *operand_at(Lowering *l, const Arg *operand, const Shape *index, DType dtype) {
    TermPool *terms = l->g->terms;
    if (operand->kind == ARG_FLOAT) {
        return term_real(terms, dtype, operand->real);
    }
    if (operand->kind != ARG_VALUE) {
        ENSURE(operand->kind == ARG_INT || operand->kind == ARG_BOOL);
        return term_cast(term_size(terms, operand->size), dtype);
    }
    if (operand->value->on_host) {
        return host_float(l, operand->value, dtype);
    }
    const View *view = view_of(l, operand->value);
    const Term *term = view_broadcast(view, index);
    return view->dtype == dtype ? term : term_cast(term, dtype);
}

void add_stage(Lowering *l, const Stage *stage) {
    if (size_is(loops_total(&stage->loops), 0)) {
        return;
    }
    Stage *copy = stage_copy(l->g, stage);
    stage_add_origins(l->g, copy, l->origins);
    PUSH(l->g->arena, l->g->stages, copy);
    l->made_stage = true;
}

void give_storage(Lowering *l, View *view, const Loops *loops) {
    Buffer *buffer = buffer_new(l->g, BUFFER_TEMPORARY, view->dtype, loops_total(loops));
    view->term = term_load(l->g->terms, buffer, loops_flatten(loops));
}

void add_store(Lowering *l, Stage stage, const Term *place) {
    ENSURE(place->kind == TERM_LOAD);
    stage.target = place->buffer;
    stage.address = place->size;
    add_stage(l, &stage);
}

View dense_view(Lowering *l, BufferRole role, const Value *like) {
    const Shape shape = device_shape(like);
    Buffer *buffer = buffer_new(l->g, role, device_dtype(l, like), shape_count(&shape));
    return view_of_buffer(l->g, buffer, &shape);
}

void copy_view(Lowering *l, const View *to, const View *from) {
    add_store(l,
              (Stage){.kind = STAGE_MAP,
                      .loops = view_loops(to, ALL_DIMS),
                      .value = view_at(from, &to->index)},
              to->term);
}

void overwrite_all(Lowering *l, Overwrites overwrites) {
    Lowered *copies = NEW_ARRAY(l->g->arena, Lowered, overwrites.count);
    for (int i = 0; i < overwrites.count; i++) {
        const Overwrite *overwrite = &overwrites.items[i];
        start_node(l, l->node);
        View copy = view_new(l->g, overwrite->target.dtype, &overwrite->target.shape);
        Loops all = view_loops(&copy, ALL_DIMS);
        give_storage(l, &copy, &all);
        copy.term->buffer->pinned = true;
        copy_view(l, &copy, view_of(l, overwrite->source));
        copies[i] = (Lowered){copy, l->origins};
    }
    for (int i = 0; i < overwrites.count; i++) {
        l->origins = copies[i].origins;
        copy_view(l, &overwrites.items[i].target, &copies[i].view);
    }
    start_node(l, l->node);
}

/* The layout follows what is read, so that channels-last stays so. */
static View stored(Lowering *l, const View *view, const Term *term, Loops loops) {
    View result = *view;
    loops_sort_like(&loops, term);
    give_storage(l, &result, &loops);
    add_store(l, (Stage){.kind = STAGE_MAP, .loops = loops, .value = term}, result.term);
    return result;
}

/* Like `stored`, but broadcast dimensions take no memory. */
static View stored_once(Lowering *l, const View *view, const Term *term) {
    Loops all = view_loops(view, ALL_DIMS);
    const View result = stored(l, view, term, loops_used_by(&all, term));
    result.term->buffer->definition = term;
    return result;
}

/* A few plain operations on positions and on tensors that it broadcasts, such as a mask. */
static bool is_cheap(const View *view, const Term *term) {
    Loops all = view_loops(view, ALL_DIMS);
    int loops = loops_used_by(&all, term).count;
    Terms parts = term_parts(term);
    bool cheap = parts.count <= MAX_CHEAP_TERMS;
    EACH(part, parts) {
        const Term *t = *part;
        bool costly = op_has(t->op, KOP_COSTLY);
        bool full_load = t->kind == TERM_LOAD && loops_used_by(&all, t).count == loops;
        cheap &= !costly && !full_load && t->kind != TERM_CHECK && t->kind != TERM_BIND &&
                 t->kind != TERM_GUARD;
    }
    return cheap;
}

View computed(Lowering *l, const View *view, const Term *term) {
    View result = *view;
    bool whole_load = term->kind == TERM_LOAD &&
                      (term->buffer->plan.dtype == view->dtype || !dtype_is_narrow(view->dtype));
    if (!whole_load && !is_cheap(view, term)) {
        return stored_once(l, view, term);
    }
    result.term = term_cast(term, view->dtype);
    return result;
}

View in_memory(Lowering *l, const View *view) {
    return view->term->kind == TERM_LOAD ? *view : stored_once(l, view, view->term);
}

View writable_copy(Lowering *l, const View *view) {
    return stored(l, view, view->term, view_loops(view, ALL_DIMS));
}

View reduced(Lowering *l, const View *view, Combiner combiner, const Loops *inner,
             const Term *term) {
    View result = *view;
    if (!inner->count || size_is(loops_total(inner), 0)) {
        return computed(l, view,
                        inner->count ? term_identity(term->pool, combiner, term->dtype) : term);
    }
    Loops all = view_loops(view, ALL_DIMS);
    Loops loops = loops_used_by(&all, term);
    loops_sort_like(&loops, term);
    give_storage(l, &result, &loops);
    add_store(l,
              (Stage){.kind = STAGE_REDUCE,
                      .loops = loops,
                      .inner = *inner,
                      .combiner = combiner,
                      .operands = {term},
                      .value = term_result(term->pool, term->dtype)},
              result.term);
    return result;
}

View scanned(Lowering *l, const View *view, Combiner combiner, int dim, const Term *term) {
    View result = *view;
    Loops all = view_loops(view, ALL_DIMS);
    give_storage(l, &result, &all);
    add_store(l,
              (Stage){.kind = STAGE_SCAN,
                      .loops = view_loops(view, ~(1U << dim)),
                      .inner = view_loops(view, 1U << dim),
                      .combiner = combiner,
                      .operands = {term},
                      .value = term_cast(term_result(term->pool, term->dtype),
                                         dtype_compute(view->dtype))},
              result.term);
    return result;
}

const char *node_description(Arena *arena, const Node *node) {
    const Meta *meta = node->meta;
    return string_printf(arena, "node %s (%s)", meta->name ? meta->name : node->name,
                         meta_describe(arena, meta, node->op->name));
}

int add_fault(Lowering *l, const char *what) {
    Codegen *g = l->g;
    PUSH(g->plan_arena, g->plan->faults,
         string_printf(g->plan_arena, "%s in %s", what, node_description(g->arena, l->node)));
    return g->plan->faults.count - 1;
}
