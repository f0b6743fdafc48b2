#include "api/runtime/call.h"
#include "api/runtime/program.h"
#include "inspect/plan/reports.h"

typedef struct DescribingProgram {
    const pf_program *program;
    pf_view view;
    char **text;
} DescribingProgram;

static const Timeline *profile_of(const pf_program *program) {
    if (!program->profile.arena) {
        fail(PF_USAGE, "the program has no profile; call pf_profile first");
    }
    return &program->profile;
}

static void describe_program(Arena *scratch, void *data) {
    const DescribingProgram *call = data;
    NEED(call->program);
    NEED(call->text);
    const Executable *executable = call->program->executable;
    Text text = {.arena = scratch};
    switch (call->view) {
    case PF_VIEW_KERNELS:
    case PF_VIEW_KERNEL_IR:
    case PF_VIEW_SOURCE:
        report_plan(&text, call->view, executable->plan, executable->device,
                    executable->module->usages);
        break;
    case PF_VIEW_PROFILE: report_profile(&text, executable->plan, profile_of(call->program)); break;
    case PF_VIEW_TRACE: report_trace(&text, executable->plan, profile_of(call->program)); break;
    default: fail(PF_USAGE, "a program has no view %d", (int)call->view);
    }
    *call->text = give_text(&text);
}

pf_error *pf_program_describe(const pf_program *program, pf_view view, char **text) {
    CLEAR_RESULT(text);
    return api_call_with_scratch(describe_program, &(DescribingProgram){program, view, text});
}
