/* A tensor on a device, seen from inside. */
#ifndef API_RUNTIME_DEVICE_TENSOR_H
#define API_RUNTIME_DEVICE_TENSOR_H

#include "api/runtime/shared_device.h"

struct pf_device_tensor {
    DeviceHandle handle;
    DeviceMemory *memory;
    Tensor tensor; /* dense; its data is NULL unless the host can reach it */
    pf_tensor view;
    bool read_only; /* so says the library that it came from */
};

/* A handle in `arena` with the dtype and sizes of `like`, which takes over a hold on `memory`. It
 * is complete after handle_attach. */
pf_device_tensor *device_tensor_over(Arena *arena, DeviceMemory *memory, const Tensor *like);
/* The same with a copy of a host tensor, which may have any strides. */
pf_device_tensor *device_tensor_copying(Arena *arena, Device *device, const Tensor *contents);

static inline pf_device *device_of_tensor(const pf_device_tensor *tensor) {
    return tensor ? tensor->handle.device : NULL;
}

#endif
