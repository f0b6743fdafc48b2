/* The course of tuning: profile, search, and confirm the leaders in the whole program. */
#include "base/clock.h"
#include "compiler/tuning/tuner.h"

#include <math.h>

enum { PROFILE_LAPS = 3 };

static const double lap_seconds = 2;           /* for the final race, beyond its least laps */
static const double first_build_seconds = 0.2; /* a guess, for one trial */

static void free_error(void *error) {
    pf_error_free(error);
}

const char *keep_message(Arena *arena, pf_error *error) {
    arena_defer(arena, free_error, error);
    return pf_error_message(error);
}

/* A device that cannot hold the program twice has the two versions one after the other. */
static bool has_room_for_two(const Version *version) {
    return version->device->peak_bytes < version->device->info.memory_bytes / 8 * 3;
}

/* Gives the seconds that one lap took. */
static double profile(Tuner *t, Version *incumbent) {
    const bool stays = has_room_for_two(incumbent);
    const int laps = stays ? PROFILE_LAPS : 2 * LEAST_LAPS;
    const double start = seconds_now();
    for (int lap = 0; lap < laps; lap++) {
        version_run_lap(t, incumbent);
    }
    for (int i = 0; i < t->layers.count; i++) {
        t->layers.items[i].seconds = laps_least(&incumbent->laps[i]);
    }
    if (!stays) {
        version_unload(incumbent);
    }
    return (seconds_now() - start) / laps;
}

static void race_versions(const Tuner *t, const Version *incumbent, const Version *challenger) {
    const double end = fmin(seconds_now() + lap_seconds, t->end);
    const int most = incumbent->executable ? MOST_LAPS : incumbent->laps->count;
    for (int i = 0; incumbent->executable && i <= t->layers.count; i++) {
        incumbent->laps[i].count = 0;
    }
    for (int lap = 0; lap < most && (lap < 2 * LEAST_LAPS || seconds_now() < end); lap++) {
        if (incumbent->executable) {
            version_run_lap(t, incumbent);
        }
        version_run_lap(t, challenger);
    }
}

static void add_laps(Laps *total, const Laps *part) {
    total->count = part->count;
    for (int lap = 0; lap < part->count; lap++) {
        total->seconds[lap] += part->seconds[lap];
    }
}

static bool has_new_leader(const Layer *layer) {
    return !string_equal(layer->record->leader, layer->record->kept);
}

/* Gives up the leaders that are no faster in their places, and all of them if the rest of the
 * program loses more than they gain. Gives the whole program's laps before and after. */
static void sift_leaders(Tuner *t, const Version *incumbent, const Version *challenger,
                         Laps whole[2]) {
    const bool agree = versions_agree(incumbent, challenger);
    if (!agree) {
        tell(&t->listener, t->arena, PF_MESSAGE_NOTICE,
             "tuning dropped all that it found: together they change the program's answer");
    }
    bool *gains = NEW_ARRAY(t->arena, bool, t->layers.count + 1);
    for (int i = 0; i <= t->layers.count; i++) {
        const bool changed = i < t->layers.count && has_new_leader(&t->layers.items[i]);
        gains[i] = agree && changed && is_faster(&challenger->laps[i], &incumbent->laps[i]);
        add_laps(&whole[0], &incumbent->laps[i]);
        add_laps(&whole[1], &(changed && !gains[i] ? incumbent : challenger)->laps[i]);
    }
    for (int i = 0; i < t->layers.count; i++) {
        Record *record = t->layers.items[i].record;
        if (has_new_leader(&t->layers.items[i]) && (!gains[i] || is_faster(&whole[0], &whole[1]))) {
            record->leader = record->kept;
            record_save(t->records, record);
        }
    }
}

static void confirm(Tuner *t, const Version *incumbent) {
    tell(&t->listener, t->arena, PF_MESSAGE_PROGRESS, "tuning: racing the whole program");
    const Version *challenger = version_new(t, leading_picks);
    race_versions(t, incumbent, challenger);
    Laps whole[2] = {0};
    sift_leaders(t, incumbent, challenger, whole);
    bool changed = false;
    for (int i = 0; i < t->layers.count; i++) {
        const Layer *layer = &t->layers.items[i];
        if (has_new_leader(layer)) {
            changed = true;
            layer->record->kept = layer->record->leader;
            record_save(t->records, layer->record);
            tell(&t->listener, t->arena, PF_MESSAGE_NOTICE,
                 "tuning kept %s for %s: %.3f ms in place of %.3f",
                 *layer->record->kept ? layer->record->kept : "the default", layer->label,
                 1e3 * laps_median(&challenger->laps[i]), 1e3 * laps_median(&incumbent->laps[i]));
        }
    }
    if (changed) {
        tell(&t->listener, t->arena, PF_MESSAGE_NOTICE,
             "tuning brought the kernels of a run from %.3f ms to %.3f ms",
             1e3 * laps_median(&whole[0]), 1e3 * laps_median(&whole[1]));
    }
}

static void search_and_confirm(void *tuner) {
    Tuner *t = tuner;
    tell(&t->listener, t->arena, PF_MESSAGE_PROGRESS, "tuning: profiling the program");
    const double start = seconds_now();
    Version *incumbent = version_new(t, kept_picks);
    /* Leaves time to build the challenger and race it. */
    const double build_seconds = seconds_now() - start;
    t->search_end = t->end - build_seconds - 4 * LEAST_LAPS * profile(t, incumbent);
    const bool exhausted = search(t);
    bool leads = false;
    EACH(layer, t->layers) {
        leads |= has_new_leader(layer);
    }
    if (leads) {
        confirm(t, incumbent);
    }
    tell(&t->listener, t->arena, PF_MESSAGE_NOTICE, "tuning tried %d candidates and dropped %d; %s",
         t->tried, t->dropped,
         exhausted ? "none is left to try" : "more time would let it go on from here");
}

void tune(const Program *program, Records *records, const CodegenOptions *codegen,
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
