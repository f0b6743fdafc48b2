/* Choosing between generated and library matmuls by timing the whole program both ways. */
#ifndef API_MEASURE_H
#define API_MEASURE_H

#include "ir/graph.h"
#include "runtime/device.h"

/* Leaves the program as it is, and nothing on the device. */
pf_matmul faster_matmul(const Program *program, Device *device, const pf_options *options);

#endif
