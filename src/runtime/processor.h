/* The host's processor, whose instructions a binary for a CPU device may use. */
#ifndef RUNTIME_PROCESSOR_H
#define RUNTIME_PROCESSOR_H

#include "base/text.h"

#include <portfire/backend.h>

/* Text that is equal on two machines only if code for one runs on the other; "" unless the device
 * is a CPU. A name is not enough: a virtual machine may hide some of a model's extensions. */
const char *host_instruction_set(Arena *arena, const pf_device_info *device);

#endif
