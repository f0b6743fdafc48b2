#include "cli.h"

#include <stdlib.h>

static void opt(const Arguments *arguments) {
    if (flag_value(arguments, FLAG_LIST_PASSES)) {
        print_listing(arguments, PF_LIST_PASSES);
        return;
    }
    pf_options options = options_from(arguments);
    const char *path = flag_value(arguments, FLAG_OUTPUT);
    bool stats = flag_value(arguments, FLAG_STATS) != NULL;
    if (arguments->model && !path && !stats && !options.print_after) {
        quit_with_usage(arguments, "say where the result goes, with -o OUT.pt2");
    }
    pf_model *model = load_model(arguments);
    char *keep = flag_values_joined(arguments, FLAG_KEEP, ',');
    options.keep = *keep ? keep : NULL;
    char *statistics = NULL;
    check(pf_model_optimize(model, &options, stats ? &statistics : NULL));
    if (path) {
        check(pf_model_save(model, path));
    }
    if (statistics) {
        print_report(statistics);
    }
    free(keep);
    pf_model_free(model);
}

const Command opt_command = {"opt",
                             "MODEL [--passes A,B] -o OUT.pt2",
                             "Run graph passes, and write an archive that PyTorch can load",
                             {FLAG_OUTPUT, FLAG_PROGRAM, FLAG_PLUGIN, FLAG_PASSES, FLAG_KEEP,
                              FLAG_STATS, FLAG_PRINT_AFTER, FLAG_LIST_PASSES},
                             opt};
