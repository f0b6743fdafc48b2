#include "cli.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static double tolerance_wanted(const Arguments *arguments) {
    const char *text = flag_value(arguments, FLAG_TOLERANCE);
    if (!text) {
        return 0;
    }
    char *end = NULL;
    double tolerance = strtod(text, &end);
    if (*end || !isfinite(tolerance) || tolerance <= 0) {
        quit_with_usage(arguments, "--tolerance is a positive number such as 1e-3, not '%s'", text);
    }
    return tolerance;
}

/* Like the subject but for what the flags change; with none of them, the passes are off. */
static pf_options reference_options(const Arguments *arguments, pf_options options) {
    const char *device = flag_value(arguments, FLAG_AGAINST_DEVICE);
    const char *schedule = flag_value(arguments, FLAG_AGAINST_SCHEDULE);
    const char *passes = flag_value(arguments, FLAG_AGAINST_PASSES);
    if ((device || schedule || passes) && flag_value(arguments, FLAG_AGAINST)) {
        quit_with_usage(arguments, "--against leaves no room for a second reference");
    }
    if (device) {
        options.device = device;
    }
    if (schedule) {
        options.schedule = schedule_flag(arguments, FLAG_AGAINST_SCHEDULE);
    }
    if (passes || (!device && !schedule)) {
        options.passes = passes ? passes : "none";
    }
    return options;
}

static void diff(const Arguments *arguments) {
    pf_options subject = options_from(arguments);
    pf_options reference = reference_options(arguments, subject);
    double tolerance = tolerance_wanted(arguments);
    pf_model *model = load_model(arguments);
    pf_tensors *inputs = gather_inputs(arguments, model);
    subject.inputs = reference.inputs = inputs;
    pf_tensors *recorded = NULL;
    if (flag_value(arguments, FLAG_AGAINST)) {
        check(pf_tensors_load(flag_value(arguments, FLAG_AGAINST), &recorded));
    }

    pf_comparison comparison = {sizeof comparison, &subject, &reference, recorded, tolerance};
    char *report = NULL;
    pf_error *error = pf_diff(model, inputs, &comparison, &report);
    if (pf_error_status(error) == PF_MISMATCH) {
        progress("");
        puts(pf_error_message(error));
        quit(PF_MISMATCH, "the executions differ");
    }
    check(error);
    print_report(report);
    pf_tensors_free(recorded);
    pf_tensors_free(inputs);
    pf_model_free(model);
}

const Command diff_command = {"diff",
                              "MODEL [-i [NAME=]FILE]... [--against VALUES.safetensors]",
                              "Find the first node at which two executions diverge",
                              {FLAG_INPUT, FLAG_DEVICE, FLAG_PLUGIN, FLAG_PROGRAM, FLAG_SCHEDULE,
                               FLAG_MATMUL, FLAG_PASSES, FLAG_AGAINST, FLAG_AGAINST_DEVICE,
                               FLAG_AGAINST_SCHEDULE, FLAG_AGAINST_PASSES, FLAG_TOLERANCE},
                              diff};
