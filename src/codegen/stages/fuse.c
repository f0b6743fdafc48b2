#include "codegen/stages/fuse.h"

#include "codegen/stages/schedules.h"

#include <string.h>

/* Keep kernels quick to compile, and their arguments within every device's limit. */
enum { MAX_FUSED_CODE = 400, MAX_FUSED_LOADS = 24 };

/* A stage that stays, and that earlier ones may be fused into. */
typedef struct FusedReader {
    Stage *stage;
    /* While inlining is deferred (see defer_inlining): the code size and loads that it will have */
    bool is_behind;
    int code, load_count;
    const Term **loads;
} FusedReader;

typedef struct BufferUses {
    int writers;
    FusedReader *reader; /* any one */
    bool many_readers;
    int block; /* the reader's: how many jumps, labels and waits follow it */
} BufferUses;

typedef struct Fusion {
    Codegen *g;
    BufferUses *uses;      /* by buffer id */
    const Term **deferred; /* likewise: what its reader has yet to put in place of its load */
    int block;
} Fusion;

static void note_reads(Fusion *f, const Stage *of, FusedReader *reader) {
    Terms terms = stage_terms(f->g, of);
    EACH(term, terms) {
        if ((*term)->kind == TERM_LOAD) {
            BufferUses *buffer = &f->uses[(*term)->buffer->id];
            buffer->many_readers |= buffer->reader && buffer->reader != reader;
            buffer->reader = reader;
            buffer->block = f->block;
        }
    }
}

/* NULL unless the stage reads the buffer at exactly one address. */
static const Term *only_load(Codegen *g, const Stage *stage, const Buffer *buffer) {
    const Term *load = NULL;
    Terms terms = stage_terms(g, stage);
    EACH(term, terms) {
        if ((*term)->kind == TERM_LOAD && (*term)->buffer == buffer) {
            if (load) {
                return NULL;
            }
            load = *term;
        }
    }
    return load;
}

/* About how many instructions it takes: a function such as tanh may be a polynomial. */
static int code_size(const Term *term) {
    return term_is_function(term) ? 12 : term->kind != TERM_CONSTANT;
}

static bool is_small(Codegen *g, const Stage *stage) {
    Terms terms = stage_terms(g, stage);
    int code = 0;
    int loads = 0;
    EACH(term, terms) {
        code += code_size(*term);
        loads += (*term)->kind == TERM_LOAD;
    }
    return code <= MAX_FUSED_CODE && loads <= MAX_FUSED_LOADS;
}

/* The length of the run that the innermost loop makes: what vectors and waves work along. */
static int64_t innermost_extent(const Stage *stage) {
    const Loops *loops = &stage->loops;
    return loops->count ? size_guess(loops->items[loops->count - 1]->limit) : 1;
}

/* Whether a reduction that ran across memory would now have to jump about in it. */
static bool loses_contiguity(const Stage *before, const Stage *after) {
    return before->kind == STAGE_REDUCE && !reduces_along_memory(before) && after->loops.count &&
           contiguity(after->operands[0], after->loops.items[after->loops.count - 1]) <
               contiguity(before->operands[0], before->loops.items[before->loops.count - 1]);
}

/* Makes `fused` take the reader's place, unless its index arithmetic has grown costly. */
static bool adopt(Codegen *g, Stage *fused, const Stage *writer, Stage *reader) {
    int64_t run = innermost_extent(fused);
    stage_tidy_loops(g, fused);
    int divisions = stage_division_count(g, writer) + stage_division_count(g, reader);
    bool shredded = (fused->kind == STAGE_CONTRACT && innermost_extent(fused) < run) ||
                    loses_contiguity(writer, fused);
    if (!is_small(g, fused) || shredded || stage_division_count(g, fused) > divisions) {
        return false;
    }
    fused->origins = reader->origins;
    *reader = *fused;
    stage_add_origins(g, reader, writer->origins);
    return true;
}

/* A load, perhaps padded: repeating it costs no more than reading back its result. */
static bool is_free(const Term *term) {
    return term->kind == TERM_LOAD || term->kind == TERM_CONSTANT ||
           (term->kind == TERM_GUARD && is_free(term->a) && is_free(term->b));
}

/* Whether the operation is discontinuous, so that the last bit of an operand can change the result
 * outright. A test for NaN does not count. */
