/* The files that a command writes: none may replace one that it reads, be named twice, or have the
 * extension of another format. */
#include "cli.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A file, or a name in a folder for one that is yet to be made. */
typedef struct FileIdentity {
    dev_t device;
    ino_t inode;
    const char *name; /* NULL where nothing can be lost, as in /dev/null or a pipe */
} FileIdentity;

/* Where a chain of symbolic links ends, though no file may be there yet. */
static void follow_links(const char *path, char end[PATH_MAX]) {
    enum { MOST_LINKS = 40 };
    snprintf(end, PATH_MAX, "%s", path);
    for (int links = 0; links < MOST_LINKS; links++) {
        char target[PATH_MAX];
        const ssize_t length = readlink(end, target, sizeof target);
        if (length <= 0) {
            return;
        }
        const size_t folder = *target == '/' ? 0 : (size_t)(basename(end) - end);
        snprintf(end + folder, PATH_MAX - folder, "%.*s", (int)length, target);
    }
}

/* The name may point into `path`. */
static FileIdentity place_of(const char *given, char path[PATH_MAX]) {
    struct stat status;
    if (stat(given, &status) == 0) {
        return (FileIdentity){status.st_dev, status.st_ino, S_ISREG(status.st_mode) ? "" : NULL};
    }
    follow_links(given, path);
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
    char paths[2][PATH_MAX];
    const FileIdentity a = place_of(output, paths[0]), b = place_of(other, paths[1]);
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

static bool is_standard_output(const char *path) {
    struct stat named, open;
    return lstat(path, &named) == 0 && S_ISLNK(named.st_mode) && stat(path, &named) == 0 &&
           fstat(STDOUT_FILENO, &open) == 0 && named.st_dev == open.st_dev &&
           named.st_ino == open.st_ino;
}

static void spare_inputs(const Arguments *arguments, const char *output) {
    /* An archive may replace an archive: the old one stays mapped until the new one is whole. */
    if (arguments->command != &opt_command || (output && is_standard_output(output))) {
        refuse_if_same(output, arguments->model, "the model");
    }
    const FlagValues *words = &arguments->flags[FLAG_INPUT];
    for (int i = 0; i < words->count; i++) {
        refuse_if_same(output, input_path(words->items[i]), "the input");
    }
    if (output != flag_value(arguments, FLAG_STATE)) { /* which may carry the state on */
        refuse_if_same(output, flag_value(arguments, FLAG_LOAD_STATE), "the state");
    }
    spare_plugins(output, arguments->plugins);
}

/* `extensions` has each between spaces. */
static bool has_extension_among(const char *path, const char *extensions) {
    const char *dot = strrchr(path, '.');
    char spaced[16];
    return dot && dot > path && dot[-1] != '/' &&
           snprintf(spaced, sizeof spaced, " %s ", dot + 1) < (int)sizeof spaced &&
           strcasestr(extensions, spaced);
}

#define OUR_FORMATS " safetensors npy npz pt2 pfx json "

static void check_extension(const char *path, const char *allowed, const char *advice) {
    static const char formats[] =
        OUR_FORMATS "jsonl yaml yml xml html txt csv tsv xls xlsx parquet arrow feather h5 hdf5 nc "
                    "mat pt pth ckpt pkl pickle onnx gguf pb tflite png jpg jpeg gif bmp tif tiff "
                    "webp svg pdf wav flac mp3 mp4 zip tar gz bz2 xz zst ";
    if (path && has_extension_among(path, formats) && !has_extension_among(path, allowed)) {
        quit(PF_USAGE, "%s names a format that this command does not write; %s", path, advice);
    }
}

static void check_extensions(const Arguments *arguments) {
    static const char tensors[] = " safetensors npy npz ";
    static const char of_tensors[] = "end the name in .safetensors, .npz or .npy";
    const char *output = flag_value(arguments, FLAG_OUTPUT);
    if (arguments->command == &opt_command) {
        check_extension(output, " pt2 zip ", "end the name in .pt2");
    } else if (arguments->command == &compile_command) {
        check_extension(output, " pfx ", "end the name in .pfx");
    } else if (arguments->command == &conform_command) {
        check_extension(output, " txt ", "end the name in .txt");
    } else {
        check_extension(output, tensors, of_tensors);
    }
    check_extension(flag_value(arguments, FLAG_STATE), tensors, of_tensors);
    check_extension(flag_value(arguments, FLAG_TRACE), " json txt ", "end the name in .json");
}

/* The backend chooses the extensions of kernels.*, and those are none of our own formats'. */
static bool may_be_emitted(const char *name) {
    return !strcmp(name, "weights.bin") || !strcmp(name, "plan.json") ||
           (!strncmp(name, "kernels.", strlen("kernels.")) &&
            !has_extension_among(name, OUR_FORMATS));
}

static void check_emitted_file(const Arguments *arguments, const char *folder, const char *name) {
    if (!may_be_emitted(name)) {
        return;
    }
    const size_t size = strlen(folder) + strlen(name) + sizeof "/";
    char *path = allocate(size, 1);
    snprintf(path, size, "%s/%s", folder, name);
    const char *output = flag_value(arguments, FLAG_OUTPUT);
    spare_inputs(arguments, path);
    refuse_if_same(output, path, "the emitted");
    if (output && !strcmp(output, path)) { /* in a folder that is yet to be made */
        quit(PF_USAGE, "writing %s would replace the emitted file; choose another name", path);
    }
    free(path);
}

static void check_emitted_files(const Arguments *arguments, const char *folder) {
    if (!strcmp(folder, "-")) {
        quit_with_usage(arguments, "--emit writes several files, so it needs a folder");
    }
    if (flag_value(arguments, FLAG_OUTPUT)) {
        check_emitted_file(arguments, folder, basename(flag_value(arguments, FLAG_OUTPUT)));
    }
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        check_emitted_file(arguments, folder, entry->d_name);
    }
    if (listing) {
        closedir(listing);
    }
}

/* Keeps standard output for the file alone: what the command prints goes to standard error. */
static const char *reserve_standard_output(void) {
    static char path[32];
    if (*path) {
        quit(PF_USAGE, "only one file can go to standard output; give the other a name");
    }
    const int descriptor = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (descriptor < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0) {
        quit(PF_SYSTEM, "cannot write to standard output: it is closed");
    }
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    return path;
}

void prepare_outputs(Arguments *arguments) {
    static const Flag flags[] = {FLAG_OUTPUT, FLAG_STATE, FLAG_TRACE};
    enum { COUNT = sizeof flags / sizeof *flags };
    bool is_piped[COUNT] = {0};
    for (int i = 0; i < COUNT; i++) {
        const char **path = arguments->flags[flags[i]].items;
        if (path) {
            *path = strcmp(*path, "-") == 0 ? "/dev/stdout" : *path;
            is_piped[i] = is_standard_output(*path) && !strrchr(basename(*path), '.');
            spare_inputs(arguments, *path);
        }
    }
    check_extensions(arguments);
    const char *output = flag_value(arguments, FLAG_OUTPUT);
    refuse_if_same(flag_value(arguments, FLAG_STATE), output, "the output");
    if (flag_value(arguments, FLAG_EMIT)) {
        check_emitted_files(arguments, flag_value(arguments, FLAG_EMIT));
    }
    for (int i = 0; i < COUNT; i++) {
        if (is_piped[i]) {
            arguments->flags[flags[i]].items[0] = reserve_standard_output();
        }
    }
}
