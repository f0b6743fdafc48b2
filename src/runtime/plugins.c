#include "runtime/plugins.h"

#include "base/text.h"

#include <dirent.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

typedef VEC(const pf_backend *) Backends;

pf_backend backend_entries(const pf_backend *backend) {
    pf_backend entries = {0};
    memcpy(&entries, backend, backend->size < sizeof entries ? backend->size : sizeof entries);
    return entries;
}

static void check_entries(Arena *arena, const char *path, const pf_backend *table) {
    const pf_backend backend = backend_entries(table);
#define ENTRY(name)                                                                                \
    { #name, backend.name != NULL }
    const struct {
        const char *name;
        bool present;
    } required[] = {ENTRY(name),    ENTRY(count_devices), ENTRY(open),   ENTRY(close),
                    ENTRY(compile), ENTRY(load),          ENTRY(unload), ENTRY(allocate),
                    ENTRY(view),    ENTRY(release),       ENTRY(write),  ENTRY(read),
                    ENTRY(bind),    ENTRY(unbind),        ENTRY(launch), ENTRY(finish)};
#undef ENTRY
    Text missing = {.arena = arena};
    for (int i = 0; i < COUNT_OF(required); i++) {
        if (!required[i].present) {
            text_printf(&missing, "%s%s", missing.length ? ", " : "", required[i].name);
        }
    }
    if (missing.length) {
        fail(PF_BAD_INPUT, "the plugin %s lacks %s; its pf_backend must set these, and its size",
             path, text_string(&missing));
    }
    const char *name = backend.name;
    if (!*name || name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_-")] ||
        string_equal(name, "cpu")) {
        fail(PF_BAD_INPUT,
             "the plugin %s is named '%s'; use small letters, digits, _ and -, and not 'cpu'", path,
             name);
    }
}

static const pf_backend *checked_backend(Arena *arena, const char *path,
                                         const pf_backend *backend) {
    if (!backend || backend->version < 1 || backend->version > PF_BACKEND_VERSION) {
        fail(PF_BAD_INPUT,
             "the plugin %s %s, and this Portfire speaks version %d of the backend interface; "
             "build the plugin against this Portfire's headers, or update Portfire",
             path,
             backend ? string_printf(arena, "is for version %u", backend->version)
                     : "declined to start",
             PF_BACKEND_VERSION);
    }
    check_entries(arena, path, backend);
    return backend;
}

/* It stays loaded: it may have started threads, and its tables outlive any one call. */
static Plugin load_plugin(Arena *arena, const char *path, bool is_named) {
    void *library = dlopen(strchr(path, '/') ? path : string_printf(arena, "./%s", path),
                           RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        fail(PF_BAD_INPUT, "cannot load the plugin %s: %s", path, dlerror());
    }
    union {
        void *address;
        const pf_backend *(*backend)(uint32_t version);
        const pf_operator *(*operator_at)(int32_t position);
    } backend = {dlsym(library, "pf_backend_entry")},
      operators = {dlsym(library, "pf_operator_entry")};
    if (!backend.address && !operators.address) {
        fail(
            PF_BAD_INPUT,
            "%s is not a Portfire plugin: it does not export pf_backend_entry or pf_operator_entry",
            path);
    }
    return (Plugin){path, is_named, backend.backend, operators.operator_at};
}

static void add_backend(Arena *arena, Backends *backends, const pf_backend *backend) {
    EACH(known, *backends) {
        if (*known == backend) {
            return;
        }
        if (string_equal((*known)->name, backend->name)) {
            fail(PF_BAD_INPUT, "two backends are named '%s'; rename or remove a plugin",
                 backend->name);
        }
    }
    PUSH(arena, *backends, backend);
}

/* Takes the first item off a list; NULL at its end. */
static const char *take_item(Arena *arena, const char **list, const char *separator) {
    const char *start = *list ? *list + strspn(*list, separator) : "";
    const size_t length = strcspn(start, separator);
    *list = start + length;
    return length ? string_printf(arena, "%.*s", (int)length, start) : NULL;
}

static void close_folder(void *folder) {
    (void)closedir(folder);
}

static int by_text(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

/* As in any search path, a folder need not exist. */
static void add_folder(Arena *arena, Plugins *plugins, const char *path) {
    DIR *folder = opendir(path);
    if (!folder) {
        return;
    }
    Arena *scratch = arena_new(arena);
    arena_defer(scratch, close_folder, folder);
    VEC(const char *) files = {0};
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        if (string_ends_with(entry->d_name, ".so")) {
            PUSH(scratch, files, string_printf(scratch, "%s/%s", path, entry->d_name));
        }
    }
    if (files.count) {
        qsort(files.items, (size_t)files.count, sizeof *files.items, by_text);
    }
    EACH(file, files)
        PUSH(arena, *plugins, load_plugin(arena, string_copy(arena, *file), false));
    arena_free(scratch);
}

Plugins plugins_load(Arena *arena, const char *files) {
    Plugins plugins = {0};
    const char *folders = secure_getenv("PORTFIRE_PLUGIN_PATH"), *item = NULL;
    while ((item = take_item(arena, &files, ","))) {
        PUSH(arena, plugins, load_plugin(arena, item, true));
    }
    while ((item = take_item(arena, &folders, ":"))) {
        add_folder(arena, &plugins, item);
    }
    return plugins;
}

static void add_backends(Arena *arena, Backends *backends, Plugins plugins, bool named) {
    EACH(plugin, plugins) {
        if (plugin->backend && plugin->is_named == named) {
            add_backend(arena, backends,
                        checked_backend(arena, plugin->path, plugin->backend(PF_BACKEND_VERSION)));
        }
    }
}

const pf_backend *const *backends_with_plugins(Arena *arena, const pf_backend *const *builtin,
                                               const char *files) {
    const Plugins plugins = plugins_load(arena, files);
    Backends backends = {0};
    add_backends(arena, &backends, plugins, true);
    for (; *builtin; builtin++) {
        add_backend(arena, &backends, *builtin);
    }
    add_backends(arena, &backends, plugins, false);
    PUSH(arena, backends, NULL);
    return backends.items;
}
