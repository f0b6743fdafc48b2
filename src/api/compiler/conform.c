#include "conform/conform.h"

#include "api/compiler/model.h"
#include "api/runtime/call.h"
#include "compiler/pipeline.h"

typedef struct Conforming {
    const pf_options *options;
    char **report;
} Conforming;

static void run_suite(Arena *scratch, void *data) {
    const Conforming *call = data;
    NEED(call->report);
    const pf_options options = read_options(call->options);
    const Listener listener = listener_of(&options);
    Text table = {.arena = scratch};
    const int failures = conform(&table, &(Subject){&options, open_device, pipeline_plan});
    tell(&listener, scratch, PF_MESSAGE_PROGRESS, "%s", "");
    if (failures) {
        fail(PF_MISMATCH, "%.*s", (int)table.length - 1, text_string(&table));
    }
    *call->report = give_text(&table);
}

pf_error *pf_conform(const pf_options *options, char **report) {
    CLEAR_RESULT(report);
    return api_call_with_scratch(run_suite, &(Conforming){options, report});
}
