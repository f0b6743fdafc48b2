#include "cli.h"

static void compile(const Arguments *arguments) {
    pf_options options = options_from(arguments);
    const char *target = flag_value(arguments, FLAG_TARGET);
    if (target && options.device) {
        quit_with_usage(arguments, "give --target or --device, not both");
    }
    options.device = target ? target : options.device;
    pf_model *model = load_model(arguments);
    char *report = NULL;
    check(pf_emit(model, &options, flag_value(arguments, FLAG_EMIT), &report));
    print_report(report);
    pf_model_free(model);
}

const Command compile_command = {
    "compile",
    "MODEL [--target hip:gfx942] [--emit DIR]",
    "Compile a model without running it, also for a GPU that is not here",
    {FLAG_TARGET, FLAG_EMIT, FLAG_DEVICE, FLAG_PLUGIN, FLAG_SCHEDULE, FLAG_PASSES},
    compile};
