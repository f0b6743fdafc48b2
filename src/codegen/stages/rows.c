/* Finds the stages that can share a kernel row by row, such as the parts of a softmax. */
#include "codegen/stages/fuse.h"

enum { MAX_GROUP_STAGES = 12, MAX_GROUP_BUFFERS = 40, CANDIDATES = 3, LONG_WINDOW = 256 };

/* A copy of the stage in which `row` stands for its outer loops, or NULL if they do not fit. */
static Stage *by_rows(Codegen *g, const Stage *stage, const Symbol *row) {
    Loops outer = {0};
    Loops rest = {0};
    Substitution halves = {0};
    EACH(loop, stage->loops) {
        Size taken = loops_total(&outer);
        if (size_is(taken, 0) || !size_is(size_mod(row->limit, taken), 0)) {
            return NULL;
        }
        Size wanted = size_div(row->limit, taken);
        if (size_is(wanted, 1)) {
            loops_push(&rest, *loop);
        } else if (size_is(size_mod((*loop)->limit, wanted), 0)) {
            Size length = size_div((*loop)->limit, wanted);
            Size start = size_mul(loops_add(g, &outer, wanted), length);
            substitution_add(&halves, *loop, size_add(start, loops_add(g, &rest, length)));
        } else {
            loops_push(&outer, *loop);
        }
    }
    if (!size_same(loops_total(&outer), row->limit)) {
        return NULL;
    }
    Stage *copy = stage_copy(g, stage);
    stage_substitute(copy, &halves);
    Substitution point = {0};
    loops_unflatten(&outer, size_of_atom(row), &point);
    stage_substitute(copy, &point);
    copy->loops = rest;
    return copy;
}

static Size row_length(const RowGroup *group, const Buffer *buffer) {
    return size_div(buffer->plan.count, group->row->limit);
}

static bool stays_in_row(const RowGroup *group, const Term *access) {
    Size length = row_length(group, access->buffer);
    return size_is(group->row->limit, 1) ||
           (!size_is(length, 0) &&
            size_same(size_div(access->size, length), size_of_atom(group->row)));
}

static bool group_writes(const RowGroup *group, const Buffer *buffer) {
    EACH(stage, group->stages) {
        if ((*stage)->target == buffer) {
            return true;
        }
    }
    return false;
}

static bool rows_are_independent(Codegen *g, const RowGroup *group) {
    int count = 0;
    EACH(stage, group->stages) {
        Terms touched = stage_accesses(g, *stage);
        count += touched.count;
        EACH(access, touched) {
            if (group_writes(group, (*access)->buffer) && !stays_in_row(group, *access)) {
                return false;
            }
        }
    }
    return count <= MAX_GROUP_BUFFERS;
}

static bool works_by_rows(const Codegen *g, int position) {
    return position < g->stages.count && g->stages.items[position]->kind <= STAGE_REDUCE &&
           !g->stages.items[position]->alone;
}

static int64_t stage_work(const Stage *stage) {
    return size_guess(size_mul(loops_total(&stage->loops), loops_total(&stage->inner)));
}

/* Whether the stage still vectorises: rows that cut its innermost loop short would prevent that. */
static bool keeps_runs(const Stage *whole, const Stage *in_row) {
    const int64_t long_enough = 16;
    if (!whole->loops.count || stage_work(whole) < 1024) {
        return true;
    }
    const Symbol *innermost = whole->loops.items[whole->loops.count - 1];
    int64_t run =
        in_row->loops.count ? size_guess(in_row->loops.items[in_row->loops.count - 1]->limit) : 1;
    return run >= long_enough || run == size_guess(innermost->limit) ||
           (whole->kind == STAGE_REDUCE ? reduces_along_memory(whole) : !in_row->loops.count);
}

static RowGroup grow_group(Codegen *g, int first, Size rows, int64_t most_work) {
    RowGroup group = {.row = symbol_below(g->sizes, "row", rows)};
    int64_t work = 0;
    for (int i = first; works_by_rows(g, i) && i - first < MAX_GROUP_STAGES; i++) {
        const Stage *whole = g->stages.items[i];
        Stage *stage = by_rows(g, whole, group.row);
        work += stage_work(whole);
        if (!stage || work > most_work || !keeps_runs(whole, stage)) {
            break;
        }
        PUSH(g->arena, group.stages, stage);
        if (!rows_are_independent(g, &group)) {
            group.stages.count--;
            break;
        }
    }
    return group;
}

