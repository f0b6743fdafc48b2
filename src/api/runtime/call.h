/* What the public functions share: the boundary where failures become errors. */
#ifndef API_RUNTIME_CALL_H
#define API_RUNTIME_CALL_H

#include "base/clock.h"
#include "runtime/listener.h"

#include <portfire/backend.h>

/* Like guard(), and the error's message is safe to print. */
pf_error *api_call(void (*body)(void *data), void *data);
/* The same, with an arena that is freed afterwards. */
pf_error *api_call_with_scratch(void (*body)(Arena *scratch, void *data), void *data);
/* The same, with an arena that is freed only on failure: the new handle keeps it. */
pf_error *api_create(void (*body)(Arena *arena, void *data), void *data);

#define NEED(argument) need(argument, #argument)
/* For a `**` parameter, which may be NULL itself. */
#define CLEAR_RESULT(result) ((result) ? (void)(*(result) = NULL) : (void)0)

/* Fails with PF_USAGE if the pointer is NULL. */
static inline void need(const void *pointer, const char *name) {
    if (!pointer) {
        fail(PF_USAGE, "the argument %s must not be NULL", name);
    }
}

enum { MOST_SIZED_BYTES = 4096 };

/* Copies a caller's struct that starts with its size, whichever release's header declared it. */
void read_sized(void *ours, size_t our_size, const void *theirs, const char *type);
pf_options read_options(const pf_options *options);
const pf_backend *const *backends_of(Arena *arena, const pf_options *options);

/* For pf_text_free. */
char *give_text(const Text *text);

#endif
