/* A collective goes from device to device if the backend takes it, and else through the host. */
#include "runtime/distributed/collectives.h"

#include "base/clock.h"
#include "plan/collective.h"
#include "runtime/distributed/flight.h"
#include "runtime/distributed/routes.h"

Collectives *collectives_new(Arena *arena, const Plan *plan, Workspace *workspace, Device *device,
                             const Solver *solver, Communicator *communicator,
                             const char *mapping) {
    Collectives *self = NEW(arena, Collectives);
    *self = (Collectives){
        arena, arena_new(arena), communicator, device,
        plan,  solver,           workspace,    groups_find(arena, plan, communicator, mapping)};
    communicator_hold(communicator, arena);
    self->routes = routes_open(arena, communicator, device, &self->groups);
    return self;
}

static Flight *new_flight(Collectives *self, int position) {
    const int group = self->groups.of_step[position];
    Flight *flight = flight_new(self->scratch, self->plan, position, self->solver,
                                self->communicator, &self->groups.all.items[group]);
    flight->team = self->routes[group].team;
    return flight;
}

/* Through the host */

static bool may_go(Flight *flight) {
    return flight->call.promises && call_verdict(&flight->call) == VERDICT_GO;
}

/* The flight that its team must finish first, which may be this one. */
static Flight *first_in_line(const Collectives *self, Flight *flight) {
    EACH(earlier, self->flights) {
        if (*earlier == flight || ((*earlier)->team == flight->team && !(*earlier)->has_landed)) {
            return *earlier;
        }
    }
    return flight;
}

/* Advances every flight, since other ranks may await them in another order. */
static void advance_all(Collectives *self) {
    EACH(item, self->flights) {
        Flight *flight = *item;
        if (!flight->call.promises && call_is_complete(&flight->call)) {
            if (!flight->team) {
                fail(PF_USAGE, "the ranks run programs that were not compiled together");
            }
            call_promise(&flight->call);
        }
        if (may_go(flight) && first_in_line(self, flight) == flight) {
            flight_advance(flight);
        }
    }
}

typedef struct Waiting {
    Collectives *collectives;
    Flight *flight;
} Waiting;

static bool has_landed(void *data) {
    const Waiting *waiting = data;
    advance_all(waiting->collectives);
    return waiting->flight->has_landed;
}

static bool all_have_arrived(void *data) {
    const Waiting *waiting = data;
    advance_all(waiting->collectives);
    return call_is_complete(&waiting->flight->call);
}

static void await_landing(Collectives *self, Flight *flight) {
    while (!flight->has_landed) {
        Flight *first = first_in_line(self, flight);
        call_wait_until(&first->call, has_landed, &(Waiting){self, first});
    }
}

/* After a failure, finishes the collectives that all members promised, and drops the rest. Returns
 * whether none is left. */
static bool promises_are_kept(void *data) {
    const Collectives *self = data;
    bool kept = true;
    EACH(item, self->flights) {
        Flight *flight = *item;
        if (!flight->call.promises || call_verdict(&flight->call) == VERDICT_OFF) {
            flight->has_landed = true;
        } else if (may_go(flight) && first_in_line(self, flight) == flight) {
            flight_advance(flight);
        }
        kept &= flight->has_landed;
    }
    return kept;
}

/* The host may touch a device's memory only while that has no work. So unless the wait is the very
 * next step, the collective works on copies. */
static void start_on_host(Collectives *self, int position, const Region *source,
                          const Region *result) {
    Flight *flight = new_flight(self, position);
    Mailbox *box = &self->communicator->box;
    const Collective *collective = &flight->step->collective;
    const Step *next = flight->step + 1;
    const bool in_place = source->host && result->host && position + 1 < self->plan->steps.count &&
                          next->kind == STEP_WAIT && next->destination == position;
    if (!in_place) {
        const bool only_receives =
            collective->kind == COLLECTIVE_BROADCAST && collective->root != flight->call.group->own;
        const size_t bytes = only_receives ? 0 : (size_t)flight_bytes(flight, flight->source_count);
        flight->source_copy = payload_new(box, bytes);
        flight->result_copy = payload_new(box, (size_t)flight_bytes(flight, flight->result_count));
        region_read(self->device, source, flight->source_copy->data, bytes);
    }
    device_finish(self->device);
    flight->source = in_place ? source->host : flight->source_copy->data;
    flight->result = in_place ? result->host : flight->result_copy->data;
    flight_prepare(flight);
    PUSH(self->arena, self->flights, flight);
    call_send(&flight->call, NULL);
    self->traffic.sent_bytes += flight_least_bytes_sent(flight);
}

/* From device to device */

static void commit(void *call) {
    call_commit(call);
}

/* The members commit before they submit, and again after: if one could not submit its part, the
 * others' devices would wait for it for ever, unless the group is closed. */
static bool run_on_devices(Collectives *self, int position, const Region *source,
                           const Region *result) {
    Route *route = &self->routes[self->groups.of_step[position]];
    if (!route->device_group) {
        return false;
    }
    Flight *flight = new_flight(self, position);
    call_send(&flight->call, NULL);
    call_wait_until(&flight->call, all_have_arrived, &(Waiting){self, flight});
    call_commit(&flight->call);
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
    const pf_status status =
        device->backend.collect(device->handle, route->device_group, &arguments, &device->report);
    if (status != PF_OK && status != PF_UNSUPPORTED) {
        route_close_device_group(route);
        device_check(device, status);
    }
    pf_error *error = status == PF_OK ? guard(commit, &flight->call) : NULL;
    if (error) {
        route_close_device_group(route);
        fail_with(error);
    }
    flight_free(flight);
    return status == PF_OK;
}

/* The steps */

typedef struct JointRun {
    Collectives *collectives;
    void (*body)(void *data);
    void *data;
} JointRun;

static void run_round(void *data) {
    const JointRun *run = data;
    take_round(run->collectives->communicator, "the end of a run", run->body, run->data);
}

static void keep_promises(void *data) {
    Collectives *self = data;
    poll_until(self->communicator, promises_are_kept, self);
}

static void run_on_all_ranks(Collectives *self, void (*body)(void *data), void *data) {
    arena_clear(self->scratch);
    self->flights.count = self->uploads.count = 0;
    self->traffic = (Traffic){0};
    pf_error *error = guard(run_round, &(JointRun){self, body, data});
    if (error) {
        pf_error_free(guard(keep_promises, self));
        fail_with(error);
    }
}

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
    if (!run_on_devices(self, position, source, result)) {
        start_on_host(self, position, source, result);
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
        return 0; /* it is queued on the device, before whatever reads the result */
    }
    Flight *flight = self->flights.items[at];
    double start = seconds_now();
    await_landing(self, flight);
    const double waited = seconds_now() - start;
    const Region *result = workspace_region(self->workspace, started->buffers.items[1]);
    if (result->host) {
        device_finish(self->device);
    }
    start = seconds_now();
    if (flight->result_copy) {
        PUSH(self->arena, self->uploads, flight->result_copy);
        region_write(self->device, result, flight->result,
                     (size_t)flight_bytes(flight, flight->result_count));
    }
    for (self->flights.count--; at < self->flights.count; at++) {
        self->flights.items[at] = self->flights.items[at + 1];
    }
    flight_free(flight);
    return count_time(self, waited + seconds_now() - start);
}

const CollectiveHooks collective_hooks = {run_on_all_ranks, collective_start, collective_wait};
