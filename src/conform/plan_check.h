/* Checks that run a plan once, on guarded buffers, and then look at the results. */
#ifndef CONFORM_TRIAL_H
#define CONFORM_TRIAL_H

#include "conform/draft.h"
#include "conform/suite.h"

typedef struct Trial Trial;

struct Trial {
    const char *name;
    const char *lacking; /* what the device would need for it, or NULL to run it */
    /* Sets the plan, whose sizes are constants, and the data. They live in the suite's arena. */
    void (*prepare)(Trial *trial);
    void (*verify)(const Trial *trial);
    const void *variant; /* for these two, like `state` */
    void *state;

    Suite *suite;
    const Plan *plan;
    void **data; /* of each buffer: before the run, and then after it */
};

/* Adds a row for each. Their kernels share one module, since each compilation has a fixed cost. */
void run_trials(Suite *suite, Trial *trials, int count);

/* Makes the trial one launch of the draft, on the draft's own data. */
void trial_take_draft(Trial *trial, const Draft *draft);

#endif