static bool has_steps(const Term *term) {
    pf_op op = term->kind == TERM_OP ? term->op : PF_OP_ADD;
    return (op_has(op, KOP_STEPS) && !(op_compares(op) && term->a == term->b)) ||
           (op == PF_OP_CAST && !dtype_is_float(term->dtype));
}

/* What the writer stores, for the reader to use in place of `load`. A half type keeps float32
 * precision, unless the reader has a discontinuous operation: then it is rounded, as it would have
 * been in memory. */
static const Term *value_for(Codegen *g, const Stage *writer, const Stage *reader,
                             const Term *load) {
    DType dtype = writer->target->plan.dtype;
    if (!dtype_is_narrow(dtype) || is_free(writer->value)) {
        return writer->value;
    }
    Terms steps = {0};
    Terms terms = stage_terms(g, reader);
    EACH(term, terms) {
        if (has_steps(*term)) {
            PUSH(g->arena, steps, *term);
        }
    }
    terms = terms_within(g->terms, steps.items, steps.count);
    EACH(term, terms) {
        if (*term == load || (*term)->kind == TERM_RESULT) {
            return term_cast(writer->value, dtype);
        }
    }
    return writer->value;
}

/* Whether the map stores short expressions in pairs, as of a complex number's parts, and only one
 * of each pair needs the load. */
static bool is_for_one_of_a_pair(const Stage *map, const Stage *fused, const Term *load) {
    enum { MOST_OPERATIONS = 24, LEAST_PAIRS = 32 };
    const Loops *loops = &map->loops;
    if (map->kind != STAGE_MAP || map->value->kind != TERM_GUARD || loops->count < 2) {
        return false;
    }
    const Symbol *part = loops->items[loops->count - 1];
    const Term *absent = term_like(load, 0), *first = map->value->a, *second = map->value->b;
    return size_is(part->limit, 2) && !term_uses(load, part) &&
           size_same(map->value->size, size_eq(size_of_atom(part), size_of(0))) &&
           size_guess(loops->items[loops->count - 2]->limit) >= LEAST_PAIRS &&
           term_count(fused->value, TERM_OP) <= MOST_OPERATIONS &&
           (term_replace(first, load, absent) == first ||
            term_replace(second, load, absent) == second);
}

static bool inline_map(Codegen *g, const Stage *map, Stage *reader, const Term *load) {
    Substitution point = {0};
    loops_unflatten(&map->loops, load->size, &point);
    Stage fused = *reader;
    stage_replace(&fused, load, substitute(value_for(g, map, reader, load), &point));
    Size evaluations = loops_total(&reader->loops);
    bool multiplies = reader->kind == STAGE_CONTRACT || reader->kind == STAGE_ATTENTION;
    bool repeated = reader->kind == STAGE_SCATTER;
    for (int i = 0; i < MAX_OPERANDS; i++) {
        if (fused.operands[i] != reader->operands[i]) {
            if (reader->kind == STAGE_SORT || reader->kind == STAGE_ATTENTION_GRADIENT ||
                (reader->kind == STAGE_CONTRACT && reader->sums_over_images) ||
                (multiplies && !g->schedules->takes_operand(g, reader, i, fused.operands[i]))) {
                return false;
            }
            repeated |= !multiplies && reader->kind != STAGE_SEGMENTS; /* segments do not overlap */
        }
    }
    if (repeated) {
        evaluations = size_mul(evaluations, loops_total(&reader->inner));
    }
    if (is_for_one_of_a_pair(reader, &fused, load)) {
        evaluations = size_div(evaluations, size_of(2));
    }
    bool recomputes = !(multiplies && fused.value == reader->value) &&
                      size_guess(evaluations) > size_guess(map->target->plan.count);
    /* Repeating a load is free, unless the map made a window's reads contiguous. */
    if (recomputes && is_free(map->value)) {
        Stage tidied = fused;
        stage_tidy_loops(g, &tidied);
        recomputes = loses_contiguity(reader, &tidied);
    }
    return !recomputes && adopt(g, &fused, map, reader);
}

