#include "codegen/variants.h"

#include "codegen/emit/condition.h"
#include "codegen/knobs/knob.h"
#include "codegen/library.h"
#include "codegen/stages/fuse.h"
#include "codegen/stages/pack.h"
#include "codegen/stages/schedules.h"

enum { MAX_CLASSES = 4 };

/* A class has the row counts from `least` to just below the `least` of the class before it. */
typedef struct ClassLimit {
    int64_t least, typical;
} ClassLimit;

/* They are few, since each costs compile time. */
static const ClassLimit cpu_classes[MAX_CLASSES] = {{513, 1536}, {4, 64}, {2, 3}, {0, 1}};
static const ClassLimit gpu_classes[MAX_CLASSES] = {{1025, 4096}, {129, 512}, {4, 64}, {0, 1}};

typedef struct TaskVariant {
    SizeClass size_class;
    bool wide_indices;
    PlanMark start, end;
    Size index_bound;
    int stage_count;
    TuningTask *task;
} TaskVariant;

/* The largest class comes first, and decides how the weights are laid out. */
typedef struct TaskVariants {
    Size rows; /* constant if the task has no classes */
    int count;
    TaskVariant items[MAX_CLASSES];
} TaskVariants;

/* The points of the loops that only this operand uses. */
static Size side_length(const Stage *stage, int operand) {
    Size length = size_of(1);
    EACH(loop, stage->loops) {
        if (term_uses(stage->operands[operand], *loop) &&
            !term_uses(stage->operands[!operand], *loop)) {
            length = size_mul(length, (*loop)->limit);
        }
    }
    return length;
}

static Size rows_of(const Codegen *g, const Stage *stage) {
    if (stage->kind == STAGE_ATTENTION) {
        return stage->attention.query->limit;
    }
    /* On a CPU, how an image convolution's weights are transformed depends on its size. */
    if (stage->kind != STAGE_CONTRACT ||
        (g->schedules == &cpu_schedules && stage->inner.count > 2)) {
        return size_of(0);
    }
    Size rows = side_length(stage, 0);
    return size_is_constant(rows) ? side_length(stage, 1) : rows;
}

static TaskVariants list_variants(const Codegen *g, const Stage *stage) {
    TaskVariants all = {rows_of(g, stage)};
    if (size_is_constant(all.rows)) {
        all.count = 1;
        return all;
    }
    const ClassLimit *limits = g->schedules == &cpu_schedules ? cpu_classes : gpu_classes;
    Range left = size_range(all.rows);
    left.min = left.min > 0 ? left.min : 0;
    left.max = left.max > 0 ? left.max : 0;
    for (int i = 0; left.min <= left.max; i++) {
        if (limits[i].least <= left.max) {
            Range range = {limits[i].least > left.min ? limits[i].least : left.min, left.max};
            all.items[all.count].size_class = (SizeClass){all.count, range, limits[i].typical};
            all.count++;
            left.max = range.min - 1;
        }
    }
    return all;
}

static void take_back(Codegen *g, PlanMark mark) {
    for (int i = mark.steps; i < g->plan->steps.count; i++) {
        g->plan->steps.items[i] = (Step){0};
    }
    g->plan->steps.count = mark.steps;
    if (g->plan->buffers.count > mark.plan_buffers) {
        g->plan->buffers.count = mark.plan_buffers;
        EACH(position, g->plan_positions) {
            *position = *position < mark.plan_buffers ? *position : -1;
        }
    }
}

static bool adds_weights(const Codegen *g, const TaskVariant *variant) {
    for (int i = variant->start.plan_buffers; i < variant->end.plan_buffers; i++) {
        if (g->plan->buffers.items[i].role == BUFFER_CONSTANT) {
            return true;
        }
    }
    return false;
}

/* Notes the knobs' choices on the steps, for reports. A choice goes to the next launch that does
 * arithmetic, since launches before that only copy its operands. */
