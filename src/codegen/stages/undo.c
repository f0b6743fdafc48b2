#include "codegen/stages/undo.h"

#include "codegen/stages/fuse.h"

typedef struct BufferWrites {
    /* One more than the positions of its latest writer so far, and of its final writer. */
    int latest, last;
    bool conditional; /* a branch or a loop writes it */
    bool saved_whole;
} BufferWrites;

typedef struct UndoBuilder {
    Codegen *g;
    BufferWrites *writes; /* by buffer id */
    Stages *ahead_of;     /* the saves, by the position of the stage that they precede */
    Stages restores;
    int floor; /* no save moves above this position, where the last host step ended */
} UndoBuilder;

static bool writes_state(const Stage *stage) {
    return stage->target && stage->target->plan.role == BUFFER_STATE;
}

/* A kernel's fault comes to light only later, and another rank can fail at any time. */
static bool can_fail_after_writing(Codegen *g) {
    bool written = false;
    bool can_fail = false;
    EACH(stage, g->stages) {
        StageKind kind = (*stage)->kind;
        written |= writes_state(*stage);
        can_fail |= kind == STAGE_START || (written && kind >= STAGE_READ_SIZE);
        Terms terms = stage_terms(g, *stage);
        EACH(term, terms) {
            can_fail |= (*term)->kind == TERM_CHECK;
        }
    }
    return written && can_fail;
}

static void survey_writes(UndoBuilder *u) {
    Stages stages = u->g->stages;
    int *labels = NEW_ARRAY(u->g->arena, int, u->g->label_count);
    int *spans_opened = NEW_ARRAY(u->g->arena, int, stages.count);
    for (int i = 0; i < stages.count; i++) {
        if (stages.items[i]->kind == STAGE_LABEL) {
            labels[stages.items[i]->label] = i;
        }
    }
    for (int i = 0; i < stages.count; i++) {
        if (stages.items[i]->kind == STAGE_JUMP) {
            int to = labels[stages.items[i]->label];
            spans_opened[to < i ? to : i]++;
            spans_opened[to < i ? i : to]--;
        }
    }
    for (int i = 0, spans = 0; i < stages.count; i++) {
        spans += spans_opened[i];
        if (stages.items[i]->target) {
            u->writes[stages.items[i]->target->id].last = i + 1;
            u->writes[stages.items[i]->target->id].conditional |= spans > 0;
        }
    }
}

/* Saves go as early as they can, so that they end up side by side and share kernels. */
static int earliest_position(const UndoBuilder *u, const Term *value) {
    int position = u->floor;
    Terms parts = term_parts(value);
    EACH(part, parts) {
        int written = (*part)->kind == TERM_LOAD ? u->writes[(*part)->buffer->id].latest : 0;
        position = written > position ? written : position;
    }
    return position;
}

/* Adds a stage that stores `value` before stage `position`. Returns a load of it, and the stage in
 * *added. */
static const Term *save(UndoBuilder *u, int position, const Stage *write, DType dtype,
                        const Loops *loops, const Term *value, Stage **added) {
    Stage *stage = stage_filling(u->g, dtype, loops, value);
    const Term *saved = stage_load(u->g, stage);
    stage->target->pinned = true;
    stage_add_origins(u->g, stage, write->origins);
    stage_tidy_loops(u->g, stage);
    PUSH(u->g->arena, u->ahead_of[position], stage);
    *added = stage;
    return saved;
}

/* `restore` is a store to state that lacks only its value, which is what `old` reads now. */
static void save_and_restore(UndoBuilder *u, const Stage *write, Stage restore, const Term *old) {
    restore.target = write->target;
    restore.alone = true;
    restore.value = save(u, earliest_position(u, old), write, write->target->plan.dtype,
                         &restore.loops, old, &restore.restores);
    Stage *stage = stage_copy(u->g, &restore);
    stage_add_origins(u->g, stage, write->origins);
    stage_tidy_loops(u->g, stage);
    PUSH(u->g->arena, u->restores, stage);
}

static void undo_map(UndoBuilder *u, const Stage *write, const Loops *loops, Size address) {
    save_and_restore(u, write, (Stage){.kind = STAGE_MAP, .loops = *loops, .address = address},
                     term_load(u->g->terms, write->target, address));
}

