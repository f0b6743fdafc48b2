/* What the parts of tuning share.
 *
 * A profile of the whole program says where the time goes (whole.c). Candidates for those layers
 * (search.c) are built many at a time, checked and benchmarked on made-up data (trials.c). The
 * best candidates are kept if they are also faster in the whole program, on the real inputs
 * (tune.c). */
#ifndef COMPILER_TUNING_TUNER_H
#define COMPILER_TUNING_TUNER_H

#include "compiler/tuning/tune.h"
#include "runtime/executable.h"

/* All the tasks of the program that have one key. */
typedef struct Layer {
    TuningRecord *record;
    const char *label;
    int first_stage, stage_count, size_class; /* of one of the tasks */
    int64_t bytes;                            /* that it touches */
    double seconds;                           /* of all the tasks, in one run */
    VEC(Alternative) alternatives;
} Layer;

typedef struct Tuner {
    Arena *arena; /* a child of the device's */
    const Program *program;
    TuningRecords *records;
    CodegenOptions codegen;
    const pf_tensors *inputs;
    Listener listener;
    VEC(Layer) layers; /* complete once the first version is made */
    double end;        /* of all tuning, by seconds_now() */
    double search_end;
    double seconds_to_build; /* for one trial, as last seen */
    int tried, dropped;
} Tuner;

/* The same device with an arena and byte counts of its own, so that freeing that arena leaves no
 * trace of what was made on it. */
Device *borrow_device(const Tuner *t);

/* Gives the error's message, which then lives as long as the arena. */
const char *keep_message(Arena *arena, pf_error *error);

/* Times: timings.c */

enum { LEAST_REPETITIONS = 6, MOST_REPETITIONS = 25 };

/* What launching costs beyond the kernel's own time, so that one more launch is never free. */
static const double launch_seconds = 3e-6;

typedef struct Timings {
    int count;
    double seconds[MOST_REPETITIONS];
} Timings;

double timings_median(const Timings *timings);
double timings_least(const Timings *timings);
/* Whether, repetition for repetition, `a` is faster by a margin, and more often than chance
 * explains. */
bool is_faster(const Timings *a, const Timings *b);

/* The whole program: whole.c */

typedef struct Version {
    Device *device;
    Executable *executable; /* NULL once it is unloaded */
    int *layer_of_step;     /* the number of layers stands for a step that belongs to none */
    Timings *timings;       /* by layer, then the other steps */
    VEC(Tensor) answers;
} Version;

/* Compiles the program, and runs it once for its answers. The first call finds the layers. */
Version *version_new(Tuner *t, const char *(*config_for)(void *records, const char *key));
void version_unload(Version *version);
void version_run_repetition(const Tuner *t, const Version *version);
bool versions_agree(const Version *a, const Version *b);
void learn_alternatives(Tuner *t, Layer *layer, const TuningTask *task);

/* search.c, trials.c */

typedef struct Candidate {
    Layer *layer;
    int alternative; /* which of the layer's alternatives makes it differ from the best */
    const char *config;
    bool judged;
} Candidate;

/* Until search_end. Gives false if that left something untried. */
bool search(Tuner *t);
/* Tries them in one build, unless that fails, and updates the records. A layer's candidates must be
 * adjacent. */
void try_candidates(Tuner *t, Candidate *candidates, int count);
/* The rank of an alternative that beat the best, so that it is next tried with the new one. */
enum { PROMISING = -1000 };

#endif
