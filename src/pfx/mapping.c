#include "pfx/mapping.h"

#include <stdlib.h>

static void let_go(void *resource) {
    Mapping *mapping = resource;
    if (--mapping->holders == 0) {
        arena_free(mapping->arena);
        free(mapping);
    }
}

void mapping_hold(Arena *holder, Mapping *mapping) {
    mapping->holders++;
    arena_defer(holder, let_go, mapping);
}

Mapping *mapping_open(Arena *holder, const char *path) {
    Mapping *mapping = calloc(1, sizeof *mapping);
    if (!mapping) {
        fail_out_of_memory();
    }
    mapping_hold(holder, mapping);
    mapping->arena = arena_new(NULL);
    mapping->file = file_watch(mapping->arena, path, &mapping->bytes);
    return mapping;
}
