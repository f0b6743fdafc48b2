/* Which of a file's targets runs on which device. */
#ifndef PFX_CHOOSE_H
#define PFX_CHOOSE_H

#include "pfx/pfx.h"
#include "runtime/device.h"

typedef struct Choice {
    Device *device;
    const PfxTarget *target;
    bool binary_fits; /* if not, it must not even be loaded */
} Choice;

bool pfx_has_gpu_target(const Pfx *pfx);
/* Whether its backend can compile for its architecture alone, whatever the model and driver. */
bool device_has_portable_binaries(const Device *device);
/* Opens the device of that name, as device_open does, or with NULL the one that suits the file
 * best. Fails with PF_UNSUPPORTED, naming the targets, if it can run none of them. */
Choice pfx_choose(Arena *arena, const Pfx *pfx, const pf_backend *const *backends,
                  const char *name);
/* The same for a device that is open. */
Choice pfx_choose_target(Arena *arena, const Pfx *pfx, Device *device);

#endif
