/* Scatters on a CPU. The indices are taken in order, and each moves a slice of columns in vectors.
 * Where there are too few independent rows for the cores, each core reads all the indices and takes
 * those that fall in its own part of the target. */
#include "codegen/cpu/ordered.h"

enum {
    MOST_COLUMNS = 1024,
    BATCH = 256, /* indices that a core sifts before it moves their slices */
    AHEAD = 8,   /* how many slices ahead to prefetch */
    MOST_PREFETCHED = 128,
    LEAST_SHARED_WORK = 1 << 16,
    LEAST_SHARED_BYTES = 8 << 20 /* of a target that takes single elements */
};

typedef struct CpuScatter {
    Kernel *k;
    const Stage *stage;
    const Symbol *column; /* NULL if there is no loop to take inside the indices */
    bool moves_slices;    /* all the columns share an index */
    Size stride;          /* if so, between them in the target */
    Size first, count;    /* this item's columns */
    Substitution point;
} CpuScatter;

static Substitution with_column(const CpuScatter *s, const Substitution *point, Size offset) {
    Substitution at = *point;
    if (s->column) {
        substitution_add(&at, s->column, size_add(s->first, offset));
    }
    return at;
}

/* Of the first column; negative if the index is out of range. */
static Ref element_at(const CpuScatter *s, const Substitution *point) {
    const Substitution at = with_column(s, point, size_of(0));
    return emit(s->k, substitute(s->stage->operands[0], &at), SCALAR);
}

static void move_slice(const CpuScatter *s, const Substitution *point, Size element) {
    int width = size_is(s->stride, 1) ? cpu_lanes(s->k->g, s->stage->value->dtype) : 1;
    while (width > size_guess(s->count)) {
        width /= 2;
    }
    for (VectorLoop v = {s->k, s->count, width}; vector_loop_next(&v);) {
        const Substitution at = with_column(s, point, v.position);
        scatter_into(s->k, s->stage, &at, size_add(element, size_mul(v.position, s->stride)),
                     v.lanes);
    }
}

static void scatter_in_order(CpuScatter *s) {
    Kernel *k = s->k;
    k_loops(k, &s->stage->inner, &s->point);
    if (!s->moves_slices) {
        const Substitution at = with_column(s, &s->point, k_loop(k, s->count, PF_UNROLL_NEVER));
        scatter_point(k, s->stage, &at);
        return;
    }
    Ref element = element_at(s, &s->point);
    k_if_true(k, k_binary(k, PF_OP_LE, k_integer(k, PF_INT64, 0), element));
    move_slice(s, &s->point, k_name(k, element, s->stage->target->plan.count));
}

static Substitution at_index(const CpuScatter *s, Size number) {
    Substitution at = s->point;
    loops_unflatten(&s->stage->inner, number, &at);
    return at;
}

static void prefetch_slice(const CpuScatter *s, Size number, Size element) {
    const int64_t guess = size_guess(s->count);
    const int64_t count = guess < MOST_PREFETCHED ? guess : MOST_PREFETCHED;
    k_prefetch(s->k, s->stage->target, element, size_is(s->stride, 1) ? count : 1, true);
    if (!s->column || term_count(s->stage->value, TERM_BIND)) {
        return;
    }
    const Substitution point = at_index(s, number);
    const Substitution at = with_column(s, &point, size_of(0));
    const Terms parts = term_parts(s->stage->value);
    EACH(part, parts) {
        if ((*part)->kind == TERM_LOAD && has_unit_stride((*part)->size, s->column)) {
            k_prefetch(s->k, (*part)->buffer, substitute_size((*part)->size, &at), count, true);
        }
    }
}

/* Sifting without a branch spares a misprediction for each index, and tells what to prefetch.
 * Slices that overlap start at the same element, so they fall to the same core. */