static Size natural_rows(const Stage *stage) {
    Loops outer = stage->loops;
    outer.count -= outer.count && !(stage->kind == STAGE_REDUCE && reduces_along_memory(stage));
    return loops_total(&outer);
}

static void find_interior(Codegen *g, int first, RowGroup *group) {
    EACH(stage, group->stages) {
        Buffer *buffer = (*stage)->target;
        bool interior = !buffer->pinned && buffer->first_use >= first &&
                        buffer->last_use < first + group->stages.count &&
                        size_is_constant(row_length(group, buffer));
        EACH(known, group->interior) {
            interior &= *known != buffer;
        }
        if (interior) {
            PUSH(g->arena, group->interior, buffer);
        }
    }
}

RowGroup find_row_group(Codegen *g, int first, int64_t least_rows, int64_t small_work) {
    RowGroup best = {0};
    for (int i = 0; i <= CANDIDATES && works_by_rows(g, first) && works_by_rows(g, first + 1);
         i++) {
        Size rows = i < CANDIDATES && works_by_rows(g, first + i)
                        ? natural_rows(g->stages.items[first + i])
                        : size_of(1);
        /* A guess may be wrong, so work that could be large is never given to only a few rows. */
        bool few = size_guess(rows) < least_rows;
        bool bounded = true;
        RowGroup group = grow_group(g, first, rows, few ? small_work : INT64_MAX);
        EACH(stage, group.stages) {
            bounded &= size_is_constant(
                size_mul(loops_total(&(*stage)->loops), loops_total(&(*stage)->inner)));
        }
        if (group.stages.count > 1 && group.stages.count > best.stages.count && (bounded || !few)) {
            best = group;
        }
    }
    find_interior(g, first, &best);
    return best;
}

void row_group_move(Codegen *g, RowGroup *group, const Buffer *buffer, const Term *place,
                    const Symbol *element) {
    Size start = size_mul(size_of_atom(group->row), row_length(group, buffer));
    EACH(entry, group->stages) {
        Stage *stage = *entry;
        Terms touched = stage_accesses(g, stage);
        EACH(access, touched) {
            if ((*access)->buffer == buffer) {
                stage_replace(stage, *access,
                              term_with(place, element, size_sub((*access)->size, start)));
            }
        }
        if (stage->target == buffer) {
            stage->target = place->buffer;
            stage->address = term_with(place, element, size_sub(stage->address, start))->size;
        }
    }
}

void row_group_localise(Codegen *g, RowGroup *group, Buffer *buffer, pf_space space) {
    Buffer *row = buffer_new(g, BUFFER_TEMPORARY, buffer->plan.dtype, row_length(group, buffer));
    row->space = space;
    const Symbol *element = symbol_below(g->sizes, "element", row->plan.count);
    row_group_move(g, group, buffer, term_load(g->terms, row, size_of_atom(element)), element);
}

void note_buffer_lifetimes(Codegen *g) {
    for (int i = 0; i < g->stages.count; i++) {
        Terms touched = stage_accesses(g, g->stages.items[i]);
        EACH(access, touched) {
            Buffer *buffer = (*access)->buffer;
            buffer->first_use = buffer->last_use < 0 ? i : buffer->first_use;
            buffer->last_use = i;
        }
    }
}

int contiguity(const Term *term, const Symbol *variable) {
    int score = 0;
    Terms parts = term_parts(term);
    EACH(part, parts) {
        Size stride;
        if ((*part)->kind == TERM_BIND && term_uses((*part)->a, variable)) {
            score -= 2; /* a gather is not contiguous, even if its indices are read in order */
        }
        if ((*part)->kind == TERM_LOAD && (*part)->buffer->plan.role != BUFFER_CONSTANT &&
            size_uses((*part)->size, variable)) {
            score += size_stride((*part)->size, variable, &stride) && size_is(stride, 1) ? 1 : -1;
        }
    }
    return score;
}

bool reduces_along_memory(const Stage *stage) {
    if (!stage->loops.count || !stage->inner.count) {
        return !stage->loops.count;
    }
    const Symbol *along = stage->inner.items[stage->inner.count - 1];
    const Symbol *across = stage->loops.items[stage->loops.count - 1];
    int64_t length = size_guess(along->limit);
    if (length < 8 && length < size_guess(across->limit)) {
        return false;
    }
    const int lead = contiguity(stage->operands[0], along) - contiguity(stage->operands[0], across);
    const bool slides = contiguity(stage->operands[0], across) > 0 && length < LONG_WINDOW &&
                        length < size_guess(across->limit);
    return lead > 0 || (lead == 0 && !slides);
}
