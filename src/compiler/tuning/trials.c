/* Builds candidates for some layers together, checks their answers against the default schedule's,
 * and benchmarks them with the layer's best. The weights are the model's; other data is made up. */
#include "base/clock.h"
#include "base/discrepancy.h"
#include "compiler/tuning/tuner.h"
#include "runtime/tensors.h"

#include <string.h>

enum { PERIOD = 4093 /* of made-up data: a prime, so that no two rows are alike */ };

/* A candidate this many times slower than the best is dropped. */
static const double hopeless = 1.15;
static const double benchmark_seconds = 0.5;

/* One config of a layer, built and timed apart from the rest of the program. */
typedef struct Trial {
    Candidate *candidate; /* NULL for the default, and for the best */
    const TuningTask *task;
    const char *fault;
    Timings timings;
} Trial;

/* The default comes first. */
typedef struct Benchmark {
    Layer *layer;
    int best;
    VEC(Trial) trials;
} Benchmark;

typedef struct TrialBatch {
    Tuner *t;
    Device *device; /* all else lives in its arena */
    Candidate *candidates;
    int count;
    VEC(Benchmark) benchmarks;
    Plan *plan;
    const Module *module;
    Region *regions;
    Workspace *workspace;
} TrialBatch;

typedef struct Contents {
    int buffer;
    Tensor tensor;
} Contents;

typedef VEC(Contents) Snapshot;

static void add_trial(TrialBatch *b, TuningTasks *tasks, Candidate *candidate, const char *config) {
    Benchmark *benchmark = &b->benchmarks.items[b->benchmarks.count - 1];
    PUSH(b->device->arena, benchmark->trials, (Trial){candidate});
    PUSH(b->device->arena, *tasks,
         (TuningTask){.config = config,
                      .first_stage = benchmark->layer->first_stage,
                      .stage_count = benchmark->layer->stage_count,
                      .size_class = benchmark->layer->size_class});
}

static TuningTasks list_trials(TrialBatch *b) {
    TuningTasks tasks = {0};
    for (Candidate *candidate = b->candidates; candidate < b->candidates + b->count; candidate++) {
        const char *best = candidate->layer->record->best;
        if (candidate == b->candidates || candidate->layer != candidate[-1].layer) {
            PUSH(b->device->arena, b->benchmarks, (Benchmark){candidate->layer, *best != '\0'});
            add_trial(b, &tasks, NULL, "");
            if (*best) {
                add_trial(b, &tasks, NULL, best);
            }
        }
        add_trial(b, &tasks, candidate, candidate->config);
    }
    const TuningTask *task = tasks.items;
    EACH(benchmark, b->benchmarks) {
        EACH(trial, benchmark->trials) {
            trial->task = task++;
        }
    }
    return tasks;
}

static void build(TrialBatch *b) {
    TuningTasks tasks = list_trials(b);
    CodegenOptions options = b->t->codegen;
    options.tasks = &tasks;
    Program *program = program_copy(b->device->arena, b->t->program);
    Plan *plan = b->plan = generate_trials(program, &b->device->info, &options);
    /* Newer than the program's arena, so that it is freed while the plan is still there. */
    Arena *arena = arena_new(b->device->arena);
    const Solver *solver = tensors_check_as_inputs(arena, b->t->inputs, plan);
    EACH(buffer, plan->buffers) {
        if (buffer->role == BUFFER_STATE) {
            buffer->count = size_of(solver_extent(solver, buffer->count));
        }
    }
    b->module = module_load(arena, b->device, plan, (Bytes){0}, &(Cache){0}, &(Listener){0});
    b->regions = NEW_ARRAY(arena, Region, plan->buffers.count);
    weights_upload(arena, b->device, plan, b->regions);
    b->workspace = workspace_new(arena, plan, b->module, solver, b->regions);
    workspace_prepare(b->workspace, arena);
}

static bool spills(const TrialBatch *b, const TuningTask *task) {
    bool found = false;
    for (int i = task->first_step; b->module->usages && i < task->end_step; i++) {
        const Step *step = &b->plan->steps.items[i];
        found |=
            step->kind == STEP_LAUNCH && b->module->usages[step->kernel].spilled_vector_registers;
    }
    return found;
}

