#include "api/emit.h"

#include "api/call.h"
#include "api/model.h"
#include "api/pipeline.h"
#include "plan/print.h"

#include <string.h>

typedef struct Emitting {
    const pf_model *model;
    const pf_options *options;
    const char *directory;
    char **report;
} Emitting;

static void print_usages(Text *text, const Emitted *emitted) {
    text_printf(text, "%-36s %7s %5s %5s %6s %7s %9s %9s\n", "kernel", "threads", "VGPRs", "SGPRs",
                "LDS", "scratch", "spills", "occupancy");
    int spilling = 0;
    for (int i = 0; i < emitted->plan->kernels.count; i++) {
        const pf_kernel *kernel = emitted->plan->kernels.items[i];
        const pf_kernel_usage *usage = &emitted->usages[i];
        text_printf(text, "%-36s %7d %5d %5d %6d %7d %9s %6d/%d\n", kernel->name,
                    kernel->group_size, usage->vector_registers, usage->scalar_registers,
                    usage->local_bytes, usage->scratch_bytes,
                    string_printf(text->arena, "%dv %ds", usage->spilled_vector_registers,
                                  usage->spilled_scalar_registers),
                    usage->waves, usage->most_waves);
        spilling += usage->spilled_vector_registers || usage->spilled_scalar_registers;
    }
    text_printf(text, "%d of the kernels spill registers\n", spilling);
}

static NewFile *create(Arena *arena, const char *directory, const char *name) {
    return file_create(arena, string_printf(arena, "%s/%s", directory, name));
}

static NewFile *create_with(Arena *arena, const char *directory, const char *name, const void *data,
                            size_t bytes) {
    NewFile *file = create(arena, directory, name);
    file_write(file, data, bytes);
    return file;
}

static NewFile *create_weights(Arena *arena, const char *directory, Emitted *emitted) {
    enum { ALIGNMENT = 256 };
    const Plan *plan = emitted->plan;
    NewFile *file = create(arena, directory, emitted->weights_file);
    emitted->weight_offsets = NEW_ARRAY(arena, int64_t, plan->buffers.count);
    size_t offset = 0;
    for (int i = 0; i < plan->buffers.count; i++) {
        const PlanBuffer *buffer = &plan->buffers.items[i];
        bool is_weight = buffer->role == BUFFER_CONSTANT || buffer->role == BUFFER_STATE;
        emitted->weight_offsets[i] = is_weight ? (int64_t)offset : -1;
        if (!is_weight || size_is(buffer->count, 0)) {
            continue;
        }
        size_t bytes = (size_t)device_room_for(emitted->device, buffer, buffer->count.constant);
        bytes += -bytes % ALIGNMENT;
        Arena *staging = arena_new(arena);
        uint8_t *contents = arena_pages(staging, bytes);
        weight_pack(buffer, contents);
        file_write(file, contents, bytes);
        arena_free(staging);
        offset += bytes;
    }
    return file;
}

/* No file appears until all are written. */
static void write_files(Arena *arena, const char *directory, Emitted *emitted, Bytes binary) {
    const pf_device_info *info = &emitted->device->info;
    directory_create(arena, directory);
    VEC(NewFile *) files = {0};
    if (info->dialect) {
        const char *source = print_kernels_with_origins(arena, emitted->plan, info->dialect);
        emitted->source_file =
            string_printf(arena, "kernels.%s", info->source_suffix ? info->source_suffix : "txt");
        PUSH(arena, files,
             create_with(arena, directory, emitted->source_file, source, strlen(source)));
    }
    if (binary.data) {
        emitted->binary_file =
            string_printf(arena, "kernels.%s", info->binary_suffix ? info->binary_suffix : "bin");
        PUSH(arena, files,
             create_with(arena, directory, emitted->binary_file, binary.data, binary.size));
    }
    emitted->weights_file = "weights.bin";
    PUSH(arena, files, create_weights(arena, directory, emitted));
    Text json = {.arena = arena};
    view_plan_json(&json, emitted);
    PUSH(arena, files, create_with(arena, directory, "plan.json", json.data, json.length));
    EACH(file, files)
        file_commit(*file);
}

typedef struct Building {
    Arena *arena;
    Device *device;
    const Listener *listener;
    Emitted emitted;
    Bytes binary;
} Building;

static const pf_kernel_usage *build(void *data, const Plan *plan) {
    Building *b = data;
    tell(b->listener, b->arena, PF_MESSAGE_PROGRESS, "compiling %d kernels for %s",
         plan->kernels.count, b->device->name);
    pf_module_source source = module_source(b->arena, b->device, plan);
    b->binary = plan->kernels.count ? parts_compile(b->arena, b->device, &source, 1) : (Bytes){0};
    b->emitted = (Emitted){plan, b->device, module_measure(b->arena, b->device, plan, b->binary)};
    return b->emitted.usages;
}

static void emit(Arena *scratch, void *data) {
    const Emitting *call = data;
    NEED(call->report);
    if (call->directory && !*call->directory) {
        fail(PF_USAGE, "the folder to write to has an empty name");
    }
    pf_options options = read_options(call->options);
    if (options.matmul != PF_MATMUL_GENERATED) {
        fail(PF_USAGE, "what is compiled ahead of time has generated matmuls only");
    }
    Listener listener = listener_of(&options);
    Device *device = pipeline_device(scratch, &options);
    Building building = {scratch, device, &listener};
    pipeline_fit(program_copy(scratch, model_graph(call->model)), device, &options, build,
                 &building);
    Emitted emitted = building.emitted;
    if (call->directory) {
        write_files(scratch, call->directory, &emitted, building.binary);
    }
    tell(&listener, scratch, PF_MESSAGE_PROGRESS, "%s", "");
    Text text = {.arena = scratch};
    text_printf(&text, "Compiled %d kernels for %s (%s)\n", emitted.plan->kernels.count,
                device->name, device->info.driver);
    if (emitted.usages) {
        print_usages(&text, &emitted);
    }
    *call->report = give_text(&text);
}

pf_error *pf_emit(const pf_model *model, const pf_options *options, const char *directory,
                  char **report) {
    CLEAR_RESULT(report);
    return api_call_with_scratch(emit, &(Emitting){model, options, directory, report});
}
