/* Backends and custom operators from shared libraries. */
#ifndef RUNTIME_PLUGINS_H
#define RUNTIME_PLUGINS_H

#include "base/arena.h"

#include <portfire/backend.h>
#include <portfire/operator.h>

typedef struct Plugin {
    const char *path;
    bool is_named; /* rather than found in a folder */
    /* Its entries; either may be NULL. */
    const pf_backend *(*backend)(uint32_t version);
    const pf_operator *(*operator_at)(int32_t position);
} Plugin;

typedef VEC(Plugin) Plugins;

/* Those of `files` (separated by commas; may be NULL), then those in the folders of
 * $PORTFIRE_PLUGIN_PATH. */
Plugins plugins_load(Arena *arena, const char *files);

/* In order of preference, and ended by NULL: those of the named plugins, the built-in ones, and
 * those of the other plugins. */
const pf_backend *const *backends_with_plugins(Arena *arena, const pf_backend *const *builtin,
                                               const char *files);
/* A plugin's table of any version, as one of this release's: the entries that it lacks are NULL. */
pf_backend backend_entries(const pf_backend *backend);

#endif
