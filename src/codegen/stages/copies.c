/* Joins the two buffers of a copy, as a register allocator coalesces a move. That is correct unless
 * one of them is written while the other's contents are still needed. */
#include "codegen/stages/fuse.h"

#include <string.h>

/* Positions of stages, in descending order. */
typedef VEC(int) Positions;

/* From one position to another, both included. */
typedef struct StageSpan {
    int first, last;
} StageSpan;

/* To keep the time linear, a decision looks only at the stages that use the two buffers or steer
 * control, and only within the life of the temporary that would go. */
typedef struct Copies {
    Codegen *g;
    Terms *loads;       /* by stage */
    StageSpan *region;  /* by stage: the outermost branch or loop around it, or itself alone */
    bool *needed;       /* by stage, for `events`: whether one buffer's contents are, before it */
    int *labels;        /* the stage that each one is */
    Positions *users;   /* by buffer id */
    Positions controls; /* the jumps and labels */
    Positions events;   /* the stages that the present decision looks at */
    bool needed_at_end; /* after the last of those */
} Copies;

/* How many of the positions are greater than this one. */
static int count_after(const Positions *positions, int position) {
    int low = 0;
    for (int high = positions->count; low < high;) {
        const int middle = (low + high) / 2;
        if (positions->items[middle] > position) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static void add_position(Arena *arena, Positions *positions, int position) {
    const int at = count_after(positions, position);
    if (at == positions->count || positions->items[at] != position) {
        PUSH(arena, *positions, position);
        int *place = positions->items + at;
        memmove(place + 1, place, (size_t)(positions->count - 1 - at) * sizeof *place);
        *place = position;
    }
}

/* Gathers the events of the temporary's life, which no jump enters or leaves. Returns its end. */
static int find_events(Copies *c, const Buffer *temporary, const Buffer *other) {
    const Positions *own = &c->users[temporary->id];
    const int first = c->region[own->items[own->count - 1]].first;
    const int last = c->region[own->items[0]].last;
    const Positions *sources[] = {&c->controls, &c->users[other->id], own};
    c->events.count = 0;
    for (int s = 0; s < COUNT_OF(sources); s++) {
        const Positions *source = sources[s];
        for (int i = count_after(source, last); i < source->count && source->items[i] >= first;
             i++) {
            add_position(c->g->arena, &c->events, source->items[i]);
        }
    }
    return last;
}

static Terms loads_of(Codegen *g, const Stage *stage) {
    Terms loads = {0};
    Terms terms = stage_terms(g, stage);
    EACH(term, terms) {
        if ((*term)->kind == TERM_LOAD) {
            PUSH(g->arena, loads, *term);
        }
    }
    return loads;
}

static bool reads(const Copies *c, int position, const Buffer *buffer) {
    EACH(load, c->loads[position]) {
        if ((*load)->buffer == buffer) {
            return true;
        }
    }
    return false;
}

static bool fills_target(const Stage *stage) {
    return stage->kind <= STAGE_ATTENTION_GRADIENT &&
           size_same(loops_total(&stage->loops), stage->target->plan.count);
}

/* The buffer whose elements the stage stores, unchanged and at the same places; or NULL. */
static Buffer *copied_buffer(const Stage *stage) {
    const Term *value = stage->value;
    bool copies = stage->kind == STAGE_MAP && value->kind == TERM_LOAD &&
                  size_same(value->size, stage->address) &&
                  value->buffer->plan.dtype == stage->target->plan.dtype;
    return copies ? value->buffer : NULL;
}

static bool is_needed_after(const Copies *c, int event) {
    const Stage *stage = c->g->stages.items[c->events.items[event]];
    const bool by_next = event ? c->needed[c->events.items[event - 1]] : c->needed_at_end;
    if (stage->kind != STAGE_JUMP) {
        return by_next;
    }
    return c->needed[c->labels[stage->label]] || (!size_is(stage->condition, 1) && by_next);
}

/* The first stage that writes the buffer, before which its contents do not matter; or -1. A scatter
 * does not count: one that comes first stacks a loop's results, and so needs the earlier
 * rounds'. */
static int first_writer(const Copies *c, const Buffer *buffer) {
    const Positions *users = &c->users[buffer->id];
    for (int i = users->count - 1; buffer->plan.role != BUFFER_STATE && i >= 0; i--) {
        const Stage *stage = c->g->stages.items[users->items[i]];
        if (stage->target == buffer) {
            return stage->kind == STAGE_SCATTER ? -1 : users->items[i];
        }
    }
    return -1;
}

/* A write in a later branch or loop may not happen, so it does not count. */
static bool is_needed_beyond(const Copies *c, const Buffer *buffer, int end) {
    const Positions *users = &c->users[buffer->id];
    for (int i = count_after(users, end) - 1; i >= 0; i--) {
        const int position = users->items[i];
        const Stage *stage = c->g->stages.items[position];
        if (reads(c, position, buffer)) {
            return true;
        }
        if (stage->target == buffer && c->region[position].last == position) {
            return !fills_target(stage);
        }
    }
    return buffer->plan.role != BUFFER_TEMPORARY;
}

static void find_need(Copies *c, const Buffer *buffer, int end) {
    const int birth = first_writer(c, buffer);
    c->needed_at_end = is_needed_beyond(c, buffer, end);
    EACH(position, c->events) {
        c->needed[*position] = false;
    }
    for (bool changed = true; changed;) {
        changed = false;
        for (int event = 0; event < c->events.count; event++) {
            const int i = c->events.items[event];
            const Stage *stage = c->g->stages.items[i];
            bool replaced = i == birth || (stage->target == buffer && fills_target(stage));
            bool needed = reads(c, i, buffer) || (!replaced && is_needed_after(c, event));
            changed |= needed != c->needed[i] && stage->kind == STAGE_LABEL;
            c->needed[i] = needed;
        }
    }
}

static bool ranges_are_apart(Size a, Size b) {
    const Range first = size_range(a), second = size_range(b);
    return first.max < second.min || second.max < first.min;
}

static bool are_apart_by(Size a, Size b, Size divisor) {
    return size_range(divisor).max > 1 &&
           (ranges_are_apart(size_div(a, divisor), size_div(b, divisor)) ||
            ranges_are_apart(size_mod(a, divisor), size_mod(b, divisor)));
}

/* Whether no point of the stage loads from `load` what any point stores at `store`, as when one
 * row or column of a table is made from another. */
static bool never_meet(const Stage *stage, Size load, Size store) {
    bool apart =
        ranges_are_apart(load, store) || are_apart_by(load, store, loops_total(&stage->loops));
    EACH(loop, stage->loops) {
        Size stride;
        apart = apart || (size_stride(store, *loop, &stride) && !size_varies(stride) &&
                          are_apart_by(load, store, stride));
    }
    return apart;
}

/* Whether the stage could write to `buffer` in place of its target, given what it reads there. */
static bool works_in_place(const Copies *c, int position, const Buffer *buffer, Size offset) {
    const Stage *stage = c->g->stages.items[position];
    const Size store = size_add(stage->address, offset);
    EACH(load, c->loads[position]) {
        if ((*load)->buffer == buffer &&
            !(stage->kind == STAGE_MAP && size_same((*load)->size, store)) &&
            !(stage->kind <= STAGE_CONTRACT && never_meet(stage, (*load)->size, store))) {
            return false;
        }
    }
    return true;
}

static bool would_spoil(Copies *c, const Buffer *written, const Buffer *other, int end) {
    find_need(c, other, end);
    for (int event = 0; event < c->events.count; event++) {
        const int i = c->events.items[event];
        const Stage *stage = c->g->stages.items[i];
        if (stage->target == written && copied_buffer(stage) != other &&
            (is_needed_after(c, event) || !works_in_place(c, i, other, size_of(0)))) {
            return true;
        }
    }
    return false;
}

static void move_store(Stage *stage, Buffer *kept, Size offset) {
    stage->target = kept;
    if (stage->kind != STAGE_SCATTER) {
        stage->address = size_add(stage->address, offset);
    } else if (!size_is(offset, 0)) {
        const Term *place = stage->operands[0];
        stage->operands[0] =
            term_select(term_binary(PF_OP_LT, place, term_like(place, 0)), place,
                        term_binary(PF_OP_ADD, place, term_size(place->pool, offset)));
    }
}

/* A dropped stage becomes a check that always holds, so that positions stay valid. */
static void drop_if_idle(Copies *c, int position) {
    Stage *stage = c->g->stages.items[position];
    if (stage->target && copied_buffer(stage) == stage->target) {
        *stage = (Stage){.kind = STAGE_CHECK, .condition = size_of(1)};
        c->loads[position].count = 0;
    }
}

/* From now on `old` is the part of `kept` that starts at `offset`. */
static void move_buffer(Copies *c, const Buffer *old, Buffer *kept, Size offset) {
    Codegen *g = c->g;
    kept->pinned |= old->pinned;
    EACH(position, c->users[old->id]) {
        Stage *stage = g->stages.items[*position];
        if (stage->target == old) {
            move_store(stage, kept, offset);
        }
        EACH(load, c->loads[*position]) {
            if ((*load)->buffer == old) {
                stage_replace(stage, *load,
                              term_load(g->terms, kept, size_add((*load)->size, offset)));
            }
        }
        c->loads[*position] = loads_of(g, stage);
        drop_if_idle(c, *position);
        add_position(g->arena, &c->users[kept->id], *position);
    }
}

static bool can_share(const Buffer *gone, const Buffer *kept) {
    return gone->plan.role == BUFFER_TEMPORARY && kept->plan.role != BUFFER_INPUT &&
           kept->plan.role != BUFFER_CONSTANT && size_same(gone->plan.count, kept->plan.count);
}

/* The nodes whose views the copy read are credited to the stage that made the data. */
static void pass_on_origins(Copies *c, int position, const Buffer *source) {
    Stage **stages = c->g->stages.items;
    const Positions *users = &c->users[source->id];
    for (int i = count_after(users, position - 1); i < users->count; i++) {
        if (stages[users->items[i]]->target == source) {
            stage_add_origins(c->g, stages[users->items[i]], stages[position]->origins);
            return;
        }
    }
}

static void join_buffers(Copies *c, int position) {
    const Stage *stage = c->g->stages.items[position];
    Buffer *from = copied_buffer(stage);
    Buffer *to = stage->target;
    if (!from) {
        return;
    }
    const bool from_has_fewer =
        from->plan.role == BUFFER_TEMPORARY && c->users[from->id].count < c->users[to->id].count;
    Buffer *gone = to->plan.role == BUFFER_TEMPORARY && !from_has_fewer ? to : from;
    Buffer *kept = gone == to ? from : to;
    if (!fills_target(stage) || !can_share(gone, kept)) {
        return;
    }
    const int end = find_events(c, gone, kept);
    if (would_spoil(c, from, to, end) || would_spoil(c, to, from, end)) {
        return;
    }
    pass_on_origins(c, position, from);
    move_buffer(c, gone, kept, size_of(0));
}

/* A temporary that stands for a stretch of another buffer: copied out, changed, and copied back. */
typedef struct Excerpt {
    Buffer *part, *whole;
    Size offset;
    int out, back; /* the two copies */
} Excerpt;

static bool copies_stretch(const Stage *stage, const Buffer *from, const Buffer *to, Size shift) {
    return stage->kind == STAGE_MAP && stage->target == to && stage->value->kind == TERM_LOAD &&
           stage->value->buffer == from && from->plan.dtype == to->plan.dtype &&
           size_same(size_sub(stage->address, stage->value->size), shift);
}

static bool find_excerpt(const Copies *c, int back, Excerpt *e) {
    const Stage *stage = c->g->stages.items[back];
    if (stage->kind != STAGE_MAP || stage->value->kind != TERM_LOAD) {
        return false;
    }
    *e = (Excerpt){stage->value->buffer, stage->target,
                   size_sub(stage->address, stage->value->size), .back = back};
    if (e->part == e->whole || e->part->plan.role != BUFFER_TEMPORARY || size_varies(e->offset) ||
        !size_same(loops_total(&stage->loops), e->part->plan.count)) {
        return false;
    }
    e->out = first_writer(c, e->part);
    const Stage *out = e->out >= 0 && e->out < back ? c->g->stages.items[e->out] : NULL;
    return out && fills_target(out) &&
           copies_stretch(out, e->whole, e->part, size_times(e->offset, -1));
}

/* Nothing may read the whole while it differs from the part, nor the part once the whole has
 * changed again. */
static bool can_change_in_place(Copies *c, const Excerpt *e) {
    bool differ = false;
    bool stale = false;
    find_events(c, e->part, e->whole);
    for (int event = count_after(&c->events, e->out) - 1; event >= 0; event--) {
        const int i = c->events.items[event];
        const Stage *stage = c->g->stages.items[i];
        bool changes = stage->target == e->part;
        stale |= (i != e->back && stage->target == e->whole) || stage->kind == STAGE_JUMP ||
                 stage->kind == STAGE_LABEL;
        bool needs_own_buffer = stage->kind >= STAGE_START;
        if (((stale || needs_own_buffer) && reads(c, i, e->part)) ||
            (differ && reads(c, i, e->whole)) ||
            (changes &&
             (i > e->back || (stage->kind != STAGE_MAP && stage->kind != STAGE_SCATTER) ||
              !works_in_place(c, i, e->whole, e->offset)))) {
            return false;
        }
        differ = (differ || changes) && i < e->back;
    }
    return true;
}

static void find_regions(Copies *c) {
    const Stages stages = c->g->stages;
    for (int i = 0; i < stages.count; i++) {
        c->region[i] = (StageSpan){i, i};
    }
    EACH(position, c->controls) {
        const int to = c->labels[stages.items[*position]->label];
        StageSpan *opening = &c->region[to < *position ? to : *position];
        const int far_end = to < *position ? *position : to;
        opening->last = far_end > opening->last ? far_end : opening->last;
    }
    for (StageSpan span = {0}; span.first < stages.count; span.first = ++span.last) {
        for (int i = span.first; i <= span.last; i++) {
            span.last = c->region[i].last > span.last ? c->region[i].last : span.last;
        }
        for (int i = span.first; i <= span.last; i++) {
            c->region[i] = span;
        }
    }
}

static Copies survey_stages(Codegen *g) {
    const int count = g->stages.count;
    Copies c = {g,
                NEW_ARRAY(g->arena, Terms, count),
                NEW_ARRAY(g->arena, StageSpan, count),
                NEW_ARRAY(g->arena, bool, count),
                NEW_ARRAY(g->arena, int, g->label_count),
                NEW_ARRAY(g->arena, Positions, g->buffers.count)};
    for (int i = count - 1; i >= 0; i--) {
        const Stage *stage = g->stages.items[i];
        c.loads[i] = loads_of(g, stage);
        drop_if_idle(&c, i);
        EACH(load, c.loads[i]) {
            add_position(g->arena, &c.users[(*load)->buffer->id], i);
        }
        if (stage->target) {
            add_position(g->arena, &c.users[stage->target->id], i);
        }
        if (stage->kind == STAGE_LABEL) {
            c.labels[stage->label] = i;
        }
        if (stage->kind == STAGE_LABEL || stage->kind == STAGE_JUMP) {
            PUSH(g->arena, c.controls, i);
        }
    }
    find_regions(&c);
    return c;
}

void remove_copies(Codegen *g) {
    const int count = g->stages.count;
    Copies c = survey_stages(g);
    /* Backwards, so that the copies in a loop go rather than the one that starts it. */
    for (int i = count - 1; i >= 0; i--) {
        join_buffers(&c, i);
    }
    for (int i = count - 1; i >= 0; i--) {
        Excerpt excerpt;
        if (find_excerpt(&c, i, &excerpt) && can_change_in_place(&c, &excerpt)) {
            move_buffer(&c, excerpt.part, excerpt.whole, excerpt.offset);
        }
    }
    g->stages.count = 0;
    for (int i = 0; i < count; i++) {
        Stage *stage = g->stages.items[i];
        if (stage->kind != STAGE_CHECK || !size_is(stage->condition, 1)) {
            g->stages.items[g->stages.count++] = stage;
        }
    }
}
