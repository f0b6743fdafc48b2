#include "aot/aot.h"

#include "compiler/pipeline.h"
#include "compiler/shared_state.h"
#include "inspect/graph/reports.h"
#include "inspect/plan/plan_json.h"
#include "pfx/write.h"
#include "plan/source.h"
#include "runtime/tensors.h"

#include <string.h>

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
        bool is_weight = buffer_is_weight(buffer);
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
    if (plan_has_step(emitted->plan, STEP_MATMUL)) {
        fail(PF_USAGE, "plan.json cannot describe a library's matmuls; write a .pfx, or compile "
                       "with generated ones and an empty cache");
    }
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
    report_plan_json(&json, emitted);
    PUSH(arena, files, create_with(arena, directory, "plan.json", json.data, json.length));
    EACH(file, files)
        file_commit(*file);
}

typedef struct Building {
    Arena *arena;
    Device *device;
    const Listener *listener;
    bool in_one_part; /* as other programs expect it */
    Emitted emitted;
    Bytes binary;
} Building;

static const pf_kernel_usage *build(void *data, const Plan *plan) {
    Building *b = data;
    tell(b->listener, b->arena, PF_MESSAGE_PROGRESS, "compiling %d kernels for %s",
         plan->kernels.count, b->device->name);
    pf_module_source source = module_source(b->arena, b->device, plan);
    const int most = b->in_one_part ? 1 : parts_wanted(b->device, &source);
    b->binary =
        plan->kernels.count ? parts_compile(b->arena, b->device, &source, most) : (Bytes){0};
    Arena *scratch = arena_new(b->arena);
    const Parts parts = parts_of_binary(scratch, b->binary, plan->kernels.count);
    b->emitted = (Emitted){plan, b->device, module_measure(b->arena, b->device, plan, parts)};
    arena_free(scratch);
    return b->emitted.usages;
}

/* `writer` may be NULL. */
static void emit_target(Text *report, const AotRequest *call, const AotProgram *source,
                        const pf_options *options, Device *device, PfxWriter *writer) {
    const char *directory = source == call->programs.items ? call->directory : NULL;
    Arena *arena = arena_new(device->arena);
    Listener listener = listener_of(options);
    Building building = {arena, device, &listener, directory != NULL};
    Program *program = program_copy(arena, source->program);
    keep_as_state(program, &call->written);
    pipeline_compile_aot(program, device, options, build, &building);
    Emitted *emitted = &building.emitted;
    if (writer) {
        tell(&listener, arena, PF_MESSAGE_PROGRESS, "packing weights");
        pfx_add_target(writer, device, emitted->plan, building.binary);
    }
    if (directory) {
        write_files(arena, directory, emitted, building.binary);
    }
    text_printf(report, "Compiled %d kernels for %s (%s)\n", emitted->plan->kernels.count,
                device->name, device->info.driver);
    if (emitted->usages) {
        print_usages(report, emitted);
    }
    arena_free(arena);
}

static void end_program(Arena *arena, const AotProgram *source, PfxWriter *writer) {
    Text summary = {.arena = arena};
    Text json = {.arena = arena};
    report_summary(&summary, source->program);
    report_json(&json, source->program);
    for (int i = 0; source->samples && i < source->samples->list.count; i++) {
        const ListedTensor *sample = source->samples->list.items[i];
        pfx_add_sample(writer, sample->name, &sample->tensor);
    }
    pfx_end_program(writer, source->name, source->weights, source->program->custom,
                    text_string(&summary), text_string(&json));
}

void aot_compile(Text *report, const AotRequest *request, const pf_options *options) {
    PfxWriter *writer = request->path ? pfx_create(report->arena, request->path) : NULL;
    const bool several = request->programs.count > 1;
    pf_options own = *options;
    EACH(source, request->programs) {
        Context context;
        context_enter(&context, several ? "program" : NULL, several ? source->name : NULL);
        if (several) {
            text_printf(report, "Program %s\n", source->name);
        }
        EACH(device, request->targets)
            emit_target(report, request, source, &own, *device, writer);
        if (writer) {
            end_program(report->arena, source, writer);
        }
        context_leave(&context);
        own.tune_seconds = 0;
        own.inputs = NULL;
    }
    if (writer) {
        text_printf(report, "Wrote %s (%.2f MB)\n", request->path,
                    (double)pfx_commit(writer) / 1e6);
    }
    const Listener listener = listener_of(options);
    tell(&listener, report->arena, PF_MESSAGE_PROGRESS, "%s", "");
}
