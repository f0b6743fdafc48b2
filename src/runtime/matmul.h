/* Matrix products by a backend's library. */
#ifndef RUNTIME_MATMUL_H
#define RUNTIME_MATMUL_H

#include "runtime/device.h"

/* Fails, saying why, unless the device has such a library. */
void matmul_open(Device *device);
/* Takes the buffers and scalars of a STEP_MATMUL. */
pf_backend_launch *matmul_bind(Device *device, pf_backend_buffer *const *buffers,
                               const int64_t *scalars);

#endif