static bool absorb_map(Codegen *g, const Stage *writer, Stage *map, const Term *load) {
    Loops order = map->loops;
    loops_sort(&order, &load->size, 1);
    if (map->kind != STAGE_MAP || !loops_cover(&order, load->size, writer->target)) {
        return false;
    }
    /* The writer's value holds the writer's variables, which the substitution leaves alone. */
    Stage fused = *writer;
    Substitution point = {0};
    loops_unflatten(&order, writer->address, &point);
    fused.value =
        substitute(term_replace(map->value, load, value_for(g, writer, map, load)), &point);
    fused.target = map->target;
    fused.address = substitute_size(map->address, &point);
    if (writer->kind == STAGE_CONTRACT && g->schedules->takes_epilogue) {
        Stage tidied = fused;
        stage_tidy_loops(g, &tidied);
        if (!g->schedules->takes_epilogue(writer, &tidied)) {
            return false;
        }
    }
    return adopt(g, &fused, writer, map);
}

static bool fills_in_order(const Stage *map) {
    return map->kind == STAGE_MAP && loops_cover(&map->loops, map->address, map->target);
}

/* Adds the term's code and its new loads. False if that is too much.
 */
static bool add_to_summary(FusedReader *reader, const Term *term) {
    Terms parts = term_parts(term);
    EACH(part, parts) {
        reader->code += code_size(*part);
        bool is_new = (*part)->kind == TERM_LOAD;
        for (int i = 0; is_new && i < reader->load_count; i++) {
            is_new = reader->loads[i] != *part;
        }
        if (is_new && reader->load_count == MAX_FUSED_LOADS) {
            return false;
        }
        if (is_new) {
            reader->loads[reader->load_count++] = *part;
        }
    }
    return reader->code <= MAX_FUSED_CODE;
}

/* Removes the reader's only load from the buffer, and returns it. NULL if there is not just one. */
static const Term *take_from_summary(FusedReader *reader, const Buffer *buffer) {
    const Term *load = NULL;
    for (int i = reader->load_count - 1; i >= 0; i--) {
        if (reader->loads[i]->buffer == buffer) {
            if (load) {
                return NULL;
            }
            load = reader->loads[i];
            reader->loads[i] = reader->loads[--reader->load_count];
            reader->code--;
        }
    }
    return load;
}

/* Inlining rebuilds all of the reader's terms, which along a chain of maps is hundreds for each
 * link. So for an elementwise map, which cannot change the reader's loops, inlining is deferred and
 * then done for the whole chain at once. */
static bool defer_inlining(Fusion *f, const Stage *map, FusedReader *reader) {
    const Stage *stage = reader->stage;
    if (stage->kind != STAGE_MAP || !fills_in_order(map) ||
        dtype_is_narrow(map->target->plan.dtype) ||
        !size_same(loops_total(&stage->loops), map->target->plan.count)) {
        return false;
    }
    const Term *loads[MAX_FUSED_LOADS];
    FusedReader next = {reader->stage, true, .loads = loads};
    if (reader->is_behind) {
        next.code = reader->code;
        for (; next.load_count < reader->load_count; next.load_count++) {
            loads[next.load_count] = reader->loads[next.load_count];
        }
    } else if (!add_to_summary(&next, stage->value)) {
        return false;
    }
    const Term *load = take_from_summary(&next, map->target);
    if (!load || size_division_count(load->size)) {
        return false;
    }
    Substitution point = {0};
    loops_unflatten(&map->loops, load->size, &point);
    const Term *value = substitute(map->value, &point);
    Terms parts = term_parts(value);
    EACH(part, parts) {
        if (!size_is_constant((*part)->size) && !size_same((*part)->size, load->size)) {
            return false;
        }
    }
    if (!add_to_summary(&next, value)) {
        return false;
    }
    next.loads =
        reader->loads ? reader->loads : NEW_ARRAY(f->g->arena, const Term *, MAX_FUSED_LOADS);
    memcpy((void *)next.loads, (const void *)loads, (size_t)next.load_count * sizeof(Term *));
    *reader = next;
    f->deferred[map->target->id] = value;
    stage_add_origins(f->g, reader->stage, map->origins);
    return true;
}

static void catch_up(Fusion *f, FusedReader *reader) {
    if (reader->is_behind) {
        reader->is_behind = false;
        reader->stage->value = term_replace_loads(reader->stage->value, f->deferred);
        stage_tidy_loops(f->g, reader->stage);
    }
}

