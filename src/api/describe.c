#include "api/call.h"
#include "api/model.h"
#include "api/pipeline.h"
#include "api/program.h"
#include "api/views.h"
#include "ir/print.h"
#include "passes/passes.h"
#include "plan/print.h"

#include <stdlib.h>
#include <string.h>

typedef struct Describing {
    const pf_model *model;
    const pf_program *program;
    pf_view view;
    const pf_options *options;
    char **text;
} Describing;

typedef struct Listing {
    pf_listing listing;
    const pf_options *options;
    char **text;
} Listing;

static void view_plan(Text *text, pf_view view, const Plan *plan, const Device *device) {
    if (view == PF_VIEW_KERNELS) {
        view_kernels(text, plan);
        return;
    }
    if (!device->info.dialect) {
        fail(PF_UNSUPPORTED, "%s takes the kernel IR, so there is no source to show", device->name);
    }
    text_printf(text, "%s", print_kernels_with_origins(text->arena, plan, device->info.dialect));
}

static void view_generated(Text *text, pf_view view, const Program *program,
                           const pf_options *options) {
    const Device *device = pipeline_device(text->arena, options);
    const Plan *plan = pipeline_plan(program_copy(text->arena, program), device, options);
    if (view == PF_VIEW_DOT) {
        view_dot(text, program, plan);
    } else {
        view_plan(text, view, plan, device);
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

static void describe_model(Arena *scratch, void *data) {
    const Describing *call = data;
    NEED(call->model);
    NEED(call->text);
    pf_options options = read_options(call->options);
    Program *program = call->model->program;
    Text text = {.arena = scratch};
    switch (call->view) {
    case PF_VIEW_SUMMARY: view_summary(&text, after_passes(scratch, program, &options)); break;
    case PF_VIEW_JSON: view_json(&text, after_passes(scratch, program, &options)); break;
    case PF_VIEW_GRAPH: program_print(&text, after_passes(scratch, program, &options)); break;
    case PF_VIEW_DOT:
    case PF_VIEW_KERNELS:
    case PF_VIEW_SOURCE: view_generated(&text, call->view, program, &options); break;
    default: fail(PF_USAGE, "a model has no view %d", (int)call->view);
    }
    *call->text = give_text(&text);
}

pf_error *pf_model_describe(const pf_model *model, pf_view view, const pf_options *options,
                            char **text) {
    CLEAR_RESULT(text);
    return api_call_with_scratch(describe_model, &(Describing){model, NULL, view, options, text});
}

static const Timeline *profile_of(const pf_program *program) {
    if (!program->profile.arena) {
        fail(PF_USAGE, "the program has no profile; call pf_profile first");
    }
    return &program->profile;
}

static void describe_program(Arena *scratch, void *data) {
    const Describing *call = data;
    NEED(call->program);
    NEED(call->text);
    const Executable *executable = call->program->executable;
    Text text = {.arena = scratch};
    switch (call->view) {
    case PF_VIEW_KERNELS:
    case PF_VIEW_SOURCE: view_plan(&text, call->view, executable->plan, executable->device); break;
    case PF_VIEW_PROFILE: view_profile(&text, executable->plan, profile_of(call->program)); break;
    case PF_VIEW_TRACE: view_trace(&text, executable->plan, profile_of(call->program)); break;
    default: fail(PF_USAGE, "a program has no view %d", (int)call->view);
    }
    *call->text = give_text(&text);
}

pf_error *pf_program_describe(const pf_program *program, pf_view view, char **text) {
    CLEAR_RESULT(text);
    return api_call_with_scratch(describe_program, &(Describing){NULL, program, view, NULL, text});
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
            continue; /* a twin row */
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
    case PF_LIST_DEVICES: pipeline_print_devices(&text, &options); break;
    case PF_LIST_TARGETS: pipeline_print_targets(&text, &options); break;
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