static void undo_whole(UndoBuilder *u, const Stage *write) {
    Loops all = {0};
    Size element = loops_add(u->g, &all, write->target->plan.count);
    undo_map(u, write, &all, element);
    u->writes[write->target->id].saved_whole = true;
}

/* A stage that saves state must not check indices: errors are to come from the stage that writes,
 * in the program's order. */
static const Term *without_checks(const Term *term) {
    Terms parts = term_parts(term);
    for (int i = parts.count - 1; i >= 0; i--) {
        if (parts.items[i]->kind == TERM_CHECK) {
            term = term_replace(term, parts.items[i], parts.items[i]->b);
        }
    }
    return term;
}

/* Whether the term will have the same value once the later writes to state are undone. */
static bool lasts(const UndoBuilder *u, const Term *term, int position) {
    Terms parts = term_parts(term);
    EACH(part, parts) {
        if ((*part)->kind != TERM_LOAD) {
            continue;
        }
        const Buffer *buffer = (*part)->buffer;
        const BufferWrites *writes = &u->writes[buffer->id];
        bool restored_in_time = buffer->plan.role == BUFFER_STATE && !writes->saved_whole &&
                                buffer != u->g->stages.items[position]->target;
        if (writes->last > position && !restored_in_time) {
            return false;
        }
    }
    return true;
}

static void undo_scatter(UndoBuilder *u, int position, const Loops *points) {
    Codegen *g = u->g;
    const Stage *write = g->stages.items[position];
    const Term *place = without_checks(write->operands[0]);
    const Symbol *at = symbol_below(g->sizes, "at", write->target->plan.count);
    const Term *old = term_bind(at, term_binary(PF_OP_MAX, place, term_like(place, 0)),
                                term_load(g->terms, write->target, size_of_atom(at)));
    if (!lasts(u, place, position)) {
        place = save(u, earliest_position(u, place), write, PF_INT64, points, place, &(Stage *){0});
    }
    Stage restore = {
        .kind = STAGE_SCATTER, .loops = *points, .combiner = COMBINE_REPLACE, .operands = {place}};
    save_and_restore(u, write, restore, old);
}

static void undo_write(UndoBuilder *u, int position) {
    const Stage *write = u->g->stages.items[position];
    Loops points = write->loops;
    for (int i = 0; write->kind == STAGE_SCATTER && i < write->inner.count; i++) {
        loops_push(&points, write->inner.items[i]);
    }
    bool partial = size_guess(loops_total(&points)) < write->target->plan.count.constant;
    if (partial && write->kind == STAGE_SCATTER) {
        undo_scatter(u, position, &points);
    } else if (partial && write->kind <= STAGE_ATTENTION) {
        undo_map(u, write, &points, write->address);
    } else {
        undo_whole(u, write);
    }
}

static bool needs_undoing(const UndoBuilder *u, const Stage *stage) {
    return writes_state(stage) && !size_is(stage->target->plan.count, 0) &&
           !u->writes[stage->target->id].saved_whole;
}

void add_undo_stages(Codegen *g) {
    if (!can_fail_after_writing(g)) {
        return;
    }
    const Stages stages = g->stages;
    UndoBuilder u = {g, NEW_ARRAY(g->arena, BufferWrites, g->buffers.count),
                     NEW_ARRAY(g->arena, Stages, stages.count)};
    survey_writes(&u);
    while (stages.items[u.floor]->kind == STAGE_CHECK) {
        u.floor++;
    }
    EACH(stage, stages) { /* a save runs exactly once, so it stays out of branches and loops */
        if (needs_undoing(&u, *stage) && u.writes[(*stage)->target->id].conditional) {
            undo_whole(&u, *stage);
        }
    }
    for (int i = 0; i < stages.count; i++) {
        const Stage *stage = stages.items[i];
        if (needs_undoing(&u, stage)) {
            undo_write(&u, i);
        }
        if (stage->target) {
            u.writes[stage->target->id].latest = i + 1;
        }
        u.floor = stage->kind >= STAGE_READ_SIZE ? i + 1 : u.floor;
    }
    g->stages = (Stages){0};
    for (int i = 0; i < stages.count; i++) {
        EACH(saving, u.ahead_of[i]) {
            PUSH(g->arena, g->stages, *saving);
        }
        PUSH(g->arena, g->stages, stages.items[i]);
    }
    for (int i = u.restores.count - 1; i >= 0; i--) {
        PUSH(g->arena, g->stages, u.restores.items[i]);
    }
}
