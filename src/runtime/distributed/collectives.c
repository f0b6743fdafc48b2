/* Through the host, a collective is one call, in which each member sends every other its share
 * of the source. The result is what it then holds, joined or reduced in the order of the members.
 * A large all_reduce reduces only its own part, and then sends that round in a second message. */
#include "runtime/distributed/collectives.h"

#include "base/clock.h"
#include "plan/collective.h"
#include "runtime/distributed/reduction.h"

#include <inttypes.h>
#include <string.h>

/* Below this, a second message costs more than the traffic that it saves. */
enum { LEAST_BYTES_TO_SPLIT = 1 << 16 };

typedef struct DeviceGroup {
    Device *device;
    bool tried;
    pf_backend_group *handle; /* NULL if the backend declined */
} DeviceGroup;

typedef struct Flight {
    Arena *arena;
    const Step *step;
    DType dtype;
    int64_t source_count, result_count;
    const int64_t *splits;
    bool reduces_in_parts;
    CollectiveCall call;
} Flight;

static bool all_can_use_devices(const Collectives *self) {
    const pf_backend *backend = &self->device->backend;
    const bool can =
        backend->make_group_key && backend->open_group && backend->close_group && backend->collect;
    const char **names = gather_texts(self->communicator, self->scratch, "the choice of a route",
                                      can ? backend->name : "");
    bool same = can;
    for (int rank = 0; rank < self->communicator->world.count; rank++) {
        same &= string_equal(names[rank], backend->name);
    }
    return same;
}

Collectives *collectives_new(Arena *arena, const Plan *plan, Workspace *workspace, Device *device,
                             const Solver *solver, Communicator *communicator,
                             const char *mapping) {
    Collectives *self = NEW(arena, Collectives);
    *self = (Collectives){
        arena, arena_new(arena), communicator, device,
        plan,  solver,           workspace,    groups_find(arena, plan, communicator, mapping)};
    communicator_hold(communicator, arena);
    if (all_can_use_devices(self)) {
        self->device_groups = NEW_ARRAY(arena, DeviceGroup, self->groups.all.count);
    }
    return self;
}

static void run_on_all_ranks(Collectives *self, void (*body)(void *data), void *data) {
    arena_clear(self->scratch);
    self->flights.count = self->uploads.count = 0;
    self->traffic = (Traffic){0};
    take_round(self->communicator, "the end of a run", body, data);
}

/* Who sends what */

static Share elements(const Flight *flight, int64_t first, int64_t count) {
    return (Share){first * dtype_bytes(flight->dtype), count * dtype_bytes(flight->dtype)};
}

static Share part_of_source(const Flight *flight, int member) {
    const int members = flight->call.group->count;
    const int64_t each = flight->source_count / members, more = flight->source_count % members;
    return elements(flight, each * member + (member < more ? member : more),
                    each + (member < more));
}

static void divide_work(Flight *flight) {
    const Collective *collective = &flight->step->collective;
    const Group *group = flight->call.group;
    const Share all = elements(flight, 0, flight->source_count);
    flight->reduces_in_parts = collective->kind == COLLECTIVE_ALL_REDUCE && group->count > 2 &&
                               all.bytes >= LEAST_BYTES_TO_SPLIT;
    int64_t first = 0;
    for (int member = 0; member < group->count; member++) {
        Exchange *exchange = &flight->call.exchanges[member];
        if (collective->kind == COLLECTIVE_ALL_TO_ALL) {
            *exchange =
                (Exchange){elements(flight, first, flight->splits[member]),
                           elements(flight, 0, flight->splits[group->count + member]).bytes};
            first += flight->splits[member];
        } else if (collective->kind == COLLECTIVE_BROADCAST) {
            *exchange = (Exchange){group->own == collective->root ? all : (Share){0},
                                   member == collective->root ? all.bytes : 0};
        } else if (collective->kind == COLLECTIVE_REDUCE_SCATTER || flight->reduces_in_parts) {
            *exchange = (Exchange){part_of_source(flight, member),
                                   part_of_source(flight, group->own).bytes};
        } else {
            *exchange = (Exchange){all, all.bytes};
        }
    }
}

