/* Finishes a kernel, merges it with an equal one, and adds its launch to the plan. */
#include "codegen/emit/builder.h"
#include "ir/graph.h"

#include <stdlib.h>

/* Keeps the statements and what they need. */
static void drop_unused(Kernel *k) {
    bool *needed = NEW_ARRAY(k->arena, bool, k->code.count);
    for (int i = k->code.count - 1; i >= 0; i--) {
        const pf_instruction *at = &k->code.items[i];
        needed[i] |= op_has(at->op, KOP_STATEMENT | KOP_OPENS);
        const Ref operands[] = {at->a, at->b, at->c};
        for (int o = 0; needed[i] && o < 3; o++) {
            needed[operands[o] < 0 ? i : operands[o]] = true;
        }
    }
    Ref *moved = NEW_ARRAY(k->arena, Ref, k->code.count);
    int kept = 0;
    for (int i = 0; i < k->code.count; i++) {
        pf_instruction at = k->code.items[i];
        Ref *operands[] = {&at.a, &at.b, &at.c};
        for (int o = 0; o < 3; o++) {
            *operands[o] = *operands[o] < 0 ? NO_REF : moved[*operands[o]];
        }
        moved[i] = kept;
        k->code.items[kept] = at;
        kept += needed[i];
    }
    k->code.count = kept;
}

/* Numbers the memories that are left by first use, and gives the step its arguments. */
static pf_kernel describe(Kernel *k, Step *step) {
    Codegen *g = k->g;
    pf_memory *memories = NEW_ARRAY(k->arena, pf_memory, k->memories.count);
    int *places = NEW_ARRAY(k->arena, int, k->memories.count); /* one more than its new number */
    int count = 0;
    EACH(instruction, k->code) {
        if (!op_has(instruction->op, KOP_ACCESSES)) {
            continue;
        }
        int *place = &places[instruction->imm.integer];
        KernelMemory memory = k->memories.items[instruction->imm.integer];
        if (!*place) {
            const Buffer *buffer = memory.buffer;
            pf_memory *described = &memories[count++];
            *place = count;
            described->space = buffer->space;
            described->dtype = storage_dtype(buffer->plan.dtype);
            described->written = memory.written;
            if (buffer->space == PF_SPACE_GLOBAL) {
                PUSH(g->plan_arena, step->buffers, buffer_in_plan(g, buffer));
                step->bytes = size_add(
                    step->bytes, size_times(buffer->plan.count, dtype_bytes(buffer->plan.dtype)));
            } else {
                described->count =
                    buffer->plan.count.constant > 1 ? buffer->plan.count.constant : 1;
            }
        }
        instruction->imm.integer = *place - 1;
    }
    EACH(scalar, k->scalars) {
        PUSH(g->plan_arena, step->scalars, *scalar);
    }
    return (pf_kernel){sizeof(pf_kernel), NULL,     k->group_size, k->scalars.count, count,
                       k->code.count,     memories, k->code.items};
}

static int intern_kernel(Kernel *k, pf_kernel kernel, const char *kind) {
    Codegen *g = k->g;
    Text key = {.arena = k->arena};
    text_printf(&key, "%d %d %d ", kernel.group_size, kernel.scalar_count, kernel.memory_count);
    text_append(&key, kernel.memories, (size_t)kernel.memory_count * sizeof(pf_memory));
    text_append(&key, kernel.instructions,
                (size_t)kernel.instruction_count * sizeof(pf_instruction));
    void **slot = map_slot(&g->kernels, key.data, key.length);
    if (!*slot) {
        *slot = arena_copy(g->arena, &g->plan->kernels.count, 1, sizeof(int));
        kernel.name = string_printf(g->plan_arena, "%s_%d", kind, g->plan->kernels.count);
        kernel.memories = arena_copy(g->plan_arena, kernel.memories, (size_t)kernel.memory_count,
                                     sizeof(pf_memory));
        kernel.instructions = arena_copy(g->plan_arena, kernel.instructions,
                                         (size_t)kernel.instruction_count, sizeof(pf_instruction));
        PUSH(g->plan_arena, g->plan->kernels, arena_copy(g->plan_arena, &kernel, 1, sizeof kernel));
    }
    return *(int *)*slot;
}