static double run_task(const TrialBatch *b, const TuningTask *task, bool timed) {
    double total = 0;
    for (int i = task->first_step; i < task->end_step; i++) {
        pf_backend_launch *launch = workspace_launch(b->workspace, i);
        double seconds = 0;
        if (launch) {
            DEVICE_CALL(b->device, launch, launch, timed ? &seconds : NULL);
            total += seconds + launch_seconds;
        }
    }
    device_finish(b->device);
    return total;
}

static Tensor tensor_for(const TrialBatch *b, Arena *arena, int buffer) {
    const PlanBuffer *described = &b->plan->buffers.items[buffer];
    return tensor_new(arena, described->dtype, 1, &described->count.constant);
}

static void make_up(const Tensor *tensor, uint64_t seed, bool positive) {
    const size_t width = (size_t)dtype_bytes(tensor->dtype);
    const size_t bytes = tensor_bytes(tensor);
    uint8_t *data = tensor->data;
    size_t done = 0;
    for (; done < bytes && done < PERIOD * width; done += width) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        double share = (double)(seed >> 40) / (1 << 24);
        double real = positive ? 0.1 + share : 2 * share - 1;
        element_set_real(tensor->dtype, data + done,
                         dtype_is_float(tensor->dtype) ? real : (int)(4 * share));
    }
    for (; done < bytes; done *= 2) {
        memcpy(data + done, data, done < bytes - done ? done : bytes - done);
    }
}

/* Fills all that the task reads and writes, so that an element it fails to write shows up too. */
static Snapshot made_up_data(const TrialBatch *b, Arena *arena, const TuningTask *task,
                             bool positive) {
    Snapshot data = {0};
    bool *seen = NEW_ARRAY(arena, bool, b->plan->buffers.count);
    for (int i = task->first_step; i < task->end_step; i++) {
        EACH(buffer, b->plan->steps.items[i].buffers) {
            if (!seen[*buffer] && b->plan->buffers.items[*buffer].role == BUFFER_STATE) {
                seen[*buffer] = true;
                Tensor tensor = tensor_for(b, arena, *buffer);
                make_up(&tensor, (uint64_t)data.count << 32, positive);
                PUSH(arena, data, (Contents){*buffer, tensor});
            }
        }
    }
    return data;
}

static Snapshot answer_of(const TrialBatch *b, Arena *arena, const TuningTask *task,
                          Snapshot data) {
    EACH(contents, data) {
        region_write(b->device, &b->regions[contents->buffer], contents->tensor.data,
                     tensor_bytes(&contents->tensor));
    }
    run_task(b, task, false);
    Snapshot answer = {0};
    EACH(buffer, task->results) {
        Tensor tensor = tensor_for(b, arena, *buffer);
        region_read(b->device, &b->regions[*buffer], tensor.data, tensor_bytes(&tensor));
        device_finish(b->device);
        PUSH(arena, answer, (Contents){*buffer, tensor});
    }
    return answer;
}

static bool answers_agree(Snapshot got, Snapshot want) {
    for (int i = 0; i < want.count; i++) {
        const Tensor *a = &got.items[i].tensor;
        const Tensor *b = &want.items[i].tensor;
        if (memcmp(a->data, b->data, tensor_bytes(b)) != 0 && discrepancy_of(a, b, 0).wrong) {
            return false;
        }
    }
    return true;
}

/* Data of both signs tells the most, but a logarithm or a root turns it into NaN. */
static void check_answers(const TrialBatch *b, const Benchmark *benchmark, bool positive) {
    Arena *arena = arena_new(b->device->arena);
    const TuningTask *standard = benchmark->trials.items->task;
    Snapshot data = made_up_data(b, arena, standard, positive);
    Snapshot want = answer_of(b, arena, standard, data);
    EACH(trial, benchmark->trials) {
        Arena *scratch = arena_new(arena);
        if (trial->task != standard && !trial->fault &&
            !answers_agree(answer_of(b, scratch, trial->task, data), want)) {
            trial->fault = "its answer differs from the default's";
        }
        arena_free(scratch);
    }
    arena_free(arena);
}

