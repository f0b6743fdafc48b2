/* Joins the two buffers of a copy, as a register allocator coalesces a move: that is right unless
 * one of them is written while the other's contents are still needed. */
#include "codegen/stages/fuse.h"

typedef struct Copies {
    Codegen *g;
    Terms *loads; /* by stage */
    int *labels;  /* the stage that each one is */
    bool *needed; /* scratch, by stage: whether one buffer's contents are, before that stage */
} Copies;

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
    return stage->kind <= STAGE_ATTENTION &&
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

static bool is_needed_after(const Copies *c, int position) {
    const Stage *stage = c->g->stages.items[position];
    if (stage->kind != STAGE_JUMP) {
        return c->needed[position + 1];
    }
    return c->needed[c->labels[stage->label]] ||
           (!size_is(stage->condition, 1) && c->needed[position + 1]);
}

/* The stage before which the buffer holds nothing, even if it fills only a part; or -1. A scatter
 * that comes first is one that stacks the results of a loop. */
static int first_writer(const Copies *c, const Buffer *buffer) {
    for (int i = 0; buffer->plan.role != BUFFER_STATE && i < c->g->stages.count; i++) {
        const Stage *stage = c->g->stages.items[i];
        if (stage->target == buffer) {
            return stage->kind == STAGE_SCATTER ? -1 : i;
        }
    }
    return -1;
}

static void find_need(Copies *c, const Buffer *buffer) {
    Stages stages = c->g->stages;
    int birth = first_writer(c, buffer);
    for (int i = 0; i <= stages.count; i++) {
        c->needed[i] = i == stages.count && buffer->plan.role != BUFFER_TEMPORARY;
    }
    for (bool changed = true; changed;) {
        changed = false;
        for (int i = stages.count - 1; i >= 0; i--) {
            const Stage *stage = stages.items[i];
            bool replaced = i == birth || (stage->target == buffer && fills_target(stage));
            bool needed = reads(c, i, buffer) || (!replaced && is_needed_after(c, i));
            changed |= needed != c->needed[i] && stage->kind == STAGE_LABEL;
            c->needed[i] = needed;
        }
    }
}

/* Whether the stage could write to `buffer` in place of its target, given what it reads there. */
static bool works_in_place(const Copies *c, int position, const Buffer *buffer, Size offset) {
    const Stage *stage = c->g->stages.items[position];
    EACH(load, c->loads[position]) {
        if ((*load)->buffer == buffer &&
            (stage->kind != STAGE_MAP ||
             !size_same((*load)->size, size_add(stage->address, offset)))) {
            return false;
        }
    }
    return true;
}

static bool would_spoil(Copies *c, const Buffer *written, const Buffer *other) {
    find_need(c, other);
    for (int i = 0; i < c->g->stages.count; i++) {
        const Stage *stage = c->g->stages.items[i];
        if (stage->target == written && copied_buffer(stage) != other &&
            (is_needed_after(c, i) || !works_in_place(c, i, other, size_of(0)))) {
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

/* It keeps its place, so that positions stay valid, as a check that always holds. */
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
    for (int i = 0; i < g->stages.count; i++) {
        Stage *stage = g->stages.items[i];
        if (stage->target == old) {
            move_store(stage, kept, offset);
        }
        if (!reads(c, i, old)) {
            continue;
        }
        EACH(load, c->loads[i]) {
            if ((*load)->buffer == old) {
                stage_replace(stage, *load,
                              term_load(g->terms, kept, size_add((*load)->size, offset)));
            }
        }
        c->loads[i] = loads_of(g, stage);
    }
    for (int i = 0; i < g->stages.count; i++) {
        drop_if_idle(c, i);
    }
}

static bool can_share(const Buffer *gone, const Buffer *kept) {
    return gone->plan.role == BUFFER_TEMPORARY && kept->plan.role != BUFFER_INPUT &&
           kept->plan.role != BUFFER_CONSTANT && size_same(gone->plan.count, kept->plan.count);
}

/* The nodes whose views the copy read are credited to the stage that made the data. */
static void pass_on_origins(Copies *c, int position, const Buffer *source) {
    Stage **stages = c->g->stages.items;
    for (int i = position - 1; i >= 0; i--) {
        if (stages[i]->target == source) {
            stage_add_origins(c->g, stages[i], stages[position]->origins);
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
    Buffer *gone = to->plan.role == BUFFER_TEMPORARY ? to : from;
    Buffer *kept = gone == to ? from : to;
    if (!fills_target(stage) || !can_share(gone, kept) || would_spoil(c, from, to) ||
        would_spoil(c, to, from)) {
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

/* Nothing may see the whole while the two differ, nor the part once the whole has changed again. */
static bool can_change_in_place(const Copies *c, const Excerpt *e) {
    bool differ = false;
    bool stale = false;
    for (int i = e->out + 1; i < c->g->stages.count; i++) {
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

void remove_copies(Codegen *g) {
    int count = g->stages.count;
    Copies c = {g, NEW_ARRAY(g->arena, Terms, count), NEW_ARRAY(g->arena, int, g->label_count),
                NEW_ARRAY(g->arena, bool, count + 1)};
    for (int i = 0; i < count; i++) {
        const Stage *stage = g->stages.items[i];
        c.loads[i] = loads_of(g, stage);
        drop_if_idle(&c, i);
        if (stage->kind == STAGE_LABEL) {
            c.labels[stage->label] = i;
        }
    }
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
