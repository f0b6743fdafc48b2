/* A whole Portfire backend: kernels become plain C, which the system's compiler turns into a shared
 * library that runs on one core. docs/guides/plugins.md walks through it.
 *
 *     cc -O2 -shared -fPIC plain_c.c -o plain_c.so $(pkg-config --cflags portfire)
 *     portfire run model.pt2 --plugin ./plain_c.so --device c */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <portfire/backend.h>

#include <dlfcn.h>
#include <errno.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { ALIGNMENT = 64, PATH_ROOM = 4096 };

/* What this plugin adds to the source for each kernel: it runs all the groups. */
typedef void Entry(void *const *buffers, const int64_t *scalars, int64_t groups);

struct pf_backend_device {
    char folder[PATH_ROOM - 64]; /* for the compiler's files */
    int files_made;
};

struct pf_backend_module {
    void *library;
    Entry *const *entries;
};

struct pf_backend_buffer {
    char *data;
    bool owned;
};

struct pf_backend_launch {
    Entry *entry;
    int64_t groups;
    void **buffers;
    int64_t *scalars;
};

/* 1. The dialect: only what differs from C's own operators. */

static const pf_spelling spellings[] = {
    {PF_OP_GROUP_ID, 0, 0, "($T)group"},
    {PF_OP_LOCAL_ID, 0, 0, "0"},
    {PF_OP_BARRIER, 0, 0, "(void)0"}, /* a group is one thread */
    {PF_OP_BITCAST, 0, 0, "((union { $A from; $T to; }){$a}).to"},
    {PF_OP_HALF_TO_FLOAT, 0, 0, "(f32)((union { u16 bits; _Float16 half; }){$a}).half"},
    {PF_OP_FLOAT_TO_HALF, 0, 0, "((union { _Float16 half; u16 bits; }){(_Float16)$a}).bits"},
    {0},
};

static const pf_dialect dialect = {
    .size = sizeof dialect,
    .prelude = "#include <math.h>\n"
               "#include <stdbool.h>\n"
               "typedef double f64;\n"
               "static _Thread_local i64 group;\n",
    .kernel = "static void $F",
    .restrict_qualifier = "restrict ",
    .spellings = spellings,
};

/* 2. The device */

static pf_status failed(pf_report *report, const char *what, const char *why) {
    snprintf(report->text, sizeof report->text, "cannot %s: %s", what, why);
    return PF_SYSTEM;
}

static pf_status no_memory(pf_report *report) {
    return failed(report, "allocate", strerror(ENOMEM));
}

static pf_status count_devices(int32_t *count, pf_report *report) {
    (void)report;
    *count = 1;
    return PF_OK;
}