/* A .pfx file is not trusted to have sizes that fit together. */
static void check_shares(const Flight *flight) {
    const CollectiveCall *call = &flight->call;
    const Exchange *own = &call->exchanges[call->group->own];
    if (own->sent.bytes != own->expected_bytes) {
        fail(PF_BAD_INPUT, "%s sends itself %" PRId64 " bytes, but expects %" PRId64, call->where,
             own->sent.bytes, own->expected_bytes);
    }
    const bool joins =
        flight->step->collective.reduction == REDUCE_NONE || flight->reduces_in_parts;
    int64_t result_bytes = 0;
    for (int member = 0; member < call->group->count; member++) {
        const Exchange *exchange = &call->exchanges[member];
        ENSURE(exchange->sent.offset + exchange->sent.bytes <=
               elements(flight, 0, flight->source_count).bytes);
        result_bytes += flight->reduces_in_parts ? exchange->sent.bytes : exchange->expected_bytes;
    }
    ENSURE((joins ? result_bytes : own->expected_bytes) ==
           elements(flight, 0, flight->result_count).bytes);
}

static const int64_t *solve_splits(const Collectives *self, const Flight *flight, int members) {
    const Step *step = flight->step;
    ENSURE(step->scalars.count == 2 * members);
    int64_t *splits = NEW_ARRAY(flight->arena, int64_t, step->scalars.count);
    for (int i = 0; i < step->scalars.count; i++) {
        splits[i] = solver_value(self->solver, step->scalars.items[i]);
        ENSURE(splits[i] >= 0 &&
               splits[i] <= (i < members ? flight->source_count : flight->result_count));
    }
    return splits;
}

static Flight *flight_new(Collectives *self, int position) {
    const Step *step = &self->plan->steps.items[position];
    const NamedGroup *named = &self->groups.all.items[self->groups.of_step[position]];
    const PlanBuffer *source = &self->plan->buffers.items[step->buffers.items[0]];
    const PlanBuffer *result = &self->plan->buffers.items[step->buffers.items[1]];
    Arena *arena = arena_new(self->scratch);
    Flight *flight = NEW(arena, Flight);
    *flight = (Flight){arena, step, source->dtype, solver_extent(self->solver, source->count),
                       solver_extent(self->solver, result->count)};
    const char *count = "";
    if (step->collective.kind == COLLECTIVE_ALL_TO_ALL) {
        flight->splits = solve_splits(self, flight, named->group.count);
    } else {
        count = string_printf(arena, "%" PRId64 " ", flight->source_count);
    }
    const char *what =
        string_printf(arena, "%s%s of %s%s elements", collective_title(arena, &step->collective),
                      named->listing, count, dtype_name(flight->dtype));
    flight->call = call_new(arena, self->communicator, &named->group, what, step->message);
    divide_work(flight);
    check_shares(flight);
    return flight;
}

static void send_shares(Collectives *self, Flight *flight, Payload *payload) {
    CollectiveCall *call = &flight->call;
    call_send(call, payload);
    for (int member = 0; payload && member < call->group->count; member++) {
        if (member != call->group->own) {
            self->traffic.sent_bytes += call->exchanges[member].sent.bytes;
        }
    }
}

/* Through the host */

static Payload *new_payload(const Collectives *self, int64_t bytes) {
    return payload_new(&self->communicator->box, (size_t)bytes);
}

