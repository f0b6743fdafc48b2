#include "cli.h"

static void devices(const Arguments *arguments) {
    print_listing(arguments,
                  flag_value(arguments, FLAG_TARGETS) ? PF_LIST_TARGETS : PF_LIST_DEVICES);
}

const Command devices_command = {
    "devices", "[--targets]", "List the devices", {FLAG_TARGETS, FLAG_PLUGIN}, devices};
