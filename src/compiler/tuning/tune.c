/* The course of tuning: profile, search, and confirm the best candidates in the whole program. */
#include "base/clock.h"
#include "compiler/tuning/tuner.h"

#include <math.h>

enum { PROFILE_REPETITIONS = 3 };

static const double repetition_seconds = 2; /* for the final benchmark, beyond its least timings */
static const double first_build_seconds = 0.2; /* a guess, for one trial */

static void free_error(void *error) {
    pf_error_free(error);
}

const char *keep_message(Arena *arena, pf_error *error) {
    arena_defer(arena, free_error, error);
    return pf_error_message(error);
}

/* A device that cannot hold the program twice runs the two versions one after the other. */
static bool has_room_for_two(const Version *version) {
    return version->device->peak_bytes < version->device->info.memory_bytes / 8 * 3;
}

/* Gives the seconds that one repetition took. */
static double profile(Tuner *t, Version *incumbent) {
    const bool stays = has_room_for_two(incumbent);
    const int timings = stays ? PROFILE_REPETITIONS : 2 * LEAST_REPETITIONS;
    const double start = seconds_now();
    for (int repetition = 0; repetition < timings; repetition++) {
        version_run_repetition(t, incumbent);
    }
    for (int i = 0; i < t->layers.count; i++) {
        t->layers.items[i].seconds = timings_least(&incumbent->timings[i]);
    }
    if (!stays) {
        version_unload(incumbent);
    }
    return (seconds_now() - start) / timings;
}

static void benchmark_versions(const Tuner *t, const Version *incumbent,
                               const Version *challenger) {
    const double end = fmin(seconds_now() + repetition_seconds, t->end);
    const int most = incumbent->executable ? MOST_REPETITIONS : incumbent->timings->count;
    for (int i = 0; incumbent->executable && i <= t->layers.count; i++) {
        incumbent->timings[i].count = 0;
    }
    for (int repetition = 0;
         repetition < most && (repetition < 2 * LEAST_REPETITIONS || seconds_now() < end);
         repetition++) {
        if (incumbent->executable) {
            version_run_repetition(t, incumbent);
        }
        version_run_repetition(t, challenger);
    }
}

static void add_timings(Timings *total, const Timings *part) {
    total->count = part->count;
    for (int repetition = 0; repetition < part->count; repetition++) {
        total->seconds[repetition] += part->seconds[repetition];
    }
}

static bool has_new_best(const Layer *layer) {
    return !string_equal(layer->record->best, layer->record->kept);
}

/* Drops each layer's best candidate unless it is also faster inside the program, and all of them if
 * the rest of the program loses more than they gain. Gives the whole program's timings before and
 * after. */
static void sift_best(Tuner *t, const Version *incumbent, const Version *challenger,
                      Timings whole[2]) {
    const bool agree = versions_agree(incumbent, challenger);
    if (!agree) {
        tell(&t->listener, t->arena, PF_MESSAGE_NOTICE,
             "tuning dropped all that it found: together they change the program's answer");
    }
    bool *gains = NEW_ARRAY(t->arena, bool, t->layers.count + 1);
    for (int i = 0; i <= t->layers.count; i++) {
        const bool changed = i < t->layers.count && has_new_best(&t->layers.items[i]);
        gains[i] = agree && changed && is_faster(&challenger->timings[i], &incumbent->timings[i]);
        add_timings(&whole[0], &incumbent->timings[i]);
        add_timings(&whole[1], &(changed && !gains[i] ? incumbent : challenger)->timings[i]);
    }
    for (int i = 0; i < t->layers.count; i++) {
        TuningRecord *record = t->layers.items[i].record;
        if (has_new_best(&t->layers.items[i]) && (!gains[i] || is_faster(&whole[0], &whole[1]))) {
            record->best = record->kept;
            record_save(t->records, record);
        }
    }
}

static void confirm(Tuner *t, const Version *incumbent) {
    tell(&t->listener, t->arena, PF_MESSAGE_PROGRESS, "tuning: racing the whole program");
    const Version *challenger = version_new(t, best_config);
    benchmark_versions(t, incumbent, challenger);
    Timings whole[2] = {0};
    sift_best(t, incumbent, challenger, whole);
    bool changed = false;
    for (int i = 0; i < t->layers.count; i++) {
        const Layer *layer = &t->layers.items[i];
        if (has_new_best(layer)) {
            changed = true;
            layer->record->kept = layer->record->best;
            record_save(t->records, layer->record);
            tell(&t->listener, t->arena, PF_MESSAGE_NOTICE,
                 "tuning kept %s for %s: %.3f ms in place of %.3f",
                 *layer->record->kept ? layer->record->kept : "the default", layer->label,
                 1e3 * timings_median(&challenger->timings[i]),
                 1e3 * timings_median(&incumbent->timings[i]));
        }
    }
    if (changed) {
        tell(&t->listener, t->arena, PF_MESSAGE_NOTICE,
             "tuning brought the kernels of a run from %.3f ms to %.3f ms",
             1e3 * timings_median(&whole[0]), 1e3 * timings_median(&whole[1]));
    }
}

static void search_and_confirm(void *tuner) {
    Tuner *t = tuner;
    tell(&t->listener, t->arena, PF_MESSAGE_PROGRESS, "tuning: profiling the program");
    const double start = seconds_now();
    Version *incumbent = version_new(t, kept_config);
    /* Leaves time to build the challenger and benchmark it. */
    const double build_seconds = seconds_now() - start;
    t->search_end = t->end - build_seconds - 4 * LEAST_REPETITIONS * profile(t, incumbent);
    const bool exhausted = search(t);
    bool leads = false;
    EACH(layer, t->layers) {
        leads |= has_new_best(layer);
    }
    if (leads) {
        confirm(t, incumbent);
    }
    tell(&t->listener, t->arena, PF_MESSAGE_NOTICE, "tuning tried %d candidates and dropped %d; %s",
         t->tried, t->dropped,
         exhausted ? "none is left to try" : "more time would let it go on from here");
}

void tune(const Program *program, TuningRecords *records, const CodegenOptions *codegen,
          const pf_options *options) {
    Tuner t = {.arena = arena_new(records->device->arena),
               .program = program,
               .records = records,
               .codegen = *codegen,
               .inputs = options->inputs,
               .listener = listener_of(options),
               .end = seconds_now() + options->tune_seconds,
               .seconds_to_build = first_build_seconds};
    pf_error *error = guard(search_and_confirm, &t);
    device_drain(records->device);
    if (error) {
        tell(&t.listener, t.arena, PF_MESSAGE_NOTICE, "tuning stopped: %s",
             keep_message(t.arena, error));
    }
    arena_free(t.arena);
}
