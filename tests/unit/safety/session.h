/* A use of the public functions from end to end, on the archive in tests/fixtures, step by step.
 * Each step frees what it made before, and none asserts anything, so threads may take them. */
#ifndef TESTS_UNIT_SAFETY_SESSION_H
#define TESTS_UNIT_SAFETY_SESSION_H

#include <portfire/portfire.h>
#include <stdbool.h>

#define FIXTURE "tests/fixtures/archives/torch-2.16.pt2"

typedef struct Session {
    pf_options options;
    const char *folder, *saved, *written; /* the last two are files in the first */
    const char *path;                     /* of the model */
    pf_model *model;
    pf_tensors *samples;
    pf_program *program;
} Session;

/* With a new folder, which also holds its cache. */
Session session_new(const char *device);
void session_free(Session *session);

typedef pf_error *Step(Session *session);

Step step_load, step_sample, step_optimize, step_save, step_compile, step_run, step_write;

/* Takes each of the first steps that it has not yet taken. */
pf_error *session_compile(Session *session);
/* Whether that and a run from the first state give what PyTorch does. */
bool session_is_right(Session *session);

void expect_success(pf_error *error);
/* Hidden ones too. */
int count_entries(const char *folder);

#endif
