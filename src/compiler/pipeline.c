#include "compiler/pipeline.h"

#include "codegen/codegen.h"
#include "compiler/tuning/tune.h"
#include "frontend/archive.h"
#include "ir/print.h"
#include "passes/passes.h"
#include "runtime/distributed/groups.h"
#include "runtime/tensors.h"

#include <string.h>

typedef struct Observer {
    const char *print_after;
    Listener listener;
    Text *statistics; /* may be NULL */
} Observer;

/* Takes the first name off a list with commas, and returns whether it is `name`. */
static bool take_name(const char **list, const char *name) {
    size_t length = strcspn(*list, ",");
    bool same = strlen(name) == length && strncmp(*list, name, length) == 0;
    *list += length + ((*list)[length] == ',');
    return same;
}

static bool is_listed(const char *list, const char *name) {
    while (list && *list) {
        if (take_name(&list, name)) {
            return true;
        }
    }
    return false;
}

static void check_print_after(const char *list, bool has_stages) {
    while (list && *list) {
        const char *first = list;
        bool known = take_name(&list, "all");
        for (int i = 0; i < pass_count; i++) {
            known |= take_name(&(const char *){first}, pass_table[i].name);
        }
        for (int i = 0; has_stages && i < PHASE_COUNT; i++) {
            known |= take_name(&(const char *){first}, phase_names[i]);
        }
        if (!known) {
            fail(PF_USAGE,
                 "there is no pass '%.*s' to print after; see `portfire opt --list-passes`",
                 (int)strcspn(first, ","), first);
        }
    }
}

static void print_statistics(Text *text, const PassReport *report) {
    if (text->length == 0) {
        text_printf(text, "%-34s %9s %8s %8s\n", "pass, and the rewrites that fired", "ms", "nodes",
                    "left");
    }
    text_printf(text, "%-34s %9.2f %8d %8d\n", report->name, 1e3 * report->seconds,
                report->nodes_before, report->nodes_after);
    for (int i = 0; i < report->rewrite_count; i++) {
        text_printf(text, "  %6d x %s\n", report->rewrites[i].count, report->rewrites[i].name);
    }
}

static void after_pass(void *data, const PassReport *report, const Program *program) {
    const Observer *observer = data;
    if (observer->statistics) {
        print_statistics(observer->statistics, report);
    }
    if (!is_listed(observer->print_after, report->name) &&
        !is_listed(observer->print_after, "all")) {
        return;
    }
    Text graph = {.arena = arena_new(program->arena)};
    program_print(&graph, (Program *)program);
    tell(&observer->listener, graph.arena, PF_MESSAGE_DUMP, "# after %s\n%s", report->name,
         text_string(&graph));
    arena_free(graph.arena);
}

void pipeline_optimize(Program *program, const pf_options *options, Text *statistics) {
    check_print_after(options->print_after, false);
    archive_check_weights(program);
    Observer observer = {options->print_after, listener_of(options), statistics};
    const bool observed = statistics || options->print_after;
    run_passes(program, options->passes,
               &(PassOptions){options->keep, observed ? after_pass : NULL, &observer});
}

static CodegenOptions codegen_options(const pf_options *options, TuningRecords *records) {
    static const ScheduleFamily families[] = {[PF_SCHEDULE_FOR_DEVICE] = SCHEDULE_FOR_DEVICE,
                                              [PF_SCHEDULE_CPU] = SCHEDULE_CPU,
                                              [PF_SCHEDULE_GPU] = SCHEDULE_GPU};
    return (CodegenOptions){.family = families[options->schedule],
                            .library_matmul = options->matmul == PF_MATMUL_LIBRARY,
                            .config_for = kept_config,
                            .config_source = records};
}

static void dump_stages(Program *program, const Device *device, const CodegenOptions *codegen,
                        const Observer *observer) {
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        if (is_listed(observer->print_after, phase_names[phase])) {
            Text stages = {.arena = arena_new(program->arena)};
            report_stages(&stages, program, &device->info, codegen, phase);
            tell(&observer->listener, stages.arena, PF_MESSAGE_DUMP, "# after %s\n%s",
                 phase_names[phase], text_string(&stages));
            arena_free(stages.arena);
        }
    }
}

