/* A version of the whole program, run on the user's inputs with a time for each layer. It has its
 * own state and joins no other ranks, so nobody can tell that it ran. */
#include "base/discrepancy.h"
#include "compiler/spills/retry.h"
#include "compiler/tuning/tuner.h"
#include "runtime/tensors.h"

typedef struct LoadingVersion {
    Tuner *t;
    Version *version;
    Arena *scratch;
} LoadingVersion;

Device *borrow_device(const Tuner *t) {
    Arena *arena = arena_new(t->arena);
    Device *device = arena_copy(arena, t->records->device, 1, sizeof *device);
    device->pool = NULL;
    device->arena = arena;
    return device;
}

static const pf_kernel_usage *load(void *data, const Plan *plan) {
    const LoadingVersion *loading = data;
    Version *version = loading->version;
    if (version->executable) {
        arena_free(version->executable->arena);
    } else {
        tensors_check_as_inputs(loading->scratch, loading->t->inputs, plan);
    }
    version->executable =
        executable_new(version->device, plan, &loading->t->records->cache, &(Listener){0});
    return version->executable->module->usages;
}

void learn_alternatives(Tuner *t, Layer *layer, const TuningTask *task) {
    if (config_find(task->config, LIBRARY_CONFIG)) {
        return; /* its alternatives would be those of the maps around the library's step */
    }
    EACH(offered, task->alternatives) {
        bool known = false;
        EACH(alternative, layer->alternatives) {
            known |= string_equal(alternative->entry, offered->entry);
        }
        if (!known) {
            PUSH(t->arena, layer->alternatives,
                 (Alternative){string_copy(t->arena, offered->entry), offered->rank});
        }
    }
}

/* Gives the number of layers if none matches. */
static int find_layer(const Tuner *t, const TuningTask *task) {
    const TuningRecord *record = record_of(t->records, task->key);
    int position = 0;
    while (position < t->layers.count && t->layers.items[position].record != record) {
        position++;
    }
    return position;
}

static bool follows_data(const Executable *executable, const Step *step) {
    bool follows = solver_depends_on_data(executable->solver, step->groups);
    EACH(scalar, step->scalars) {
        follows |= solver_depends_on_data(executable->solver, *scalar);
    }
    EACH(buffer, step->buffers) {
        follows |= solver_depends_on_data(executable->solver,
                                          executable->plan->buffers.items[*buffer].count);
    }
    return follows;
}

static const char *input_sizes(const Tuner *t) {
    Text text = {.arena = t->records->arena};
    EACH(input, t->inputs->list) {
        for (int dim = 0; dim < (*input)->tensor.rank; dim++) {
            text_printf(&text, "%lld ", (long long)(*input)->tensor.sizes[dim]);
        }
    }
    return text_string(&text);
}

/* Skips a task that is for another size class than the inputs', or whose sizes depend on data,
 * since a trial could not know them. */
static void add_layer(Tuner *t, const Executable *executable, const TuningTask *task) {
    Layer layer = {record_of(t->records, task->key), string_copy(t->arena, task->label),
                   task->first_stage, task->stage_count, task->size_class};
    bool varies = false;
    bool runs = false;
    for (int i = task->first_step; i < task->end_step; i++) {
        const Step *step = &executable->plan->steps.items[i];
        if (follows_data(executable, step)) {
            return;
        }
        runs |= solver_extent(executable->solver, step->groups) > 0;
        varies |= !size_is_constant(step->bytes);
        layer.bytes += solver_extent(executable->solver, step->bytes);
    }
    if (!runs) {
        return;
    }
    TuningRecord *record = layer.record;
    const char *sizes = varies ? input_sizes(t) : "";
    if (!string_equal(record->sizes, sizes)) {
        *record = (TuningRecord){record->key, record->kept, record->kept, sizes};
    }
    learn_alternatives(t, &layer, task);
    PUSH(t->arena, t->layers, layer);
}

static const char *no_config(void *records, const char *key) {
    (void)records, (void)key;
    return "";
}

/* A task that the library computes offers no alternatives, so they are found by scheduling it
 * without a config. */