/* What the plan has of one node of the user's, or of one that passes merged from several. */
typedef struct KnownOrigin {
    int uses;
    int number;   /* in the plan */
    int position; /* among the origins of the latest step that has it */
} KnownOrigin;

static KnownOrigin *use_origin(Codegen *g, const void *key) {
    void **slot = map_slot(&g->origins, (const void *)&key, sizeof key);
    KnownOrigin *known = *slot = *slot ? *slot : NEW(g->arena, KnownOrigin);
    known->uses++;
    return known;
}

static void add_origin(Codegen *g, Step *step, const Node *node, const Meta *meta) {
    KnownOrigin *known = use_origin(g, meta->name ? (const void *)meta : node);
    if (known->uses == 1) {
        known->number = g->plan->origins.count;
        PUSH(g->plan_arena, g->plan->origins,
             (Origin){meta->name ? meta->name : node->name, meta->op ? meta->op : node->op->name,
                      meta_module(g->plan_arena, meta), meta_source_line(g->plan_arena, meta),
                      meta->custom});
    }
    if (known->position >= step->origins.count ||
        step->origins.items[known->position] != known->number) {
        known->position = step->origins.count;
        PUSH(g->plan_arena, step->origins, known->number);
    }
}

/* Passes may merge a thousand equal views into one, which then has a thousand readers. To keep the
 * plan small, only the first few readers list all the merged nodes. */
static int parts_to_list(Codegen *g, const Meta *meta) {
    enum { FEW = 16 };
    const bool abridged = meta->part_count > FEW && use_origin(g, meta->parts)->uses > FEW;
    return abridged || !meta->part_count ? 1 : meta->part_count;
}

static int by_position(const void *a, const void *b) {
    return ((const PlacedNode *)a)->position - ((const PlacedNode *)b)->position;
}

void step_add_origins(Codegen *g, Step *step, Stage *stage) {
    if (stage->origins.count) {
        qsort(stage->origins.items, (size_t)stage->origins.count, sizeof(PlacedNode), by_position);
    }
    EACH(origin, stage->origins) {
        const Meta *meta = origin->node->meta;
        for (int i = 0, count = parts_to_list(g, meta); i < count; i++) {
            add_origin(g, step, origin->node, meta->part_count ? meta->parts[i] : meta);
        }
    }
}

static Size stage_flops(const Stage *stage) {
    Size points = loops_total(&stage->loops);
    if (stage->kind == STAGE_ATTENTION) {
        const Attention *attention = &stage->attention;
        Size pairs = size_mul(size_div(points, attention->feature->limit), attention->key->limit);
        return size_times(
            size_mul(pairs, size_add(attention->depth->limit, attention->feature->limit)), 2);
    }
    if (stage->kind == STAGE_ATTENTION_GRADIENT) {
        /* Its own product, and for the query and the key one of the two that all share. */
        const Size own = size_mul(points, stage->inner.items[0]->limit);
        return size_times(own, stage->attention.gradient_of == OPERAND_VALUE ? 2 : 4);
    }
    int64_t each = stage->kind == STAGE_CONTRACT ? (stage->in_pairs ? 4 : 2)
                   : stage->operands[0]          ? 1 + term_count(stage->operands[0], TERM_OP)
                                                 : 0;
    Size last = size_times(points, stage->value ? term_count(stage->value, TERM_OP) : 0);
    return size_add(size_times(size_mul(points, loops_total(&stage->inner)), each), last);
}

void kernel_launch(Kernel *k, const char *kind, Stage *const *stages, int count) {
    Codegen *g = k->g;
    k_end_until(k, 1);
    drop_unused(k);
    Step step = {.kind = STEP_LAUNCH, .groups = k->groups};
    step.kernel = intern_kernel(k, describe(k, &step), kind);
    for (int i = 0; i < count; i++) {
        step_add_origins(g, &step, stages[i]);
        step.flops = size_add(step.flops, stage_flops(stages[i]));
    }
    PUSH(g->plan_arena, g->plan->steps, step);
    arena_free(k->arena);
}
