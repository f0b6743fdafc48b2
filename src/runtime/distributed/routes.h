/* How the data of each group of a plan travels: through MPI, and perhaps from device to device. */
#ifndef RUNTIME_DISTRIBUTED_ROUTES_H
#define RUNTIME_DISTRIBUTED_ROUTES_H

#include "runtime/device.h"
#include "runtime/distributed/groups.h"

typedef struct Route {
    Subcomm *subcomm; /* NULL if another member's plan lacks the group */
    Device *device;
    pf_backend_group *device_group; /* NULL if all goes through the host */
} Route;

/* One for each group. Every rank calls it, within a round. */
Route *routes_open(Arena *arena, Communicator *communicator, Device *device, const Groups *groups);
/* Abandons what the device group has pending. From now on, its data goes through the host. */
void route_close_device_group(Route *route);

#endif
