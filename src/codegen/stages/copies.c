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
static bool works_in_place(const Copies *c, int position, const Buffer *buffer) {
    const Stage *stage = c->g->stages.items[position];
    EACH(load, c->loads[position]) {
        if ((*load)->buffer == buffer &&
            (stage->kind != STAGE_MAP || !size_same((*load)->size, stage->address))) {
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
            (is_needed_after(c, i) || !works_in_place(c, i, other))) {
            return true;
        }
    }
    return false;
}

static void rename_buffer(Copies *c, const Buffer *old, Buffer *kept) {
    Codegen *g = c->g;
    kept->pinned |= old->pinned;
    for (int i = 0; i < g->stages.count; i++) {
        Stage *stage = g->stages.items[i];
        stage->target = stage->target == old ? kept : stage->target;
        if (!reads(c, i, old)) {
            continue;
        }
        EACH(load, c->loads[i]) {
            if ((*load)->buffer == old) {
                stage_replace(stage, *load, term_load(g->terms, kept, (*load)->size));
            }
        }
        c->loads[i] = loads_of(g, stage);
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
    if (!from || from == to) {
        return;
    }
    Buffer *gone = to->plan.role == BUFFER_TEMPORARY ? to : from;
    Buffer *kept = gone == to ? from : to;
    if (!fills_target(stage) || !can_share(gone, kept) || would_spoil(c, from, to) ||
        would_spoil(c, to, from)) {
        return;
    }
    pass_on_origins(c, position, from);
    rename_buffer(c, gone, kept);
}

void remove_copies(Codegen *g) {
    int count = g->stages.count;
    Copies c = {g, NEW_ARRAY(g->arena, Terms, count), NEW_ARRAY(g->arena, int, g->label_count),
                NEW_ARRAY(g->arena, bool, count + 1)};
    for (int i = 0; i < count; i++) {
        const Stage *stage = g->stages.items[i];
        c.loads[i] = loads_of(g, stage);
        if (stage->kind == STAGE_LABEL) {
            c.labels[stage->label] = i;
        }
    }
    /* Backwards, so that the copies in a loop go rather than the one that starts it. */
    for (int i = count - 1; i >= 0; i--) {
        join_buffers(&c, i);
    }
    g->stages.count = 0;
    for (int i = 0; i < count; i++) {
        Stage *stage = g->stages.items[i];
        if (!stage->target || copied_buffer(stage) != stage->target) {
            g->stages.items[g->stages.count++] = stage;
        }
    }
}
