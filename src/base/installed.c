#include "base/installed.h"

#include "base/text.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const char *own_file(void) {
    static const char anchor = 0;
    Dl_info info;
    struct link_map *map = NULL;
    const bool found = dladdr1(&anchor, &info, (void **)&map, RTLD_DL_LINKMAP);
    return found && map->l_name[0] ? map->l_name : "/proc/self/exe";
}

const char *installed_file(Arena *arena, const char *name, const char *const *places) {
    char *file = realpath(own_file(), NULL);
    if (!file) {
        return NULL;
    }
    arena_defer(arena, free, file);
    struct stat ours, found;
    const bool known = stat(file, &ours) == 0;
    *strrchr(file, '/') = '\0';
    for (; known && *places; places++) {
        const char *path = string_printf(arena, "%s/%s/%s", file, *places, name);
        /* A parent folder may be one that anybody can write to. */
        if (stat(path, &found) == 0 && found.st_uid == ours.st_uid) {
            return path;
        }
    }
    return NULL;
}
