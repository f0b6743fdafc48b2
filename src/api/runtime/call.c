#include "api/runtime/call.h"

#include "backends/builtin.h"
#include "base/printable.h"
#include "runtime/plugins.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct ArenaCall {
    void (*body)(Arena *arena, void *data);
    void *data;
    Arena *arena;
} ArenaCall;

static void enter_with_arena(void *data) {
    ArenaCall *call = data;
    call->arena = arena_new(NULL);
    call->body(call->arena, call->data);
}

static void fail_printably(Arena *scratch, void *error) {
    fail(pf_error_status(error), "%s", printable_lines(scratch, pf_error_message(error)));
}

pf_error *api_call(void (*body)(void *data), void *data) {
    pf_error *error = guard(body, data);
    if (!error) {
        return NULL;
    }
    ArenaCall rewording = {fail_printably, error, NULL};
    pf_error *safe = guard(enter_with_arena, &rewording);
    arena_free(rewording.arena);
    pf_error_free(error);
    return safe;
}

pf_error *api_call_with_scratch(void (*body)(Arena *scratch, void *data), void *data) {
    ArenaCall call = {body, data, NULL};
    pf_error *error = api_call(enter_with_arena, &call);
    arena_free(call.arena);
    return error;
}

pf_error *api_create(void (*body)(Arena *arena, void *data), void *data) {
    ArenaCall call = {body, data, NULL};
    pf_error *error = api_call(enter_with_arena, &call);
    if (error) {
        arena_free(call.arena);
    }
    return error;
}

void read_sized(void *ours, size_t our_size, const void *theirs, const char *type) {
    memset(ours, 0, our_size);
    if (!theirs) {
        return;
    }
    size_t size = *(const size_t *)theirs;
    if (size < sizeof size || size > MOST_SIZED_BYTES) {
        fail(PF_USAGE, "%s.size is %zu; set it to sizeof(%s)", type, size, type);
    }
    for (size_t i = our_size; i < size; i++) {
        if (((const uint8_t *)theirs)[i]) {
            fail(PF_UNSUPPORTED, "%s has a field set that needs a later Portfire than %s", type,
                 PORTFIRE_VERSION);
        }
    }
    memcpy(ours, theirs, size < our_size ? size : our_size);
}

pf_options read_options(const pf_options *options) {
    pf_options ours;
    read_sized(&ours, sizeof ours, options, "pf_options");
    if ((unsigned)ours.schedule > PF_SCHEDULE_GPU) {
        fail(PF_USAGE, "pf_options.schedule is %d, which is no pf_schedule", (int)ours.schedule);
    }
    if ((unsigned)ours.matmul > PF_MATMUL_LIBRARY) {
        fail(PF_USAGE, "pf_options.matmul is %d, which is no pf_matmul", (int)ours.matmul);
    }
    if (!isfinite(ours.tune_seconds) || ours.tune_seconds < 0) {
        fail(PF_USAGE, "pf_options.tune_seconds is %g; set it to 0 or more", ours.tune_seconds);
    }
    if (ours.state_group && !ours.on_device) {
        fail(PF_USAGE, "programs share state only on one device; set pf_options.on_device too");
    }
    ours.device = ours.on_device ? pf_device_name(ours.on_device) : ours.device;
    return ours;
}

const pf_backend *const *backends_of(Arena *arena, const pf_options *options) {
    return backends_with_plugins(arena, builtin_backends, options->plugins);
}

char *give_text(const Text *text) {
    char *copy = strdup(printable_lines(text->arena, text_string(text)));
    if (!copy) {
        fail_out_of_memory();
    }
    return copy;
}

void pf_text_free(char *text) {
    free(text);
}

const char *pf_version(void) {
    return PORTFIRE_VERSION;
}
