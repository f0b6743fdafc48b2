/* Checks that run a plan once, on guarded buffers, and then look at the results. */
#ifndef CONFORM_PLAN_CHECK_H
#define CONFORM_PLAN_CHECK_H

#include "conform/draft.h"
#include "conform/suite.h"

typedef struct PlanCheck PlanCheck;

struct PlanCheck {
    const char *name;
    const char *lacking; /* what the device would need for it, or NULL to run it */
    /* Sets the plan, whose sizes are constants, and the data. They live in the suite's arena. */
    void (*prepare)(PlanCheck *check);
    void (*verify)(const PlanCheck *check);
    const void *variant; /* for these two, like `state` */
    void *state;

    Suite *suite;
    const Plan *plan;
    void **data; /* of each buffer: before the run, and then after it */
};

/* Adds a row for each. Their kernels share one module, since each compilation has a fixed cost. */
void run_plan_checks(Suite *suite, PlanCheck *checks, int count);

/* Makes the check one launch of the draft, on the draft's own data. */
void check_take_draft(PlanCheck *check, const Draft *draft);

#endif
