/* The call signatures of inner modules, which `preserve_module_call_signature` asks export for. */
#ifndef FRONTEND_MODULE_CALLS_H
#define FRONTEND_MODULE_CALLS_H

#include "frontend/json.h"
#include "ir/graph.h"

typedef struct ModuleCall {
    const char *path;
    const char *signature; /* JSON text, or NULL */
    VEC(MetaField) values; /* those that it names, each with the archive's node that made it */
} ModuleCall;

typedef VEC(ModuleCall) ModuleCalls;

/* All entries of module_call_graph but the root's. */
ModuleCalls read_module_calls(Arena *scratch, const Graph *graph, const Json *entries);
/* A signature is left out if passes have removed or renamed a value that it names. */
void write_module_calls(Text *text, const Graph *graph, ModuleCalls calls);

#endif