static bool fuse_into(Fusion *f, const Stage *writer, FusedReader *reader) {
    if (defer_inlining(f, writer, reader)) {
        return true;
    }
    catch_up(f, reader);
    Codegen *g = f->g;
    const Term *load = only_load(g, reader->stage, writer->target);
    if (!load || !size_same(loops_total(&writer->loops), writer->target->plan.count)) {
        return false;
    }
    if (writer->kind == STAGE_MAP) {
        return fills_in_order(writer) && inline_map(g, writer, reader->stage, load);
    }
    return writer->kind <= STAGE_ATTENTION && absorb_map(g, writer, reader->stage, load);
}

void fuse_stages(Codegen *g) {
    Fusion f = {g, NEW_ARRAY(g->arena, BufferUses, g->buffers.count),
                NEW_ARRAY(g->arena, const Term *, g->buffers.count)};
    FusedReader *readers = NEW_ARRAY(g->arena, FusedReader, g->stages.count);
    EACH(stage, g->stages) {
        if ((*stage)->target) {
            f.uses[(*stage)->target->id].writers++;
        }
    }
    Arena *lasting_lists = g->terms->lists;
    g->terms->lists = arena_new(g->arena);
    /* Backwards, so that all of a stage's readers are known and final when its turn comes. */
    int kept = g->stages.count;
    for (int i = g->stages.count - 1; i >= 0; i--) {
        Stage *stage = g->stages.items[i];
        f.block += stage_ends_block(stage);
        const BufferUses *use =
            stage->target && !stage->target->pinned ? &f.uses[stage->target->id] : NULL;
        if (use && !use->reader) {
            continue;
        }
        stage_tidy_loops(g, stage);
        if (use && use->writers == 1 && !use->many_readers && use->block == f.block &&
            fuse_into(&f, stage, use->reader)) {
            note_reads(&f, stage, use->reader);
        } else {
            g->stages.items[--kept] = stage;
            readers[kept].stage = stage;
            note_reads(&f, stage, &readers[kept]);
        }
        arena_clear(g->terms->lists);
    }
    for (int i = kept; i < g->stages.count; i++) {
        catch_up(&f, &readers[i]);
    }
    arena_free(g->terms->lists);
    g->terms->lists = lasting_lists;
    if (kept) {
        g->stages = (Stages){g->stages.items + kept, g->stages.count - kept, 0};
    }
}

void contraction_as_reduction(Stage *stage) {
    stage->kind = STAGE_REDUCE;
    stage->combiner = COMBINE_SUM;
    stage->operands[0] = term_combine(COMBINE_PRODUCT, stage->operands[0], stage->operands[1]);
    stage->operands[1] = NULL;
}

Stage *split_reduction(Codegen *g, Stage *stage, int64_t parts) {
    const Symbol *whole = stage->inner.items[0];
    int64_t unit = stage->inner.count == 1 ? 64 : 1; /* keeps vectors whole and aligned */
    Size length = size_times(size_ceil_div(whole->limit, size_of(parts * unit)), unit);
    Loops pieces = {0};
    Size piece =
        loops_add(g, &pieces,
                  size_is_constant(length) ? size_ceil_div(whole->limit, length) : size_of(parts));
    Loops inner = {0};
    Size position = size_add(size_mul(piece, length), loops_add(g, &inner, length));
    for (int i = 1; i < stage->inner.count; i++) {
        loops_push(&inner, stage->inner.items[i]);
    }
    Loops loops = pieces;
    EACH(loop, stage->loops) {
        loops_push(&loops, *loop);
    }
    DType dtype = stage_result_dtype(stage);
    Stage *partial = stage_filling(g, dtype, &loops, term_result(g->terms, dtype));
    partial->kind = stage->kind;
    partial->combiner = stage->combiner;
    partial->inner = inner;
    for (int i = 0; i < MAX_OPERANDS && stage->operands[i]; i++) {
        partial->operands[i] = term_guard(size_lt(position, whole->limit),
                                          term_with(stage->operands[i], whole, position),
                                          term_identity(g->terms, stage->combiner, dtype));
    }
    stage_add_origins(g, partial, stage->origins);
    stage->kind = STAGE_REDUCE;
    stage->inner = pieces;
    stage->operands[0] = stage_load(g, partial);
    stage->operands[1] = NULL;
    return partial;
}
