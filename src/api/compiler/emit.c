#include "aot/aot.h"
#include "api/compiler/model.h"
#include "api/runtime/call.h"

#include <string.h>

typedef struct Emitting {
    const pf_model *model;
    const pf_options *options;
    const char *path, *directory;
    char **report;
} Emitting;

/* All at the start, so that a misspelt one costs no time. */
static Devices open_targets(Arena *arena, pf_options options) {
    Devices devices = {0};
    const char *names = options.device;
    do {
        size_t length = names ? strcspn(names, ",") : 0;
        options.device = names ? string_printf(arena, "%.*s", (int)length, names) : NULL;
        names = names && names[length] ? names + length + 1 : NULL;
        Device *device = open_device(arena, &options);
        EACH(earlier, devices)
            if (string_equal((*earlier)->name, device->name)) {
                fail(PF_USAGE, "%s is among the targets twice; name it once", device->name);
            }
        PUSH(arena, devices, device);
    } while (names);
    return devices;
}

static void free_tensors(void *tensors) {
    pf_tensors_free(tensors);
}

/* A model with no samples, or with ones that cannot be read, is still worth compiling. */
static const pf_tensors *samples_if_any(Arena *arena, const pf_model *model) {
    pf_tensors *samples = NULL;
    pf_error *error = pf_model_samples(model, &samples);
    if (error && pf_error_status(error) == PF_SYSTEM) {
        fail_with(error);
    }
    pf_error_free(error);
    arena_defer(arena, free_tensors, samples);
    return samples;
}

static void check_request(const Emitting *call, const pf_options *options) {
    NEED(call->model);
    if (call->model->file || call->directory || options->tune_seconds > 0) {
        (void)model_graph(call->model);
    }
    NEED(call->report);
    if ((call->path && !*call->path) || (call->directory && !*call->directory)) {
        fail(PF_USAGE, "the %s to write to has an empty name",
             call->path && !*call->path ? "file" : "folder");
    }
    if (call->directory && options->device && strchr(options->device, ',')) {
        fail(PF_USAGE, "a folder holds one target; emit each to its own");
    }
}

static void add_programs(Arena *arena, AotRequest *request, const pf_model *model,
                         const Listener *listener) {
    const bool only_selected = model->was_chosen || (model->selected && !request->path);
    EACH(name, model->programs) {
        const pf_model *own = only_selected && *name != model->selected
                                  ? NULL
                                  : model_sibling(arena, model, *name, listener);
        if (own) {
            PUSH(arena, request->programs,
                 (AotProgram){*name, own->program, own->weights,
                              request->path ? samples_if_any(arena, own) : NULL});
        }
    }
    find_buffers_written_in(&request->written, model);
}

static void emit(Arena *scratch, void *data) {
    const Emitting *call = data;
    const pf_options options = read_options(call->options);
    check_request(call, &options);
    model_hold(scratch, call->model);
    AotRequest request = {.written = {.arena = scratch},
                          .targets = open_targets(scratch, options),
                          .path = call->path,
                          .directory = call->directory};
    const Listener listener = listener_of(&options);
    add_programs(scratch, &request, call->model, &listener);
    Text report = {.arena = scratch};
    aot_compile(&report, &request, &options);
    model_check_unchanged(call->model);
    *call->report = give_text(&report);
}

pf_error *pf_emit(const pf_model *model, const pf_options *options, const char *path,
                  const char *directory, char **report) {
    CLEAR_RESULT(report);
    return api_call_with_scratch(emit, &(Emitting){model, options, path, directory, report});
}