static void start_on_host(Collectives *self, Flight *flight, const Region *source) {
    const Collective *collective = &flight->step->collective;
    const bool only_receives =
        collective->kind == COLLECTIVE_BROADCAST && collective->root != flight->call.group->own;
    const int64_t bytes = only_receives ? 0 : elements(flight, 0, flight->source_count).bytes;
    Payload *payload = new_payload(self, bytes);
    region_read(self->device, source, payload->data, (size_t)bytes);
    device_finish(self->device);
    send_shares(self, flight, payload);
    PUSH(self->arena, self->flights, flight);
}

static void reduce_received(const Flight *flight, uint8_t *result) {
    const CollectiveCall *call = &flight->call;
    const uint8_t **parts = NEW_ARRAY(flight->arena, const uint8_t *, call->group->count);
    for (int member = 0; member < call->group->count; member++) {
        parts[member] = call->exchanges[member].received;
    }
    reduce_parts(flight->step->collective.reduction, flight->dtype, parts, call->group->count,
                 call->exchanges[0].expected_bytes / dtype_bytes(flight->dtype), result);
}

static void join_received(const CollectiveCall *call, uint8_t *result) {
    for (int member = 0; member < call->group->count; member++) {
        const Exchange *exchange = &call->exchanges[member];
        if (exchange->expected_bytes) {
            memcpy(result, exchange->received, (size_t)exchange->expected_bytes);
            result += exchange->expected_bytes;
        }
    }
}

static void send_reduced_part(Collectives *self, Flight *flight) {
    CollectiveCall *call = &flight->call;
    const int64_t bytes = call->exchanges[0].expected_bytes;
    Payload *part = new_payload(self, bytes);
    reduce_received(flight, part->data);
    for (int member = 0; member < call->group->count; member++) {
        call->exchanges[member].sent = (Share){0, bytes};
        call->exchanges[member].expected_bytes = part_of_source(flight, member).bytes;
    }
    send_shares(self, flight, part);
}

static bool advance(Collectives *self, Flight *flight) {
    CollectiveCall *call = &flight->call;
    if (flight->reduces_in_parts && call->messages_sent == 1 && call_is_complete(call)) {
        send_reduced_part(self, flight);
    }
    return call_is_complete(call) && call->messages_sent > flight->reduces_in_parts;
}

typedef struct Waiting {
    Collectives *collectives;
    CollectiveCall *call;
} Waiting;

/* All flights move on, since other ranks may await them in another order. */
static bool advance_all(void *data) {
    const Waiting *waiting = data;
    bool is_a_flight = false;
    bool done = false;
    EACH(flight, waiting->collectives->flights) {
        const bool landed = advance(waiting->collectives, *flight);
        if (&(*flight)->call == waiting->call) {
            is_a_flight = true;
            done = landed;
        }
    }
    return is_a_flight ? done : call_is_complete(waiting->call);
}

static void await(Collectives *self, CollectiveCall *call) {
    call_wait_until(call, advance_all, &(Waiting){self, call});
}

static void deliver(Collectives *self, const Flight *flight, const Region *region) {
    const int64_t bytes = elements(flight, 0, flight->result_count).bytes;
    Payload *upload = region->host ? NULL : new_payload(self, bytes);
    uint8_t *result = upload ? upload->data : region->host;
    if (flight->step->collective.reduction == REDUCE_NONE || flight->reduces_in_parts) {
        join_received(&flight->call, result);
    } else {
        reduce_received(flight, result);
    }
    if (upload) {
        PUSH(self->arena, self->uploads, upload);
        region_write(self->device, region, result, (size_t)bytes);
    }
}

/* On the devices. A vendor's library would hang on a disagreement, so the members meet first. */

static void close_device_group(void *resource) {
    const DeviceGroup *group = resource;
    group->device->backend.close_group(group->device->handle, group->handle);
}

static bool is_accepted(Device *device, pf_status status) {
    device_check(device, status == PF_UNSUPPORTED ? PF_OK : status);
    return status == PF_OK;
}

