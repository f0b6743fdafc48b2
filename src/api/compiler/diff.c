#include "inspect/graph/diff.h"

#include "api/compiler/model.h"
#include "api/runtime/call.h"

typedef struct Request {
    const pf_model *model;
    const pf_tensors *inputs;
    const pf_comparison *comparison;
    char **report;
} Request;

static void run_diff(Arena *scratch, void *data) {
    const Request *request = data;
    NEED(request->report);
    const Program *program = model_graph(request->model);
    NEED(request->inputs);
    pf_comparison comparison;
    read_sized(&comparison, sizeof comparison, request->comparison, "pf_comparison");
    if (!(comparison.tolerance >= 0)) {
        fail(PF_USAGE, "the tolerance is %g, but must not be negative", comparison.tolerance);
    }
    const DiffRequest diff = {.program = program,
                              .inputs = request->inputs,
                              .recorded = comparison.recorded,
                              .subject = read_options(comparison.subject),
                              .reference =
                                  read_options(comparison.recorded ? NULL : comparison.reference),
                              .tolerance = comparison.tolerance,
                              .open_device = open_device};
    Text text = {.arena = scratch};
    model_hold(scratch, request->model);
    diff_executions(&text, &diff);
    model_check_unchanged(request->model);
    *request->report = give_text(&text);
}

pf_error *pf_diff(const pf_model *model, const pf_tensors *inputs, const pf_comparison *comparison,
                  char **report) {
    CLEAR_RESULT(report);
    return api_call_with_scratch(run_diff, &(Request){model, inputs, comparison, report});
}