static pf_status open_device(int32_t index, pf_backend_device **device, pf_device_info *info,
                             pf_report *report) {
    (void)index;
    pf_backend_device *own = calloc(1, sizeof *own);
    if (!own) {
        return no_memory(report);
    }
    snprintf(own->folder, sizeof own->folder, "%s/plain-c-XXXXXX",
             getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    if (!mkdtemp(own->folder)) {
        failed(report, "make a temporary folder", strerror(errno));
        free(own);
        return PF_SYSTEM;
    }
    snprintf(info->name, sizeof info->name, "Plain C");
    snprintf(info->driver, sizeof info->driver, "cc -O2"); /* change it when binaries change */
    info->kind = PF_DEVICE_CPU;
    info->features = PF_HAS_FLOAT64 | PF_HAS_HOST_MEMORY;
    info->compute_units = info->wave_size = info->max_group_size = 1;
    info->vector_bytes = 16;
    info->buffer_alignment = ALIGNMENT;
    info->memory_bytes = info->max_buffer_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    info->dialect = &dialect;
    info->source_suffix = "c";
    info->binary_suffix = "so";
    *device = own;
    return PF_OK;
}

static void close_device(pf_backend_device *device) {
    rmdir(device->folder);
    free(device);
}

/* 3. Compiling and loading */

static void new_path(pf_backend_device *device, const char *suffix, char path[PATH_ROOM]) {
    snprintf(path, PATH_ROOM, "%s/%d.%s", device->folder, device->files_made++, suffix);
}

/* The kernel IR tells each kernel's arguments: its global memories, then its scalars. */
static void write_entry(FILE *file, const pf_kernel *kernel) {
    fprintf(file, "static void run_%s(void *const *m, const i64 *n, i64 groups) {\n", kernel->name);
    fprintf(file, "    for (group = 0; group < groups; group++) %s(", kernel->name);
    int count = 0;
    for (int i = 0; i < kernel->memory_count; i++) {
        if (kernel->memories[i].space == PF_SPACE_GLOBAL) {
            fprintf(file, "%sm[%d]", count ? ", " : "", count);
            count++;
        }
    }
    for (int i = 0; i < kernel->scalar_count; i++) {
        fprintf(file, "%sn[%d]", count++ ? ", " : "", i);
    }
    fprintf(file, ");\n}\n");
}

static bool write_source(const char *path, const pf_module_source *source) {
    FILE *file = fopen(path, "w");
    if (!file) {
        return false;
    }
    fputs(source->text, file);
    for (int i = 0; i < source->kernel_count; i++) {
        write_entry(file, source->kernels[i]);
    }
    fprintf(file, "void (*const entries[])(void *const *, const i64 *, i64) = {\n");
    for (int i = 0; i < source->kernel_count; i++) {
        fprintf(file, "    run_%s,\n", source->kernels[i]->name);
    }
    fprintf(file, "};\n");
    return fclose(file) == 0;
}

static bool run_compiler(char *source, char *library) {
    char *words[] = {"cc",
                     "-O2",
                     "-ffp-contract=off",
                     "-fno-math-errno",
                     "-w",
                     "-shared",
                     "-fPIC",
                     source,
                     "-o",
                     library,
                     "-lm",
                     NULL};
    pid_t child = 0;
    int status = 0;
    return posix_spawnp(&child, words[0], NULL, NULL, words, environ) == 0 &&
           waitpid(child, &status, 0) == child && status == 0;
}

static void *read_file(const char *path, size_t *bytes) {
    FILE *file = fopen(path, "r");
    if (!file) {
        return NULL;
    }
    long size = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : 0;
    void *data = size > 0 && fseek(file, 0, SEEK_SET) == 0 ? malloc((size_t)size) : NULL;
    if (data && (*bytes = fread(data, 1, (size_t)size, file)) != (size_t)size) {
        free(data);
        data = NULL;
    }
    fclose(file);
    return data;
}

static pf_status compile(pf_backend_device *device, const pf_module_source *source, void **binary,
                         size_t *bytes, pf_report *report) {
    char source_path[PATH_ROOM], library_path[PATH_ROOM];
    new_path(device, "c", source_path);
    new_path(device, "so", library_path);
    bool built = write_source(source_path, source) && run_compiler(source_path, library_path);
    *binary = built ? read_file(library_path, bytes) : NULL;
    unlink(source_path);
    unlink(library_path);
    return *binary ? PF_OK : failed(report, "compile", "cc is missing or failed");
}

static pf_status load(pf_backend_device *device, const pf_module_source *source, const void *binary,
                      size_t bytes, pf_backend_module **module, pf_report *report) {
    (void)source;
    char path[PATH_ROOM];
    new_path(device, "so", path);
    FILE *file = fopen(path, "w");
    bool written = file && fwrite(binary, 1, bytes, file) == bytes;
    written &= file && fclose(file) == 0;
    void *library = written ? dlopen(path, RTLD_NOW) : NULL;
    unlink(path);
    if (!library) {
        return failed(report, "load the kernels", written ? dlerror() : "the disk may be full");
    }
    if (!(*module = malloc(sizeof **module))) {
        dlclose(library);
        return no_memory(report);
    }
    **module = (pf_backend_module){library, dlsym(library, "entries")};
    return PF_OK;
}

static void unload(pf_backend_device *device, pf_backend_module *module) {
    (void)device;
    dlclose(module->library);
    free(module);
}

/* 4. Memory */

static pf_status wrap(pf_backend_device *device, void *host, size_t bytes,
                      pf_backend_buffer **buffer, pf_report *report) {
    (void)device, (void)bytes;
    if (!(*buffer = malloc(sizeof **buffer))) {
        return no_memory(report);
    }
    **buffer = (pf_backend_buffer){host, false};
    return PF_OK;
}

static pf_status allocate(pf_backend_device *device, size_t bytes, pf_backend_buffer **buffer,
                          pf_report *report) {
    void *data = NULL;
    if (posix_memalign(&data, ALIGNMENT, bytes) != 0 ||
        wrap(device, data, bytes, buffer, report) != PF_OK) {
        free(data);
        return no_memory(report);
    }
    (*buffer)->owned = true;
    return PF_OK;
}

static pf_status view(pf_backend_device *device, pf_backend_buffer *whole, size_t offset,
                      size_t bytes, pf_backend_buffer **part, pf_report *report) {
    return wrap(device, whole->data + offset, bytes, part, report);
}

static void release(pf_backend_device *device, pf_backend_buffer *buffer) {
    (void)device;
    free(buffer->owned ? buffer->data : NULL);
    free(buffer);
}

static pf_status write_buffer(pf_backend_device *device, pf_backend_buffer *to, size_t offset,
                              const void *from, size_t bytes, pf_report *report) {
    (void)device, (void)report;
    memcpy(to->data + offset, from, bytes);
    return PF_OK;
}

static pf_status read_buffer(pf_backend_device *device, pf_backend_buffer *from, size_t offset,
                             void *to, size_t bytes, pf_report *report) {
    (void)device, (void)report;
    memcpy(to, from->data + offset, bytes);
    return PF_OK;
}

/* 5. Launching */

static void unbind(pf_backend_device *device, pf_backend_launch *launch) {
    (void)device;
    free(launch->buffers);
    free(launch->scalars);
    free(launch);
}

static pf_status bind_kernel(pf_backend_device *device, pf_backend_module *module,
                             const pf_launch_arguments *arguments, pf_backend_launch **launch,
                             pf_report *report) {
    pf_backend_launch *own = malloc(sizeof *own);
    if (!own) {
        return no_memory(report);
    }
    *own = (pf_backend_launch){module->entries[arguments->kernel], arguments->groups,
                               calloc((size_t)arguments->buffer_count + 1, sizeof(void *)),
                               calloc((size_t)arguments->scalar_count + 1, sizeof(int64_t))};
    if (!own->buffers || !own->scalars) {
        unbind(device, own);
        return no_memory(report);
    }
    for (int i = 0; i < arguments->buffer_count; i++) {
        own->buffers[i] = arguments->buffers[i]->data;
    }
    for (int i = 0; i < arguments->scalar_count; i++) {
        own->scalars[i] = arguments->scalars[i];
    }
    *launch = own;
    return PF_OK;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static pf_status launch_kernel(pf_backend_device *device, pf_backend_launch *launch,
                               double *seconds, pf_report *report) {
    (void)device, (void)report;
    double start = now();
    launch->entry(launch->buffers, launch->scalars, launch->groups);
    if (seconds) {
        *seconds = now() - start;
    }
    return PF_OK;
}

static pf_status finish(pf_backend_device *device, pf_report *report) {
    (void)device, (void)report;
    return PF_OK; /* nothing here is asynchronous */
}

/* 6. The one exported symbol */

const pf_backend *pf_backend_entry(uint32_t version) {
    static const pf_backend backend = {
        .size = sizeof backend,
        .version = PF_BACKEND_VERSION,
        .name = "c",
        .count_devices = count_devices,
        .open = open_device,
        .close = close_device,
        .compile = compile,
        .load = load,
        .unload = unload,
        .allocate = allocate,
        .view = view,
        .release = release,
        .write = write_buffer,
        .read = read_buffer,
        .bind = bind_kernel,
        .unbind = unbind,
        .launch = launch_kernel,
        .finish = finish,
        .wrap = wrap,
    };
    return version >= PF_BACKEND_VERSION ? &backend : NULL;
}
