/* What the built-in backends share: they fail() inside, and return a status at their entries. */
#ifndef BACKENDS_COMMON_ENTRY_H
#define BACKENDS_COMMON_ENTRY_H

#include "base/arena.h"

#include <portfire/backend.h>

/* Fills in the report, and returns the status. */
pf_status report_failure(pf_report *report, pf_status status, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Runs body(scratch, data) with an arena for its duration, and reports what it fails with. */
pf_status report_guarded(pf_report *report, void (*body)(Arena *scratch, void *data), void *data);

/* A copy for the caller of `compile` to free. */
void *binary_copy(const void *data, size_t bytes);

/* Stores the address of a library's function in the function pointer at `slot`, or NULL. */
bool find_function(void *library, const char *name, void *slot);

/* A private folder that is removed, with all in it, when the arena is freed. */
const char *temporary_directory(Arena *arena);

#endif
