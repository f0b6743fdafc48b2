#include "cli.h"

#include <stdio.h>

static void conform(const Arguments *arguments) {
    if (arguments->model) {
        quit_with_usage(arguments, "'%s' is one argument too many", arguments->model);
    }
    pf_options options = options_from(arguments);
    char *report = NULL;
    pf_error *error = pf_conform(&options, &report);
    if (pf_error_status(error) == PF_MISMATCH) {
        puts(pf_error_message(error));
        fflush(stdout);
        quit(PF_MISMATCH, "the device does not conform");
    }
    check(error);
    print_report(report);
}

const Command conform_command = {"conform",
                                 "[--device DEVICE]",
                                 "Test a device and its backend against references on the host",
                                 {FLAG_DEVICE, FLAG_PLUGIN, FLAG_SCHEDULE, FLAG_MATMUL},
                                 conform};
