#include "cli.h"

#include <stdlib.h>

static void compile(const Arguments *arguments) {
    pf_options options = options_from(arguments);
    const bool has_targets = flag_value(arguments, FLAG_TARGET) != NULL;
    if (has_targets && options.device) {
        quit_with_usage(arguments, "give --target or --device, not both");
    }
    char *targets = flag_values_joined(arguments, FLAG_TARGET, ',');
    options.device = has_targets ? targets : options.device;
    pf_model *model = load_model(arguments);
    if (options.tune_seconds == 0 && flag_value(arguments, FLAG_INPUT)) {
        quit_with_usage(arguments, "-i gives the inputs to tune on, so it needs --tune");
    }
    pf_tensors *inputs = options.tune_seconds > 0 ? gather_inputs(arguments, model) : NULL;
    options.inputs = inputs;
    char *report = NULL;
    check(pf_emit(model, &options, flag_value(arguments, FLAG_OUTPUT),
                  flag_value(arguments, FLAG_EMIT), &report));
    print_report(report);
    if (!flag_value(arguments, FLAG_OUTPUT) && !flag_value(arguments, FLAG_EMIT) &&
        options.tune_seconds == 0) {
        notice("no file was written; add -o OUT.pfx, or --emit DIR");
    }
    pf_tensors_free(inputs);
    pf_model_free(model);
    free(targets);
}

const Command compile_command = {"compile",
                                 "MODEL [--target hip:gfx942]... [-o OUT.pfx] [--emit DIR]",
                                 "Compile a model ahead of time, also for a GPU that is not here",
                                 {FLAG_OUTPUT, FLAG_TARGET, FLAG_EMIT, FLAG_DEVICE, FLAG_PLUGIN,
                                  FLAG_PROGRAM, FLAG_SCHEDULE, FLAG_MATMUL, FLAG_PASSES, FLAG_TUNE,
                                  FLAG_INPUT},
                                 compile};
