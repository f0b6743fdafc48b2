/* Failure. fail() unwinds to the innermost guard(), so code in between has no error paths.
 * That is safe because whatever needs releasing belongs to an arena (see arena_defer). */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include <portfire/portfire.h>
#include <stdbool.h>

#define PRINTF_LIKE(format, first) __attribute__((__format__(printf, format, first)))

/* Runs body(data). Returns NULL, or what it failed with. */
pf_error *guard(void (*body)(void *data), void *data);

_Noreturn void fail(pf_status status, const char *format, ...) PRINTF_LIKE(2, 3);
_Noreturn void fail_out_of_memory(void);
/* Passes on an error that guard() returned. */
_Noreturn void fail_with(pf_error *error);

/* For a fault of Portfire's own. */
#define ENSURE(condition)                                                                          \
    ((condition) ? (void)0                                                                         \
                 : fail(PF_SYSTEM, "internal error: %s does not hold in %s; please report this",   \
                        #condition, __func__))

/* While entered, prefixes failures with "WHAT NAME: ". Lives on the caller's stack. */
typedef struct Context {
    const char *what, *name;
    struct Context *outer;
} Context;

/* Either string may be NULL; both must outlive the context. */
void context_enter(Context *context, const char *what, const char *name);
void context_leave(const Context *context);

#endif