static void describe_choices(Codegen *g, const TaskVariant *variant) {
    const TileReductions *reductions = &g->options.tile_reductions;
    for (int i = variant->start.steps, next = 0; i < variant->end.steps; i++) {
        Step *step = &g->plan->steps.items[i];
        if (size_is(step->flops, 0) && i + 1 < variant->end.steps) {
            continue;
        }
        Text text = {.arena = g->plan_arena};
        for (; next < g->choices.count && g->choices.items[next].step <= i; next++) {
            text_printf(&text, "%s%s", text.length ? " " : "", g->choices.items[next].entry);
        }
        if (text.length && i < reductions->count && reductions->items[i]) {
            text_printf(&text, ", then shrunk %d-fold to fit the registers",
                        1 << reductions->items[i]);
        }
        step->message = text.length ? text_string(&text) : NULL;
    }
}

/* With few rows a contraction may be better as a reduction, which is then prepared as one. */
static void prepare_if_reduced(Codegen *g, Stage *stage) {
    Stage *prepared = stage_copy(g, stage);
    Stages before = {0};
    g->schedules->prepare(g, prepared, &before);
    if (prepared->kind != STAGE_REDUCE) {
        return;
    }
    EACH(earlier, before) {
        stage_tidy_loops(g, *earlier);
        g->schedules->schedule_map(g, *earlier);
    }
    stage_tidy_loops(g, prepared);
    *stage = *prepared;
    stage->alone = true;
}

/* `stage` is a copy of the one at `first`, since schedules change what they are given. */
static void schedule_as(Codegen *g, int first, Stage stage, Size rows, TaskVariant *variant) {
    Stage *original = g->stages.items[first];
    stage.origins.capacity = 0;
    stage.alone |= !size_is_constant(rows); /* all classes must take the same stages */
    g->stages.items[first] = &stage;
    g->size_class = variant->size_class;
    g->wide_indices = variant->wide_indices;
    g->index_bound = size_of(0);
    g->choices.count = 0;
    variant->start = mark_plan(g);
    guess_within(rows, variant->size_class.rows, variant->size_class.typical);
    if (stage.kind == STAGE_CONTRACT || stage.kind == STAGE_ATTENTION) {
        task_open(g, first, 1);
    }
    if (variant->size_class.number && stage.kind == STAGE_CONTRACT) {
        prepare_if_reduced(g, &stage);
    }
    variant->stage_count = schedule_by_library(g, &stage) ? 1 : g->schedules->schedule(g, first);
    variant->task = task_close(g, variant->stage_count);
    variant->end = mark_plan(g);
    describe_choices(g, variant);
    guess_as_usual(rows);
    variant->index_bound = g->index_bound;
    g->stages.items[first] = original;
}

static void schedule_largest(Codegen *g, int first, TaskVariants *all) {
    g->packings.count = 0;
    schedule_as(g, first, *g->stages.items[first], all->rows, &all->items[0]);
}

/* Returns false if it needs weights in another layout than the largest class's. */
static bool schedule_smaller(Codegen *g, int first, Size rows, TaskVariant *variant) {
    Stage stage = *g->stages.items[first];
    schedule_as(g, first, stage, rows, variant);
    if (!adds_weights(g, variant)) {
        return true;
    }
    const int divisions = stage_division_count(g, &stage);
    const bool is_packed = read_packed_weights(g, &stage);
    stage_tidy_loops(g, &stage);
    /* Tries again on the largest class's packed weights, unless addressing those takes more
     * divisions, which would rule out vector loads. */
    if (is_packed && stage_division_count(g, &stage) <= divisions) {
        take_back(g, variant->start);
        schedule_as(g, first, stage, rows, variant);
    }
    return !adds_weights(g, variant);
}

static bool calls_library(const Codegen *g, const TaskVariant *variant) {
    for (int i = variant->start.steps; i < variant->end.steps; i++) {
        if (g->plan->steps.items[i].kind == STEP_MATMUL) {
            return true;
        }
    }
    return false;
}