static void scatter_own_part(const CpuScatter *s, Size part, int64_t parts) {
    Kernel *k = s->k;
    const Size elements = s->stage->target->plan.count;
    const Size share = size_ceil_div(elements, size_of(parts));
    const Size indices = loops_total(&s->stage->inner);
    Buffer *numbers = k_array(k, PF_SPACE_PRIVATE, PF_INT64, BATCH);
    Buffer *places = k_array(k, PF_SPACE_PRIVATE, PF_INT64, BATCH);
    const Size first = k_loop_between(k, size_of(0), indices, size_of(BATCH), indices);
    Ref kept = k_variable(k, k_integer(k, PF_INT64, 0));

    const Size number =
        k_loop_between(k, first, size_min(size_plus(first, BATCH), indices), size_of(1), indices);
    const Substitution sifted = at_index(s, number);
    Ref element = element_at(s, &sifted);
    const Size slot = k_get_index(k, kept, size_of(BATCH));
    k_store(k, numbers, slot, k_index_as(k, number, PF_INT64));
    k_store(k, places, slot, element);
    Ref offset = k_binary(k, PF_OP_SUB, element, k_index_as(k, size_mul(part, share), PF_INT64));
    Ref is_own =
        k_binary(k, PF_OP_LT, k_cast(k, offset, PF_UINT64), k_index_as(k, share, PF_UINT64));
    k_set(k, kept, k_binary(k, PF_OP_ADD, k_get(k, kept), k_cast(k, is_own, PF_INT64)));
    k_end(k);

    const Size count = k_get_index(k, kept, size_of(BATCH + 1));
    const Size taken = k_loop_between(k, size_of(0), count, size_of(1), size_of(BATCH));
    const Size later = size_min(size_plus(taken, AHEAD), size_plus(count, -1));
    const Size later_number = k_name(k, k_load(k, numbers, later, 1), indices);
    prefetch_slice(s, later_number, k_name(k, k_load(k, places, later, 1), elements));
    const Substitution at = at_index(s, k_name(k, k_load(k, numbers, taken, 1), indices));
    move_slice(s, &at, k_name(k, k_load(k, places, taken, 1), elements));
}

/* Runs the innermost loop inside the loop over the indices, if it is the one that is contiguous in
 * memory. */
static void choose_column(CpuScatter *s) {
    const Stage *stage = s->stage;
    const Symbol *last = stage->loops.count ? stage->loops.items[stage->loops.count - 1] : NULL;
    s->moves_slices = !last || scatters_slices(stage, last, &s->stride);
    if (last && (s->moves_slices ? size_is(s->stride, 1) || contiguity(stage->value, last) > 0
                                 : contiguity(stage->operands[0], last) > 0)) {
        s->column = last;
    } else {
        s->moves_slices = true;
    }
}

static int64_t parts_of_target(const CpuScatter *s, int64_t items) {
    const Stage *stage = s->stage;
    const int64_t cores = s->k->g->device->compute_units;
    const int64_t work =
        size_guess(size_mul(loops_total(&stage->loops), loops_total(&stage->inner)));
    const bool pays = (s->column && size_guess(s->column->limit) >= MAX_LANES) ||
                      size_guess(stage->target->plan.count) >=
                          LEAST_SHARED_BYTES / dtype_bytes(stage->target->plan.dtype);
    return s->moves_slices && pays && stage->inner.count && work >= LEAST_SHARED_WORK
               ? ceil_div(cores, items)
               : 1;
}

void cpu_schedule_scatter(Codegen *g, Stage *stage) {
    CpuScatter s = {kernel_new(g, 1, true), stage, .count = size_of(1)};
    choose_column(&s);
    Loops items = stage->loops;
    items.count -= s.column != NULL;
    const Size columns = s.column ? s.column->limit : size_of(1);
    int64_t span = MOST_COLUMNS;
    while (!s.moves_slices && span > MAX_LANES &&
           size_guess(loops_total(&stage->loops)) < span * g->device->compute_units) {
        span /= 2;
    }
    const Size piece = loops_add(g, &items, size_ceil_div(columns, size_of(span)));
    const int64_t parts = parts_of_target(&s, size_guess(loops_total(&items)));
    const Size part = loops_add(g, &items, size_of(parts));
    const int64_t cost =
        size_guess(loops_total(&stage->inner)) * (size_guess(size_min(columns, size_of(span))) + 4);
    loops_unflatten(&items, k_items(s.k, loops_total(&items), cost), &s.point);
    s.first = size_times(substitute_size(piece, &s.point), span);
    s.count = size_min(size_of(span), size_sub(columns, s.first));
    if (parts > 1) {
        scatter_own_part(&s, substitute_size(part, &s.point), parts);
    } else {
        scatter_in_order(&s);
    }
    kernel_launch(s.k, "scatter", &stage, 1);
}