static void open_device_group(Collectives *self, const Flight *flight, DeviceGroup *opened) {
    Device *device = self->device;
    const Group *group = flight->call.group;
    Payload *key = new_payload(self, sizeof(pf_group_key));
    CollectiveCall call =
        call_new(flight->arena, self->communicator, group, "the making of a device group", "");
    if (group->own == 0) {
        DEVICE_CALL(device, make_group_key, (pf_group_key *)key->data);
    }
    for (int member = 0; member < group->count; member++) {
        call.exchanges[member] = (Exchange){{0, group->own ? 0 : sizeof(pf_group_key)},
                                            member ? 0 : sizeof(pf_group_key)};
    }
    call_send(&call, key);
    await(self, &call);
    pf_backend_group *handle = NULL;
    if (is_accepted(device, device->backend.open_group(
                                device->handle, (const pf_group_key *)call.exchanges[0].received,
                                group->own, group->count, &handle, &device->report))) {
        *opened = (DeviceGroup){device, .handle = handle};
        arena_defer(self->arena, close_device_group, opened);
    }
    opened->tried = true;
    call_clear(&call);
}

static bool run_on_devices(Collectives *self, int position, const Region *source,
                           const Region *result) {
    DeviceGroup *group = &self->device_groups[self->groups.of_step[position]];
    if (group->tried && !group->handle) {
        return false;
    }
    Flight *flight = flight_new(self, position);
    send_shares(self, flight, NULL);
    await(self, &flight->call);
    if (!group->tried) {
        open_device_group(self, flight, group);
    }
    const Collective *collective = &flight->step->collective;
    const pf_collective_arguments arguments = {.size = sizeof arguments,
                                               .kind = collective_kind_name(collective->kind),
                                               .reduction = reduction_name(collective->reduction),
                                               .dtype = flight->dtype,
                                               .root = collective->root,
                                               .source = source->buffer,
                                               .result = result->buffer,
                                               .source_count = flight->source_count,
                                               .result_count = flight->result_count,
                                               .splits = flight->splits};
    Device *device = self->device;
    const bool done =
        group->handle && is_accepted(device, device->backend.collect(device->handle, group->handle,
                                                                     &arguments, &device->report));
    arena_free(flight->arena);
    return done;
}

/* The steps */

static double count_time(Collectives *self, double seconds) {
    self->traffic.seconds += seconds;
    return seconds;
}

static double collective_start(Collectives *self, int position) {
    const double start = seconds_now();
    const Step *step = &self->plan->steps.items[position];
    EACH(upload, self->uploads) {
        payload_release(*upload);
    }
    self->uploads.count = 0;
    const Region *source = workspace_region(self->workspace, step->buffers.items[0]);
    const Region *result = workspace_region(self->workspace, step->buffers.items[1]);
    if (!self->device_groups || !run_on_devices(self, position, source, result)) {
        start_on_host(self, flight_new(self, position), source);
    }
    self->traffic.collectives++;
    return count_time(self, seconds_now() - start);
}

static double collective_wait(Collectives *self, int position) {
    const Step *started = &self->plan->steps.items[self->plan->steps.items[position].destination];
    int at = 0;
    while (at < self->flights.count && self->flights.items[at]->step != started) {
        at++;
    }
    if (at == self->flights.count) {
        return 0; /* the device has it in its queue, ahead of whatever reads the result */
    }
    Flight *flight = self->flights.items[at];
    double start = seconds_now();
    await(self, &flight->call);
    const double waited = seconds_now() - start;
    const Region *result = workspace_region(self->workspace, started->buffers.items[1]);
    if (result->host) {
        device_finish(self->device);
    }
    start = seconds_now();
    deliver(self, flight, result);
    call_clear(&flight->call);
    self->flights.items[at] = self->flights.items[--self->flights.count];
    arena_free(flight->arena);
    return count_time(self, waited + seconds_now() - start);
}

const CollectiveHooks collective_hooks = {run_on_all_ranks, collective_start, collective_wait};
