/* Builds candidates for some layers together, checks their answers against the default schedule's,
 * and races them with the layer's leader. The weights are the model's; other data is made up. */
#include "base/clock.h"
#include "base/discrepancy.h"
#include "compiler/tuning/tuner.h"
#include "runtime/tensors.h"

#include <string.h>

enum { PERIOD = 4093 /* of made-up data: a prime, so that no two rows are alike */ };

static const double hopeless = 1.15; /* times the leader's best lap */
static const double race_seconds = 0.5;

typedef struct Runner {
    Candidate *candidate; /* NULL for the default, and for the leader */
    const Site *trial;
    const char *fault;
    Laps laps;
} Runner;

/* The default comes first. */
typedef struct Race {
    Layer *layer;
    int leader;
    VEC(Runner) runners;
} Race;

typedef struct Bench {
    Tuner *t;
    Device *device; /* all else lives in its arena */
    Candidate *candidates;
    int count;
    VEC(Race) races;
    Plan *plan;
    const Module *module;
    Region *regions;
    Workspace *workspace;
} Bench;

typedef struct Contents {
    int buffer;
    Tensor tensor;
} Contents;

typedef VEC(Contents) Snapshot;

static void enter(Bench *b, Sites *trials, Candidate *candidate, const char *picks) {
    Race *race = &b->races.items[b->races.count - 1];
    PUSH(b->device->arena, race->runners, (Runner){candidate});
    PUSH(b->device->arena, *trials,
         (Site){.picks = picks,
                .first_stage = race->layer->first_stage,
                .stage_count = race->layer->stage_count});
}

static Sites enter_all(Bench *b) {
    Sites trials = {0};
    for (Candidate *candidate = b->candidates; candidate < b->candidates + b->count; candidate++) {
        const char *leader = candidate->layer->record->leader;
        if (candidate == b->candidates || candidate->layer != candidate[-1].layer) {
            PUSH(b->device->arena, b->races, (Race){candidate->layer, *leader != '\0'});
            enter(b, &trials, NULL, "");
            if (*leader) {
                enter(b, &trials, NULL, leader);
            }
        }
        enter(b, &trials, candidate, candidate->picks);
    }
    const Site *trial = trials.items;
    EACH(race, b->races) {
        EACH(runner, race->runners) {
            runner->trial = trial++;
        }
    }
    return trials;
}

static void build(Bench *b) {
    Arena *arena = arena_new(b->device->arena);
    Sites trials = enter_all(b);
    CodegenOptions options = b->t->codegen;
    options.sites = &trials;
    Program *program = program_copy(b->device->arena, b->t->program);
    Plan *plan = b->plan = generate_trials(program, &b->device->info, &options);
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
    workspace_prepare(b->workspace);
}

static bool spills(const Bench *b, const Site *trial) {
    bool found = false;
    for (int i = trial->first_step; b->module->usages && i < trial->end_step; i++) {
        const Step *step = &b->plan->steps.items[i];
        found |=
            step->kind == STEP_LAUNCH && b->module->usages[step->kernel].spilled_vector_registers;
    }
    return found;
}