static void learn_from_defaults(Tuner *t, Program *program) {
    TuningTasks tasks = {0};
    CodegenOptions options = t->codegen;
    options.config_for = no_config;
    options.tasks = &tasks;
    generate_plan(program, &t->records->device->info, &options);
    EACH(task, tasks) {
        int layer = find_layer(t, task);
        if (layer < t->layers.count) {
            learn_alternatives(t, &t->layers.items[layer], task);
        }
    }
}

static void find_layers(Tuner *t, Program *program, const Executable *executable,
                        TuningTasks tasks) {
    bool uses_library = false;
    EACH(task, tasks) {
        uses_library |= config_find(task->config, LIBRARY_CONFIG) != NULL;
        if (find_layer(t, task) == t->layers.count) {
            add_layer(t, executable, task);
        }
    }
    if (uses_library) {
        learn_from_defaults(t, program);
    }
}

static void assign_steps(const Tuner *t, Version *version, TuningTasks tasks) {
    int steps = version->executable->plan->steps.count;
    version->layer_of_step = NEW_ARRAY(t->arena, int, steps);
    for (int i = 0; i < steps; i++) {
        version->layer_of_step[i] = t->layers.count;
    }
    EACH(task, tasks) {
        int layer = find_layer(t, task);
        for (int i = task->first_step; i < task->end_step; i++) {
            version->layer_of_step[i] = layer;
        }
    }
    version->timings = NEW_ARRAY(t->arena, Timings, t->layers.count + 1);
}

/* Run alone, its collectives give zeroes, for which a loop might never end. */
static bool may_wait_for_others(const Plan *plan) {
    bool loops = false;
    bool communicates = false;
    for (int i = 0; i < plan->steps.count; i++) {
        const Step *step = &plan->steps.items[i];
        loops |= step->kind == STEP_JUMP && step->destination <= i;
        communicates |= step->kind == STEP_START;
    }
    return loops && communicates;
}

static void take_answers(const Tuner *t, Version *version) {
    Executable *executable = version->executable;
    if (may_wait_for_others(executable->plan)) {
        fail(PF_UNSUPPORTED, "the program has both loops and collectives");
    }
    EACH(input, t->inputs->list) {
        executable_bind(executable, (*input)->name, &(*input)->tensor);
    }
    executable_run(executable, NULL);
    int count = executable->plan->outputs.count + executable->plan->mutated_inputs.count;
    for (int i = 0; i < count; i++) {
        Tensor answer = executable->results[i].tensor;
        if (answer.dtype != NO_DTYPE) {
            answer.data = arena_copy(t->arena, answer.data, tensor_bytes(&answer), 1);
            PUSH(t->arena, version->answers, answer);
        }
    }
}

Version *version_new(Tuner *t, const char *(*config_for)(void *records, const char *key)) {
    Version *version = NEW(t->arena, Version);
    version->device = borrow_device(t);
    LoadingVersion loading = {t, version, arena_new(t->arena)};
    Program *program = program_copy(loading.scratch, t->program);
    TuningTasks tasks = {0};
    CodegenOptions options = t->codegen;
    options.config_for = config_for;
    options.tasks = &tasks;
    compile_without_spills(program, version->device, options, &(Listener){0}, load, &loading);
    take_answers(t, version);
    if (!t->layers.count) {
        find_layers(t, program, version->executable, tasks);
    }
    assign_steps(t, version, tasks);
    arena_free(loading.scratch);
    return version;
}

void version_unload(Version *version) {
    arena_free(version->device->arena);
    version->device = NULL;
    version->executable = NULL;
}

void version_run_repetition(const Tuner *t, const Version *version) {
    Timeline timeline = {.arena = arena_new(t->arena)};
    state_reset(timeline.arena, version->executable->weights);
    executable_run(version->executable, &timeline);
    const int repetition = version->timings->count;
    for (Timings *timings = version->timings; timings <= version->timings + t->layers.count;
         timings++) {
        timings->seconds[timings->count++] = 0;
    }
    EACH(launch, timeline.launches) {
        version->timings[version->layer_of_step[launch->step]].seconds[repetition] +=
            launch->seconds + launch_seconds;
    }
    arena_free(timeline.arena);
}

bool versions_agree(const Version *a, const Version *b) {
    for (int i = 0; i < a->answers.count; i++) {
        Discrepancy found = discrepancy_of(&b->answers.items[i], &a->answers.items[i], 0);
        if (!found.same_type || found.wrong) {
            return false;
        }
    }
    return true;
}
