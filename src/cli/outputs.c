/* Keeps a command from writing over a file that it reads, or twice to one. */
#include "cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* A file, or a name in a folder for one that is yet to be made. */
typedef struct FileIdentity {
    dev_t device;
    ino_t inode;
    const char *name; /* NULL where nothing can be lost, as in /dev/null or a pipe */
} FileIdentity;

static FileIdentity place_of(const char *path) {
    struct stat status;
    if (stat(path, &status) == 0) {
        return (FileIdentity){status.st_dev, status.st_ino, S_ISREG(status.st_mode) ? "" : NULL};
    }
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    char *folder = allocate(strlen(path) + sizeof ".", 1);
    memcpy(folder, path, (size_t)(name - path));
    folder[name - path] = '.';
    const bool found = stat(folder, &status) == 0;
    free(folder);
    return found ? (FileIdentity){status.st_dev, status.st_ino, name} : (FileIdentity){0};
}

static void refuse_if_same(const char *output, const char *other, const char *role) {
    if (!output || !other || !*other) {
        return;
    }
    const FileIdentity a = place_of(output), b = place_of(other);
    if (a.name && b.name && a.device == b.device && a.inode == b.inode &&
        strcmp(a.name, b.name) == 0) {
        quit(PF_USAGE, "writing %s would replace %s %s; choose another name", output, role, other);
    }
}

static void spare_plugins(const char *output, const char *plugins) {
    const size_t size = strlen(plugins) + 1;
    char *list = memcpy(allocate(size, 1), plugins, size);
    for (char *rest = list; rest;) {
        refuse_if_same(output, strsep(&rest, ","), "the plugin");
    }
    free(list);
}

static void spare_inputs(const Arguments *arguments, const char *output) {
    /* An archive may replace an archive: the old one stays mapped until the new one is whole. */
    if (arguments->command != &opt_command) {
        refuse_if_same(output, arguments->model, "the model");
    }
    const FlagValues *words = &arguments->flags[FLAG_INPUT];
    for (int i = 0; i < words->count; i++) {
        refuse_if_same(output, input_value(words->items[i]), "the input");
    }
    spare_plugins(output, arguments->plugins);
}

/* Those whose names are the same for every backend. */
static void check_emitted_files(const Arguments *arguments, const char *folder) {
    static const char *const names[] = {"weights.bin", "plan.json", NULL};
    for (const char *const *name = names; *name; name++) {
        const size_t size = strlen(folder) + strlen(*name) + sizeof "/";
        char *path = allocate(size, 1);
        snprintf(path, size, "%s/%s", folder, *name);
        spare_inputs(arguments, path);
        refuse_if_same(flag_value(arguments, FLAG_OUTPUT), path, "the emitted");
        free(path);
    }
}

void check_outputs(const Arguments *arguments) {
    const char *output = flag_value(arguments, FLAG_OUTPUT);
    const char *state = flag_value(arguments, FLAG_STATE);
    spare_inputs(arguments, output);
    spare_inputs(arguments, state);
    spare_inputs(arguments, flag_value(arguments, FLAG_TRACE));
    refuse_if_same(state, output, "the output");
    refuse_if_same(output, flag_value(arguments, FLAG_LOAD_STATE), "the state");
    if (flag_value(arguments, FLAG_EMIT)) {
        check_emitted_files(arguments, flag_value(arguments, FLAG_EMIT));
    }
}
