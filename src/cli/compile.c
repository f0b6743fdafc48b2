#include "cli.h"

static void compile(const Arguments *arguments) {
    pf_options options = options_from(arguments);
    const char *target = flag_value(arguments, FLAG_TARGET);
    if (target && options.device) {
        quit_with_usage(arguments, "give --target or --device, not both");
    }
    options.device = target ? target : options.device;
    pf_model *model = load_model(arguments);
    if (options.tune_seconds == 0 && flag_value(arguments, FLAG_INPUT)) {
        quit_with_usage(arguments, "-i gives the inputs to tune on, so it needs --tune");
    }
    pf_tensors *inputs = options.tune_seconds > 0 ? gather_inputs(arguments, model) : NULL;
    options.inputs = inputs;
    char *report = NULL;
    check(pf_emit(model, &options, flag_value(arguments, FLAG_EMIT), &report));
    print_report(report);
    pf_tensors_free(inputs);
    pf_model_free(model);
}

const Command compile_command = {
    "compile",
    "MODEL [--target hip:gfx942] [--emit DIR]",
    "Compile a model without running it, also for a GPU that is not here",
    {FLAG_TARGET, FLAG_EMIT, FLAG_DEVICE, FLAG_PLUGIN, FLAG_SCHEDULE, FLAG_PASSES, FLAG_TUNE,
     FLAG_INPUT},
    compile};
