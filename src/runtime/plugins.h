/* Backends from shared libraries. */
#ifndef RUNTIME_PLUGINS_H
#define RUNTIME_PLUGINS_H

#include "base/arena.h"

#include <portfire/backend.h>

/* In order of preference, and ended by NULL: those of `files` (separated by commas; may be NULL),
 * the built-in ones, and those in the folders of $PORTFIRE_PLUGIN_PATH. */
const pf_backend *const *backends_with_plugins(Arena *arena, const pf_backend *const *builtin,
                                               const char *files);
/* A table of any age as one of today's: the entries that it lacks are NULL. */
pf_backend backend_entries(const pf_backend *backend);

#endif
