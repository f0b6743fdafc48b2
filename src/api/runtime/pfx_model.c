#include "api/runtime/model.h"

#include "api/runtime/call.h"
#include "inspect/plan/reports.h"
#include "pfx/choose.h"
#include "runtime/distributed/groups.h"
#include "runtime/matmul.h"
#include "runtime/tensors.h"

static void add_samples(pf_tensors *inputs, const pf_model *model) {
    const Pfx *pfx = model->pfx;
    EACH(port, pfx->targets.items[0].plan.inputs)
        if (pfx->samples.count == 0 && port_must_be_bound(port)) {
            fail(PF_BAD_INPUT, "the .pfx holds no sample inputs; give the inputs yourself");
        }
    Context context;
    context_enter(&context, NULL, model->path);
    EACH(sample, pfx->samples) {
        const Tensor *stored = &sample->tensor;
        pfx_check_block(pfx, sample->block);
        Tensor copy = tensor_new(inputs->arena, stored->dtype, stored->rank, stored->sizes);
        if (stored->data) {
            tensor_copy(&copy, stored);
        }
        tensors_adopt(inputs, sample->name, &copy);
    }
    context_leave(&context);
}

static void refuse_compiler_options(const pf_options *options) {
    const char *given = options->schedule                         ? "schedule"
                        : options->matmul                         ? "matmul"
                        : options->passes || options->print_after ? "passes"
                        : options->tune_seconds > 0               ? "tuning"
                                                                  : NULL;
    if (given) {
        fail(PF_USAGE,
             "a .pfx is compiled already, so its %s cannot be chosen; give that option when "
             "compiling the .pt2",
             given);
    }
}

static void tell_of_choice(Arena *scratch, const pf_options *options, const Pfx *pfx,
                           const Choice *choice) {
    const Listener listener = listener_of(options);
    const Device *device = choice->device;
    const PfxTarget *target = choice->target;
    EACH(skipped, pfx->skipped)
        tell(&listener, scratch, PF_MESSAGE_NOTICE, "skipping the target %s: %s", skipped->name,
             skipped->reason);
    if ((device->info.kind == PF_DEVICE_CPU) != (target->kind == PF_DEVICE_CPU)) {
        tell(&listener, scratch, PF_MESSAGE_NOTICE,
             "the plan for %s was made for a %s, so it may be slow on %s", target->name,
             target->kind == PF_DEVICE_CPU ? "CPU" : "GPU", device->name);
    }
}

static Device *open_for_rank(Arena *arena, const Pfx *pfx, const pf_options *options) {
    const pf_backend *const *backends = backends_of(arena, options);
    Device *first = pfx_choose(arena, pfx, backends, options->device).device;
    return device_in_turn(arena, first, options->device, local_rank(options->communicator));
}

static Device *choose_device(Arena *arena, const pf_model *model, const pf_options *options) {
    Context context;
    context_enter(&context, NULL, model->path);
    Device *device = open_for_rank(arena, model->file, options);
    context_leave(&context);
    if (!options->device && device->info.kind == PF_DEVICE_CPU && pfx_has_gpu_target(model->file)) {
        const Listener listener = listener_of(options);
        tell(&listener, arena, PF_MESSAGE_NOTICE,
             "found no GPU that suits the file, so using the CPU (%s, %s); `portfire devices` "
             "lists those there are",
             device->name, device->info.name);
    }
    return device;
}

static Executable *load_target(Device *device, const pf_model *model, const pf_options *options,
                               Map *written) {
    (void)written;
    refuse_compiler_options(options);
    mapping_hold(device->arena, model->mapping);
    Arena *scratch = arena_new(device->arena);
    const Pfx *pfx = model->pfx;
    if (options->inputs) {
        tensors_check_as_inputs(scratch, options->inputs, &pfx->targets.items[0].plan);
    }
    Context context;
    context_enter(&context, NULL, model->path);
    const Choice choice = pfx_choose_target(scratch, pfx, device);
    pfx_check_blocks(scratch, pfx, choice.target);
    context_leave(&context);

    const Listener listener = listener_of(options);
    Plan *plan = arena_copy(scratch, &choice.target->plan, 1, sizeof *plan);
    const WatchedFile *file = model->mapping->file;
    plan->file = file_hold(scratch, file) == FILE_HELD ? file : NULL;
    groups_find(scratch, plan, options->communicator, options->groups);
    tell_of_choice(scratch, options, pfx, &choice);
    if (plan_has_step(plan, STEP_MATMUL)) {
        matmul_open(choice.device);
    }
    const Cache cache = cache_locate(scratch, options->cache_directory);
    const Bytes binary = pfx_block(pfx, choice.binary_fits ? choice.target->binary : 0);
    Executable *executable = executable_load(choice.device, plan, binary, &cache, &listener);
    if (pfx_block(pfx, choice.target->binary).size && !executable->module->from_cache) {
        tell(&listener, scratch, PF_MESSAGE_NOTICE,
             "%s cannot use the binary for %s (%s), so its kernels were rebuilt",
             choice.device->name, choice.target->name, choice.target->device);
    }
    arena_free(scratch);
    return executable;
}

static void describe(Text *text, const pf_model *model, pf_view view, const pf_options *options) {
    refuse_compiler_options(options);
    Context context;
    context_enter(&context, NULL, model->path);
    pfx_check_blocks(text->arena, model->pfx, NULL);
    report_pfx(text, model->pfx, view);
    context_leave(&context);
}

static void select_program(Arena *arena, pf_model *model, const char *name) {
    (void)arena;
    model->pfx = model->file;
    EACH(other, model->file->others)
        if (string_equal(other->name, name)) {
            model->pfx = other;
        }
    model->weights = model->pfx->weight_names;
}

void model_read_pfx(pf_model *model) {
    static const ModelKind aot = {select_program, add_samples, choose_device, load_target,
                                  describe};
    model->kind = &aot;
    model->file = pfx_read(model->arena, model->mapping->bytes);
    PUSH(model->arena, model->programs, model->file->name);
    EACH(other, model->file->others)
        PUSH(model->arena, model->programs, other->name);
}
