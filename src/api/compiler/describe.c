/* The reports and listings that need the compiler. */
#include "api/compiler/model.h"
#include "api/runtime/call.h"
#include "compiler/pipeline.h"
#include "inspect/graph/reports.h"
#include "inspect/plan/reports.h"
#include "ir/print.h"
#include "passes/passes.h"

#include <stdlib.h>
#include <string.h>

typedef struct Listing {
    pf_listing listing;
    const pf_options *options;
    char **text;
} Listing;

typedef struct MeasuredPlan {
    Arena *arena;
    Device *device;
    const Plan *plan;
    const pf_kernel_usage *usages;
} MeasuredPlan;

static const pf_kernel_usage *compile_and_measure(void *data, const Plan *plan) {
    MeasuredPlan *m = data;
    m->plan = plan;
    if (plan->kernels.count) {
        const pf_module_source source = module_source(m->arena, m->device, plan);
        const Bytes binary = module_compile(m->arena, m->device, &source);
        m->usages = module_measure(m->arena, m->device, plan,
                                   parts_of_binary(m->arena, binary, plan->kernels.count));
    }
    return m->usages;
}

static void report_generated(Text *text, pf_view view, const Program *program,
                             const pf_options *options) {
    Device *device = open_device(text->arena, options);
    Program *copy = program_copy(text->arena, program);
    if (view == PF_VIEW_STAGES) {
        pipeline_report_stages(text, copy, device, options);
        return;
    }
    MeasuredPlan m = {text->arena, device};
    /* Only the compiler knows the registers, and they may change the tiles. */
    if (view == PF_VIEW_KERNELS && device->info.kind == PF_DEVICE_GPU && device->backend.measure) {
        pf_options untuned = *options;
        untuned.tune_seconds = 0;
        pipeline_compile_aot(copy, device, &untuned, compile_and_measure, &m);
    } else {
        m.plan = pipeline_plan(copy, device, options);
    }
    if (view == PF_VIEW_DOT) {
        report_dot(text, program, m.plan);
    } else {
        report_plan(text, view, m.plan, device, m.usages);
    }
}

/* The model as it is, or after the passes that the options name. */
static Program *after_passes(Arena *scratch, Program *program, const pf_options *options) {
    if (!options->passes) {
        return program;
    }
    Program *copy = program_copy(scratch, program);
    pipeline_optimize(copy, options, NULL);
    return copy;
}

void describe_graph(Text *text, const pf_model *model, pf_view view, const pf_options *options) {
    Program *program = model->program;
    switch (view) {
    case PF_VIEW_SUMMARY: report_summary(text, after_passes(text->arena, program, options)); break;
    case PF_VIEW_JSON: report_json(text, after_passes(text->arena, program, options)); break;
    case PF_VIEW_GRAPH: program_print(text, after_passes(text->arena, program, options)); break;
    case PF_VIEW_DOT:
    case PF_VIEW_STAGES:
    case PF_VIEW_KERNELS:
    case PF_VIEW_KERNEL_IR:
    case PF_VIEW_SOURCE: report_generated(text, view, program, options); break;
    default: fail(PF_USAGE, "a model has no view %d", (int)view);
    }
}

static int by_name(const void *left, const void *right) {
    const Op *a = left;
    const Op *b = right;
    int order = strcmp(a->name, b->name);
    return order ? order : (int)a->id - (int)b->id;
}

static void list_operators(Text *text) {
    Op *ops = arena_copy(text->arena, op_table, OP_COUNT, sizeof(Op));
    qsort(ops, OP_COUNT, sizeof(Op), by_name);
    for (const Op *op = ops; op < ops + OP_COUNT; op++) {
        if (op > ops && string_equal(op->name, op[-1].name)) {
            continue; /* a fallback row */
        }
        if (op->id == OP_ROUTINE) {
            continue; /* no archive may hold it */
        }
        text_printf(text, "%-48s %-4s %-10s (%s)\n", op->name, op->flags & CORE ? "core" : "-",
                    op->infer ? "lowered" : "decomposed", op->parameters);
    }
}

static void list_passes(Text *text) {
    for (int i = 0; i < pass_count; i++) {
        text_printf(text, "%-18s %s\n", pass_table[i].name, pass_table[i].summary);
    }
}

static void list(Arena *scratch, void *data) {
    const Listing *call = data;
    NEED(call->text);
    pf_options options = read_options(call->options);
    Text text = {.arena = scratch};
    switch (call->listing) {
    case PF_LIST_DEVICES: devices_print(&text, backends_of(scratch, &options)); break;
    case PF_LIST_TARGETS: targets_print(&text, backends_of(scratch, &options)); break;
    case PF_LIST_OPERATORS: list_operators(&text); break;
    case PF_LIST_PASSES: list_passes(&text); break;
    default: fail(PF_USAGE, "there is no listing %d", (int)call->listing);
    }
    *call->text = give_text(&text);
}

pf_error *pf_list(pf_listing listing, const pf_options *options, char **text) {
    CLEAR_RESULT(text);
    return api_call_with_scratch(list, &(Listing){listing, options, text});
}
