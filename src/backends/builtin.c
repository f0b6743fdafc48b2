#include "backends/builtin.h"

#include "backends/hip/hip.h"
#include "backends/opencl/opencl.h"

const pf_backend *const builtin_backends[] = {&hip_backend, &opencl_backend, NULL};
