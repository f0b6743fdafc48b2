#include "cli.h"

static void devices(const Arguments *arguments) {
    print_listing(arguments, PF_LIST_DEVICES);
}

const Command devices_command = {"devices", "", "List the devices", {FLAG_END}, devices};
