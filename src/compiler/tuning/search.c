/* Which candidates to try next. Each differs from its layer's best in one entry. */
#include "base/clock.h"
#include "compiler/tuning/tuner.h"

#include <limits.h>
#include <math.h>
#include <string.h>

enum {
    OF_ONE_LAYER = 6, /* in one build; the default and the best are built beside them */
    MOST_IN_A_BUILD = 32,
    MOST_BYTES = 1 << 30,
    MOST_TRIES = 2,       /* of one entry: a second try, in case it suits a later best config */
    RANKS = 100,          /* more than any knob has */
    LIBRARY_SECONDS = 20, /* that a library may take to compile its own kernels */
};

typedef struct SearchRound {
    Arena *arena;
    VEC(Candidate) candidates;
    int builds; /* of trials: the candidates, and what they are compared with */
    int64_t bytes;
} SearchRound;

static size_t entry_length(const char *entry) {
    return strcspn(entry, " ");
}

static bool has_entry(const char *config, const char *entry) {
    const char *found = config_find(config, entry);
    return found && entry_length(found) == strlen(entry) && string_starts_with(found, entry);
}

/* Any other entry also removes LIBRARY_CONFIG, under which it would have no effect. */
static const char *config_with(Arena *arena, const char *config, const char *entry) {
    const char *replaced = config_find(config, entry);
    const char *library = config_find(config, LIBRARY_CONFIG);
    Text text = {.arena = arena};
    for (const char *at = config; *at; at += entry_length(at), at += strspn(at, " ")) {
        if (at != replaced && at != library) {
            text_printf(&text, "%.*s ", (int)entry_length(at), at);
        }
    }
    text_printf(&text, "%s", entry);
    return text_string(&text);
}

static double seconds_left(const Tuner *t) {
    return t->search_end - seconds_now();
}

static bool is_in_round(const SearchRound *round, const Layer *layer, int alternative) {
    EACH(candidate, round->candidates) {
        if (candidate->layer == layer && candidate->alternative == alternative) {
            return true;
        }
    }
    return false;
}

/* The lowest goes first. INT_MAX for an alternative that is not to be tried. */
static int turn_of(Tuner *t, const SearchRound *round, const Layer *layer, int position) {
    const Alternative *alternative = &layer->alternatives.items[position];
    const TuningRecord *record = layer->record;
    const char *config = config_with(round->arena, record->best, alternative->entry);
    bool done = has_entry(record->best, alternative->entry) || is_in_round(round, layer, position);
    int tries = 0;
    EACH(earlier, record->tried) {
        done |= string_equal(*earlier, config);
        tries += has_entry(*earlier, alternative->entry);
    }
    if (done || (tries >= MOST_TRIES && alternative->rank != PROMISING)) {
        return INT_MAX;
    }
    if (!string_equal(alternative->entry, LIBRARY_CONFIG)) {
        return tries * RANKS + alternative->rank;
    }
    /* The library's kernels are written for GPUs, so on a CPU it is tried last. */
    bool usable = !tries && seconds_left(t) >= LIBRARY_SECONDS && records_have_library(t->records);
    return !usable ? INT_MAX : t->records->device->info.kind == PF_DEVICE_CPU ? RANKS - 1 : 0;
}

static int next_alternative(Tuner *t, const SearchRound *round, const Layer *layer) {
    int next = -1;
    int earliest = INT_MAX;
    for (int i = 0; i < layer->alternatives.count; i++) {
        int turn = turn_of(t, round, layer, i);
        if (turn < earliest) {
            earliest = turn;
            next = i;
        }
    }
    return next;
}

/* Each candidate may pack the layer's weights in a way of its own. */
static void add_candidates(Tuner *t, SearchRound *round, Layer *layer, int most_builds) {
    int64_t room = t->records->device->info.memory_bytes / 8;
    room = room < MOST_BYTES ? room : MOST_BYTES;
    for (int count = 0; count < OF_ONE_LAYER; count++) {
        int builds = count ? 1 : 2 + (*layer->record->best != '\0');
        int next = next_alternative(t, round, layer);
        if (next < 0 || round->builds + builds > most_builds ||
            (round->bytes + builds * layer->bytes > room && round->builds)) {
            return;
        }
        round->builds += builds;
        round->bytes += builds * layer->bytes;
        const char *entry = layer->alternatives.items[next].entry;
        PUSH(round->arena, round->candidates,
             (Candidate){layer, next, config_with(t->records->arena, layer->record->best, entry)});
    }
}

/* Time goes to layers in proportion to their share of a run. */
static double urgency(const Layer *layer) {
    return layer->seconds / (OF_ONE_LAYER + layer->record->tried.count);
}

static SearchRound plan_round(Tuner *t, int most_builds) {
    SearchRound round = {arena_new(t->arena)};
    bool *seen = NEW_ARRAY(round.arena, bool, t->layers.count);
    double first = 0;
    for (;;) {
        Layer *next = NULL;
        EACH(layer, t->layers) {
            if (!seen[layer - t->layers.items] && (!next || urgency(layer) > urgency(next))) {
                next = layer;
            }
        }
        /* A layer that is far less urgent would only make the others wait. */
        if (!next || urgency(next) <= first / 8) {
            return round;
        }
        seen[next - t->layers.items] = true;
        add_candidates(t, &round, next, most_builds);
        first = round.builds ? fmax(first, urgency(next)) : 0;
    }
}

static bool is_exhausted(Tuner *t) {
    SearchRound round = plan_round(t, MOST_IN_A_BUILD);
    arena_free(round.arena);
    return !round.builds;
}

bool search(Tuner *t) {
    for (int most = OF_ONE_LAYER + 1;; most = MOST_IN_A_BUILD) {
        double start = seconds_now();
        double affordable = fmax(seconds_left(t), 0) / t->seconds_to_build;
        SearchRound round = plan_round(t, (int)fmin(most, affordable));
        if (!round.builds) {
            return is_exhausted(t);
        }
        tell(&t->listener, round.arena, PF_MESSAGE_PROGRESS,
             "tuning %s; %d candidates tried, %.0f s left", round.candidates.items->layer->label,
             t->tried, t->end - start);
        try_candidates(t, round.candidates.items, round.candidates.count);
        t->seconds_to_build = (seconds_now() - start) / round.builds;
        arena_free(round.arena);
    }
}
