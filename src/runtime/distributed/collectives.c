/* A collective goes from device to device if the backend takes it, and else through the host. */
#include "runtime/distributed/collectives.h"

#include "base/clock.h"
#include "plan/collective.h"
#include "runtime/distributed/pending.h"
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

static PendingCollective *new_pending(Collectives *self, int position) {
    const int group = self->groups.of_step[position];
    PendingCollective *pending = pending_new(self->scratch, self->plan, position, self->solver,
                                             self->communicator, &self->groups.all.items[group]);
    pending->subcomm = self->routes[group].subcomm;
    return pending;
}

/* Through the host */

static bool may_go(PendingCollective *pending) {
    return pending->call.promises && call_decision(&pending->call) == DECISION_COMMIT;
}

/* The oldest unfinished collective of the same ranks, which may be this one. */
static PendingCollective *first_in_line(const Collectives *self, PendingCollective *pending) {
    EACH(earlier, self->pending) {
        if (*earlier == pending ||
            ((*earlier)->subcomm == pending->subcomm && !(*earlier)->is_done)) {
            return *earlier;
        }
    }
    return pending;
}

/* Advances all of them, since other ranks may await them in another order. */
static void advance_all(Collectives *self) {
    EACH(item, self->pending) {
        PendingCollective *pending = *item;
        if (!pending->call.promises && call_is_complete(&pending->call)) {
            if (!pending->subcomm) {
                fail(PF_USAGE, "the ranks run programs that were not compiled together");
            }
            call_promise(&pending->call);
        }
        if (may_go(pending) && first_in_line(self, pending) == pending) {
            pending_advance(pending);
        }
    }
}

typedef struct Waiting {
    Collectives *collectives;
    PendingCollective *pending;
} Waiting;

static bool advance_until_done(void *data) {
    const Waiting *waiting = data;
    advance_all(waiting->collectives);
    return waiting->pending->is_done;
}

static bool all_have_arrived(void *data) {
    const Waiting *waiting = data;
    advance_all(waiting->collectives);
    return call_is_complete(&waiting->pending->call);
}

static void wait_until_done(Collectives *self, PendingCollective *pending) {
    while (!pending->is_done) {
        PendingCollective *first = first_in_line(self, pending);
        call_wait_until(&first->call, advance_until_done, &(Waiting){self, first});
    }
}

/* After a failure, finishes the collectives that all members promised, and drops the rest. Returns
 * whether none is left. */
static bool promises_are_kept(void *data) {
    const Collectives *self = data;
    bool kept = true;
    EACH(item, self->pending) {
        PendingCollective *pending = *item;
        if (!pending->call.promises || call_decision(&pending->call) == DECISION_ABORT) {
            pending->is_done = true;
        } else if (may_go(pending) && first_in_line(self, pending) == pending) {
            pending_advance(pending);
        }
        kept &= pending->is_done;
    }
    return kept;
}

/* The host may touch a device's memory only while that has no work. So unless the wait is the very
 * next step, the collective works on copies. */
static void start_on_host(Collectives *self, int position, const Region *source,
                          const Region *result) {
    PendingCollective *pending = new_pending(self, position);
    Mailbox *box = &self->communicator->box;
    const Collective *collective = &pending->step->collective;
    const Step *next = pending->step + 1;
    const bool in_place = source->host && result->host && position + 1 < self->plan->steps.count &&
                          next->kind == STEP_WAIT && next->destination == position;
    if (!in_place) {
        const bool only_receives = collective->kind == COLLECTIVE_BROADCAST &&
                                   collective->root != pending->call.group->own;
        const size_t bytes =
            only_receives ? 0 : (size_t)pending_bytes(pending, pending->source_count);
        pending->source_copy = payload_new(box, bytes);
        pending->result_copy =
            payload_new(box, (size_t)pending_bytes(pending, pending->result_count));
        region_read(self->device, source, pending->source_copy->data, bytes);
    }
    device_finish(self->device);
    pending->source = in_place ? source->host : pending->source_copy->data;
    pending->result = in_place ? result->host : pending->result_copy->data;
    pending_prepare(pending);
    PUSH(self->arena, self->pending, pending);
    call_send(&pending->call, NULL);
    self->traffic.sent_bytes += pending_least_bytes_sent(pending);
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
    PendingCollective *pending = new_pending(self, position);
    call_send(&pending->call, NULL);
    call_wait_until(&pending->call, all_have_arrived, &(Waiting){self, pending});
    call_commit(&pending->call);
    const Collective *collective = &pending->step->collective;
    const pf_collective_arguments arguments = {.size = sizeof arguments,
                                               .kind = collective_kind_name(collective->kind),
                                               .reduction = reduction_name(collective->reduction),
                                               .dtype = pending->dtype,
                                               .root = collective->root,
                                               .source = source->buffer,
                                               .result = result->buffer,
                                               .source_count = pending->source_count,
                                               .result_count = pending->result_count,
                                               .splits = pending->splits};
    Device *device = self->device;
    const pf_status status =
        device->backend.collect(device->handle, route->device_group, &arguments, &device->report);
    if (status != PF_OK && status != PF_UNSUPPORTED) {
        route_close_device_group(route);
        device_check(device, status);
    }
    pf_error *error = status == PF_OK ? guard(commit, &pending->call) : NULL;
    if (error) {
        route_close_device_group(route);
        fail_with(error);
    }
    pending_free(pending);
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
    self->pending.count = self->uploads.count = 0;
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
    while (at < self->pending.count && self->pending.items[at]->step != started) {
        at++;
    }
    if (at == self->pending.count) {
        return 0; /* it is queued on the device, before whatever reads the result */
    }
    PendingCollective *pending = self->pending.items[at];
    double start = seconds_now();
    wait_until_done(self, pending);
    const double waited = seconds_now() - start;
    const Region *result = workspace_region(self->workspace, started->buffers.items[1]);
    if (result->host) {
        device_finish(self->device);
    }
    start = seconds_now();
    if (pending->result_copy) {
        PUSH(self->arena, self->uploads, pending->result_copy);
        region_write(self->device, result, pending->result,
                     (size_t)pending_bytes(pending, pending->result_count));
    }
    for (self->pending.count--; at < self->pending.count; at++) {
        self->pending.items[at] = self->pending.items[at + 1];
    }
    pending_free(pending);
    return count_time(self, waited + seconds_now() - start);
}

const CollectiveHooks collective_hooks = {run_on_all_ranks, collective_start, collective_wait};
