#include "backends/builtin.h"

#include "backends/opencl/opencl.h"

const pf_backend *const builtin_backends[] = {&opencl_backend, NULL};
