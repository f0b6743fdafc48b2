#include "runtime/matmul.h"

void matmul_open(Device *device) {
    if (!device->backend.open_matmul || !device->backend.bind_matmul) {
        fail(PF_UNSUPPORTED,
             "the %s backend has no matmul library; use --matmul generated, which is the default",
             device->backend.name);
    }
    device_check(device, device->backend.open_matmul(device->handle, &device->report));
}

static pf_matrices matrices(pf_backend_buffer *buffer, const int64_t *scalars) {
    return (pf_matrices){buffer, scalars[0], scalars[1], scalars[2], (int32_t)scalars[3]};
}

pf_backend_launch *matmul_bind(Device *device, pf_backend_buffer *const *buffers,
                               const int64_t *scalars) {
    const pf_matmul_arguments arguments = {.size = sizeof arguments,
                                           .batches = scalars[0],
                                           .m = scalars[1],
                                           .n = scalars[2],
                                           .k = scalars[3],
                                           .a = matrices(buffers[0], scalars + 4),
                                           .b = matrices(buffers[1], scalars + 8),
                                           .c = matrices(buffers[2], scalars + 12)};
    pf_backend_launch *launch = NULL;
    DEVICE_CALL(device, bind_matmul, &arguments, &launch);
    return launch;
}