static double run_trial(const Bench *b, const Site *trial, bool timed) {
    double total = 0;
    for (int i = trial->first_step; i < trial->end_step; i++) {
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

static Tensor tensor_for(const Bench *b, Arena *arena, int buffer) {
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

/* For all that the trial reads and writes: so an element that is not written shows too. */
static Snapshot made_up_data(const Bench *b, Arena *arena, const Site *trial, bool positive) {
    Snapshot data = {0};
    bool *seen = NEW_ARRAY(arena, bool, b->plan->buffers.count);
    for (int i = trial->first_step; i < trial->end_step; i++) {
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

static Snapshot answer_of(const Bench *b, Arena *arena, const Site *trial, Snapshot data) {
    EACH(contents, data) {
        region_write(b->device, &b->regions[contents->buffer], contents->tensor.data,
                     tensor_bytes(&contents->tensor));
    }
    run_trial(b, trial, false);
    Snapshot answer = {0};
    EACH(buffer, trial->results) {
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
static void check_answers(const Bench *b, const Race *race, bool positive) {
    Arena *arena = arena_new(b->device->arena);
    const Site *standard = race->runners.items->trial;
    Snapshot data = made_up_data(b, arena, standard, positive);
    Snapshot want = answer_of(b, arena, standard, data);
    EACH(runner, race->runners) {
        Arena *scratch = arena_new(arena);
        if (runner->trial != standard && !runner->fault &&
            !answers_agree(answer_of(b, scratch, runner->trial, data), want)) {
            runner->fault = "its answer differs from the default's";
        }
        arena_free(scratch);
    }
    arena_free(arena);
}

static bool is_still_running(const Race *race, const Runner *runner) {
    const Runner *leader = &race->runners.items[race->leader];
    return !runner->fault && runner != leader &&
           (runner->laps.count < 2 ||
            laps_least(&runner->laps) < hopeless * laps_least(&leader->laps));
}

/* In turns, so that all meet the same disturbances. */
static void run_laps(const Bench *b, const Race *race) {
    const double end = seconds_now() + race_seconds;
    Runner *leader = &race->runners.items[race->leader];
    for (int lap = 0, rivals = 1;
         rivals && lap < MOST_LAPS && (lap < LEAST_LAPS || seconds_now() < end); lap++) {
        rivals = 0;
        leader->laps.seconds[leader->laps.count++] = run_trial(b, leader->trial, true);
        EACH(runner, race->runners) {
            if (runner->laps.count == lap && is_still_running(race, runner)) {
                runner->laps.seconds[runner->laps.count++] = run_trial(b, runner->trial, true);
                rivals++;
            }
        }
    }
}

static void judge(Tuner *t, Candidate *candidate, const char *fault) {
    candidate->judged = true;
    t->tried++;
    PUSH(t->records->arena, candidate->layer->record->tried, candidate->picks);
    if (fault) {
        t->dropped++;
        tell(&t->listener, t->arena, PF_MESSAGE_NOTICE, "tuning dropped %s for %s: %.*s",
             candidate->picks, candidate->layer->label, (int)strcspn(fault, "\n"), fault);
    }
}

static void settle(Tuner *t, const Race *race) {
    Layer *layer = race->layer;
    const Runner *leader = &race->runners.items[race->leader];
    const Runner *winner = leader;
    EACH(runner, race->runners) {
        bool wins = !runner->fault && is_faster(&runner->laps, &leader->laps);
        if (wins && (winner == leader || laps_median(&runner->laps) < laps_median(&winner->laps))) {
            winner = runner;
        }
        if (runner->candidate) {
            int *rank = &layer->alternatives.items[runner->candidate->alternative].rank;
            *rank = wins ? PROMISING : *rank == PROMISING ? 0 : *rank;
            judge(t, runner->candidate, runner->fault);
        }
    }
    if (winner != leader) {
        layer->seconds *= laps_median(&winner->laps) / laps_median(&leader->laps);
        layer->record->leader = winner->trial->picks;
    }
    learn_alternatives(t, layer, winner->trial);
    record_save(t->records, layer->record);
}

static void build_and_race(void *data) {
    Bench *b = data;
    build(b);
    EACH(race, b->races) {
        if (seconds_now() > b->t->search_end && race > b->races.items) {
            return;
        }
        EACH(runner, race->runners) {
            runner->fault =
                runner->candidate && spills(b, runner->trial) ? "it spills registers" : NULL;
        }
        check_answers(b, race, true);
        check_answers(b, race, false);
        run_laps(b, race);
        settle(b->t, race);
    }
}

void try_candidates(Tuner *t, Candidate *candidates, int count) {
    Bench bench = {t, borrow_device(t), candidates, count};
    pf_error *error = guard(build_and_race, &bench);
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
        judge(t, candidates, fault);
        record_save(t->records, candidates->layer->record);
        return;
    }
    /* Halves, until the one that fails is alone. */
    const int halves[] = {0, count / 2, count};
    for (int i = 0; i < 2; i++) {
        if (halves[i] < halves[i + 1] && seconds_now() < t->search_end) {
            try_candidates(t, candidates + halves[i], halves[i + 1] - halves[i]);
        }
    }
}