/* A class that would need a second copy of the weights is dropped, and the next larger class serves
 * its rows. */
static void schedule_classes(Codegen *g, int first, TaskVariants *all) {
    schedule_largest(g, first, all);
    const bool has_others = !calls_library(g, &all->items[0]);
    int kept = 1;
    for (int i = 1; i < all->count && has_others; i++) {
        TaskVariant variant = all->items[i];
        if (schedule_smaller(g, first, all->rows, &variant)) {
            all->items[kept++] = variant;
        } else {
            take_back(g, variant.start);
        }
    }
    all->count = kept;
}

static Size indices_fit(const TaskVariant *variant) {
    return size_lt(variant->index_bound, size_of(INT32_MAX));
}

static Size is_in_class(const TaskVariants *all, const TaskVariant *variant) {
    Size holds = size_of(1);
    if (variant > all->items) {
        holds = size_le(all->rows, size_of(variant->size_class.rows.max));
    }
    if (variant < all->items + all->count - 1) {
        holds = size_and(holds, size_lt(size_of(variant[1].size_class.rows.max), all->rows));
    }
    return holds;
}

int schedule_variants(Codegen *g, int first) {
    TaskVariants all = list_variants(g, g->stages.items[first]);
    schedule_classes(g, first, &all);
    Size served = size_of(0);
    bool always_fits = true;
    EACH(variant, all) {
        Size condition = size_and(is_in_class(&all, variant), indices_fit(variant));
        run_only_if(g, variant->start, variant->end, condition);
        served = size_add(served, condition);
        always_fits &= size_is(indices_fit(variant), 1);
        if (variant->task && variant->task->alternatives.count) {
            PUSH(g->plan_arena, *g->options.tasks, *variant->task);
        }
    }
    if (!always_fits) {
        TaskVariant wide = {all.items[0].size_class, .wide_indices = true};
        g->packings.count = 0;
        schedule_as(g, first, *g->stages.items[first], all.rows, &wide);
        ENSURE(wide.stage_count == all.items[0].stage_count);
        run_only_if(g, wide.start, wide.end, size_eq(served, size_of(0)));
    }
    return all.items[0].stage_count;
}

static const char *config_of_trial(void *trial, const char *key) {
    (void)key;
    return ((const TuningTask *)trial)->config;
}

void schedule_trial_variant(Codegen *g, TuningTask *trial) {
    const CodegenOptions options = g->options;
    const int first = trial->first_stage;
    TaskVariants all = list_variants(g, g->stages.items[first]);
    TaskVariant *variant = &all.items[trial->size_class];
    if (variant != all.items) { /* the largest class is scheduled only to lay out the weights */
        schedule_largest(g, first, &all);
        g->plan->steps.count = all.items[0].start.steps;
    }
    g->options.config_for = config_of_trial;
    g->options.config_source = trial;
    if (variant == all.items) {
        schedule_largest(g, first, &all);
    } else {
        schedule_smaller(g, first, all.rows, variant);
    }
    ENSURE(variant->task && variant->stage_count == trial->stage_count);
    run_only_if(g, variant->start, variant->end, indices_fit(variant));
    *trial = *variant->task;
    g->options = options;
}

static bool runs_kernel(const Step *step) {
    return step->kind == STEP_LAUNCH || step->kind == STEP_UNDO;
}

void drop_unlaunched_kernels(Codegen *g) {
    Plan *plan = g->plan;
    int *places = NEW_ARRAY(g->arena, int, plan->kernels.count);
    EACH(step, plan->steps) {
        if (runs_kernel(step)) {
            places[step->kernel] = 1;
        }
    }
    int kept = 0;
    for (int i = 0; i < plan->kernels.count; i++) {
        const bool launched = places[i];
        plan->kernels.items[kept] = plan->kernels.items[i];
        places[i] = kept;
        kept += launched;
    }
    plan->kernels.count = kept;
    EACH(step, plan->steps) {
        step->kernel = runs_kernel(step) ? places[step->kernel] : 0;
    }
}