static void prepare(Program *program, const Device *device, const pf_options *options,
                    const CodegenOptions *codegen) {
    program->lacks_float64 = !(device->info.features & PF_HAS_FLOAT64);
    program->has_routines = uses_cpu_schedules(&device->info, codegen->family);
    check_print_after(options->print_after, true);
    archive_check_weights(program);
    Observer observer = {options->print_after, listener_of(options), NULL};
    PassOptions passes = {.after_pass = options->print_after ? after_pass : NULL,
                          .data = &observer,
                          .largest_buffer_bytes = device->info.max_buffer_bytes};
    tell(&observer.listener, program->arena, PF_MESSAGE_PROGRESS, "optimising the graph");
    if (options->passes) {
        run_passes(program, options->passes, &passes);
    }
    prepare_for_codegen(program, !options->passes, &passes);
    dump_stages(program, device, codegen, &observer);
    tell(&observer.listener, program->arena, PF_MESSAGE_PROGRESS, "generating kernels");
}

Plan *pipeline_plan(Program *program, Device *device, const pf_options *options) {
    TuningRecords *records = records_open(program->arena, device, options, !device->only_compiles);
    const CodegenOptions codegen = codegen_options(options, records);
    prepare(program, device, options, &codegen);
    return generate_plan(program, &device->info, &codegen);
}

void pipeline_report_stages(Text *text, Program *program, Device *device,
                            const pf_options *options) {
    const CodegenOptions codegen =
        codegen_options(options, records_open(program->arena, device, options, false));
    prepare(program, device, options, &codegen);
    report_stages(text, program, &device->info, &codegen, PHASE_FINISH);
}

static void check_tunable(const Device *device, const pf_options *options) {
    if (device->only_compiles) {
        fail(PF_USAGE,
             "%s is a target to compile for, and tuning must run the model; tune on a machine "
             "that has the GPU, naming a device that `portfire devices` lists",
             device->name);
    }
    if (!options->inputs) {
        fail(PF_USAGE, "pf_options.tune_seconds needs pf_options.inputs to run the model on");
    }
}

static void tune_and_compile(Program *program, TuningRecords *records, const pf_options *options,
                             PlanCompiler compile, void *data) {
    const Listener listener = listener_of(options);
    const CodegenOptions codegen = codegen_options(options, records);
    if (options->tune_seconds > 0) {
        check_tunable(records->device, options);
    }
    prepare(program, records->device, options, &codegen);
    if (options->tune_seconds > 0) {
        tune(program, records, &codegen, options);
    }
    compile_without_spills(program, records->device, codegen, &listener, compile, data);
}

void pipeline_compile_aot(Program *program, Device *device, const pf_options *options,
                          PlanCompiler compile, void *data) {
    tune_and_compile(program, records_open(program->arena, device, options, false), options,
                     compile, data);
}

typedef struct LoadingPlan {
    Arena *scratch;
    Device *device;
    const pf_options *options;
    Executable *executable;
} LoadingPlan;

static const pf_kernel_usage *load(void *data, const Plan *plan) {
    LoadingPlan *loading = data;
    const pf_options *options = loading->options;
    groups_find(loading->scratch, plan, options->communicator, options->groups);
    if (loading->executable) {
        arena_free(loading->executable->arena);
    } else if (options->inputs) {
        tensors_check_as_inputs(loading->scratch, options->inputs, plan);
    }
    Listener listener = listener_of(options);
    Cache cache = cache_locate(loading->scratch, options->cache_directory);
    loading->executable = executable_new(loading->device, plan, &cache, &listener);
    return loading->executable->module->usages;
}

Executable *pipeline_compile(Program *program, Device *device, const pf_options *options) {
    device_check_it_runs(device);
    LoadingPlan loading = {program->arena, device, options};
    tune_and_compile(program, records_open(program->arena, device, options, true), options, load,
                     &loading);
    return loading.executable;
}