static bool is_still_running(const Benchmark *benchmark, const Trial *trial) {
    const Trial *best = &benchmark->trials.items[benchmark->best];
    return !trial->fault && trial != best &&
           (trial->timings.count < 2 ||
            timings_least(&trial->timings) < hopeless * timings_least(&best->timings));
}

/* The candidates run in turns, so that all meet the same disturbances. */
static void run_repetitions(const TrialBatch *b, const Benchmark *benchmark) {
    const double end = seconds_now() + benchmark_seconds;
    Trial *best = &benchmark->trials.items[benchmark->best];
    for (int repetition = 0, running = 1; running && repetition < MOST_REPETITIONS &&
                                          (repetition < LEAST_REPETITIONS || seconds_now() < end);
         repetition++) {
        running = 0;
        best->timings.seconds[best->timings.count++] = run_task(b, best->task, true);
        EACH(trial, benchmark->trials) {
            if (trial->timings.count == repetition && is_still_running(benchmark, trial)) {
                trial->timings.seconds[trial->timings.count++] = run_task(b, trial->task, true);
                running++;
            }
        }
    }
}

static void mark_tried(Tuner *t, Candidate *candidate, const char *fault) {
    candidate->judged = true;
    t->tried++;
    PUSH(t->records->arena, candidate->layer->record->tried, candidate->config);
    if (fault) {
        t->dropped++;
        tell(&t->listener, t->arena, PF_MESSAGE_NOTICE, "tuning dropped %s for %s: %.*s",
             candidate->config, candidate->layer->label, (int)strcspn(fault, "\n"), fault);
    }
}

static void record_winner(Tuner *t, const Benchmark *benchmark) {
    Layer *layer = benchmark->layer;
    const Trial *best = &benchmark->trials.items[benchmark->best];
    const Trial *winner = best;
    EACH(trial, benchmark->trials) {
        bool wins = !trial->fault && is_faster(&trial->timings, &best->timings);
        if (wins && (winner == best ||
                     timings_median(&trial->timings) < timings_median(&winner->timings))) {
            winner = trial;
        }
        if (trial->candidate) {
            int *rank = &layer->alternatives.items[trial->candidate->alternative].rank;
            *rank = wins ? PROMISING : *rank == PROMISING ? 0 : *rank;
            mark_tried(t, trial->candidate, trial->fault);
        }
    }
    if (winner != best) {
        layer->seconds *= timings_median(&winner->timings) / timings_median(&best->timings);
        layer->record->best = winner->task->config;
    }
    learn_alternatives(t, layer, winner->task);
    record_save(t->records, layer->record);
}

static void build_and_benchmark(void *data) {
    TrialBatch *b = data;
    build(b);
    EACH(benchmark, b->benchmarks) {
        if (seconds_now() > b->t->search_end && benchmark > b->benchmarks.items) {
            return;
        }
        EACH(trial, benchmark->trials) {
            trial->fault =
                trial->candidate && spills(b, trial->task) ? "it spills registers" : NULL;
        }
        check_answers(b, benchmark, true);
        check_answers(b, benchmark, false);
        run_repetitions(b, benchmark);
        record_winner(b->t, benchmark);
    }
}

void try_candidates(Tuner *t, Candidate *candidates, int count) {
    TrialBatch bench = {t, borrow_device(t), candidates, count};
    pf_error *error = guard(build_and_benchmark, &bench);
    device_drain(bench.device);
    arena_free(bench.device->arena);
    if (!error) {
        return;
    }
    const char *fault = keep_message(t->arena, error);
    for (; count && candidates->judged; count--) {
        candidates++;
    }
    if (bench.count == 1 && count) {
        mark_tried(t, candidates, fault);
        record_save(t->records, candidates->layer->record);
        return;
    }
    /* Bisects the batch until the candidate that fails is alone. */
    const int halves[] = {0, count / 2, count};
    for (int i = 0; i < 2; i++) {
        if (halves[i] < halves[i + 1] && seconds_now() < t->search_end) {
            try_candidates(t, candidates + halves[i], halves[i + 1] - halves[i]);
        }
    }
}
