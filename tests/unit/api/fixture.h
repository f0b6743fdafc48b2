/* A small model for the tests of the public functions, which takes x: float32[n, 4], n <= 64:
 *
 *     scaled = x * 3.25       # module "first",  model.py:11
 *     calls.add_(1)           # a buffer that starts at 5
 *     shifted = scaled + 7.5  # module "second", model.py:12
 *     return shifted * calls  # named "result"
 */
#ifndef TESTS_UNIT_API_FIXTURE_H
#define TESTS_UNIT_API_FIXTURE_H

#include <portfire/portfire.h>

/* The caller frees it. */
pf_model *load_fixture(void);
/* With the CPU, and a cache in a new folder. */
pf_options test_options(void);

/* Both free the error. */
void expect_success(pf_error *error);
void expect_error(pf_error *error, pf_status status, const char *words);

#endif
