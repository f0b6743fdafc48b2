#include "backends/common/entry.h"

#include "base/text.h"

#include <dlfcn.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

pf_status report_failure(pf_report *report, pf_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(report->text, sizeof report->text, format, arguments);
    va_end(arguments);
    return status;
}

typedef struct GuardedCall {
    void (*body)(Arena *scratch, void *data);
    void *data;
    Arena *scratch;
} GuardedCall;

static void run_guarded(void *data) {
    GuardedCall *call = data;
    /* Clears the contexts, since whoever fails with this report adds them again. */
    context_leave(&(Context){0});
    call->scratch = arena_new(NULL);
    call->body(call->scratch, call->data);
}

pf_status report_guarded(pf_report *report, void (*body)(Arena *scratch, void *data), void *data) {
    GuardedCall call = {body, data, NULL};
    pf_error *error = guard(run_guarded, &call);
    arena_free(call.scratch);
    if (!error) {
        return PF_OK;
    }
    const pf_status status =
        report_failure(report, pf_error_status(error), "%s", pf_error_message(error));
    pf_error_free(error);
    return status;
}

void *binary_copy(const void *data, size_t bytes) {
    void *copy = malloc(bytes ? bytes : 1);
    if (!copy) {
        fail_out_of_memory();
    }
    return memcpy(copy, data, bytes);
}

bool find_function(void *library, const char *name, void *slot) {
    void *address = dlsym(library, name);
    memcpy(slot, (const void *)&address, sizeof address);
    return address != NULL;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind, (void)walk;
    (void)remove(path);
    return 0;
}

static void remove_tree(void *path) {
    (void)nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *temporary_directory(Arena *arena) {
    const char *parent = secure_getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";
    char *path = (char *)string_printf(arena, "%s/portfire-XXXXXX", parent);
    if (!mkdtemp(path)) {
        fail(PF_SYSTEM, "cannot make a folder in %s: %m; set TMPDIR to a place that is writable",
             parent);
    }
    arena_defer(arena, remove_tree, path);
    return path;
}
