#include "runtime/executable.h"

#include "plan/copy.h"

#include <inttypes.h>
#include <string.h>

typedef struct Run {
    Executable *executable;
    Timeline *timeline;
} Run;

static int result_count(const Plan *plan) {
    return plan->outputs.count + plan->mutated_inputs.count;
}

/* Records who may still undo writes to this program's shared state: `to` in place of `from`. */
static void replace_undoer(const Executable *self, const Executable *from, Executable *to) {
    EACH(state, self->weights->state)
        if (state->memory && state->memory->undoer == from) {
            state->memory->undoer = to;
        }
}

static void end_run(Executable *self) {
    self->device->pool->runs_in_flight -= self->in_flight;
    self->in_flight = false;
    workspace_release_inputs(self->workspace);
    arena_free(self->file_holder);
    self->file_holder = NULL;
}

static void abandon_run(Executable *self) {
    device_drain(self->device);
    end_run(self);
}

static void settle(Executable *self);

static void drop_run(void *resource) {
    Executable *self = resource;
    if (self->may_undo) {
        settle(self);
    }
    pf_error_free(self->failure);
    abandon_run(self);
}

Executable *executable_new(Device *device, const Plan *plan, const Cache *cache,
                           const Listener *listener) {
    return executable_load(device, plan, (Bytes){0}, cache, listener);
}

Executable *executable_load(Device *device, const Plan *plan, Bytes binary, const Cache *cache,
                            const Listener *listener) {
    Arena *arena = arena_new(device->arena);
    Executable *self = NEW(arena, Executable);
    *self = (Executable){.arena = arena,
                         .scratch = arena_new(arena),
                         .device = device,
                         .listener = *listener,
                         .plan = plan_copy(arena, plan),
                         .fault = -1,
                         .results = NEW_ARRAY(arena, Result, result_count(plan))};
    self->solver = solver_new(arena, self->plan);
    self->inputs = inputs_new(arena, self->plan);
    self->module = module_load(arena, device, self->plan, binary, cache, listener);
    tell(listener, self->scratch, PF_MESSAGE_PROGRESS, "packing weights");
    Region *regions = NEW_ARRAY(arena, Region, plan->buffers.count);
    self->weights = weights_upload(arena, device, plan, regions);
    self->workspace = workspace_new(arena, self->plan, self->module, self->solver, regions);
    for (int i = 0; i < plan->buffers.count; i++) {
        if (plan->buffers.items[i].role == BUFFER_FAULT) {
            self->fault = i;
        }
    }
    /* Deferred in a child arena, so that the run ends before anything that it uses is freed. */
    arena_defer(arena_new(arena), drop_run, self);
    return self;
}

static bool is_in_a_result(const Executable *self, const void *data) {
    for (int i = 0; self->has_results && i < result_count(self->plan); i++) {
        const Tensor *result = &self->results[i].tensor;
        if (result->dtype != NO_DTYPE && result->data &&
            (uintptr_t)data - (uintptr_t)result->data < tensor_bytes(result)) {
            return true;
        }
    }
    return false;
}

void executable_bind(Executable *executable, const char *name, const Tensor *tensor) {
    arena_clear(executable->scratch);
    inputs_bind(executable->inputs, executable->scratch, &executable->listener, name, tensor,
                is_in_a_result(executable, tensor->data));
}

void executable_bind_device(Executable *executable, const char *name, const Tensor *tensor,
                            DeviceMemory *memory) {
    arena_clear(executable->scratch);
    inputs_bind_device(executable->inputs, executable->scratch, name, tensor, memory);
}

/* Waits for all the work so far. */
static int64_t read_integer(Executable *self, const Region *region, DType dtype) {
    if (!region->host) {
        region_read(self->device, region, &self->read_back, (size_t)dtype_bytes(dtype));
    }
    device_finish(self->device);
    return element_integer(dtype, region->host ? (void *)region->host : &self->read_back);
}

static void finish_without_fault(Executable *self) {
    if (self->fault < 0) {
        device_finish(self->device);
        return;
    }
    int64_t fault = read_integer(self, workspace_region(self->workspace, self->fault), PF_INT32);
    ENSURE(fault >= 0 && fault <= self->plan->faults.count);
    if (fault) {
        fail(PF_BAD_INPUT, "%s", self->plan->faults.items[fault - 1]);
    }
}

static void launch(const Run *run, int position) {
    Executable *self = run->executable;
    pf_backend_launch *bound = workspace_launch(self->workspace, position);
    if (!bound) {
        return;
    }
    double seconds = 0;
    DEVICE_CALL(self->device, launch, bound, run->timeline ? &seconds : NULL);
    self->launches++;
    if (!run->timeline) {
        return;
    }
    const Step *step = &self->plan->steps.items[position];
    PUSH(run->timeline->arena, run->timeline->launches,
         (Timing){position, seconds, solver_extent(self->solver, step->flops),
                  solver_extent(self->solver, step->bytes)});
}

/* Checks the symbol's range, since kernels and checks were simplified by assuming it. */
static void set_size(Executable *self, const Step *step, int64_t value) {
    Range range = step->symbol->range;
    if (value < range.min || value > range.max) {
        fail(PF_BAD_INPUT,
             "%s%sthe data makes %s %" PRId64 ", but the model needs it to be at %s %" PRId64,
             step->message ? step->message : "", step->message ? ": " : "", step->symbol->name,
             value, value < range.min ? "least" : "most",
             value < range.min ? range.min : range.max);
    }
    solver_set(self->solver, step->symbol, value);
}

static void read_size(Executable *self, const Step *step) {
    finish_without_fault(self);
    const Region *region = workspace_region(self->workspace, step->buffers.items[0]);
    set_size(self, step, read_integer(self, region, PF_INT64));
}

static void check(const Executable *self, const Step *step) {
    if (solver_value(self->solver, step->condition)) {
        return;
    }
    const char *values = solver_explain(self->solver, self->scratch, step->condition);
    fail(PF_BAD_INPUT, "%s%s%s%s", step->message, *values ? " (" : "", values, *values ? ")" : "");
}

static void clear_result(Executable *self, const Step *step) {
    const Region *result = workspace_region(self->workspace, step->buffers.items[1]);
    const size_t bytes = (size_t)result->bytes;
    region_write(self->device, result, arena_pages(self->scratch, bytes), bytes);
}

static void communicate(const Run *run, int position) {
    Executable *self = run->executable;
    const Step *step = &self->plan->steps.items[position];
    const bool starts = step->kind == STEP_START;
    if (starts) { /* nothing that follows from a fault may reach another rank */
        finish_without_fault(self);
    }
    if (!self->collectives) {
        if (starts) {
            clear_result(self, step);
        }
        return;
    }
    const CollectiveHooks *hooks = self->hooks;
    const double seconds = (starts ? hooks->start : hooks->wait)(self->collectives, position);
    if (run->timeline) {
        PUSH(run->timeline->arena, run->timeline->launches,
             (Timing){position, seconds, 0, solver_extent(self->solver, step->bytes)});
    }
}

/* Returns the position of the step to take next. */
static int take_step(const Run *run, int position) {
    Executable *self = run->executable;
    const Step *step = &self->plan->steps.items[position];
    switch (step->kind) {
    case STEP_MATMUL:
    case STEP_LAUNCH: launch(run, position); break;
    case STEP_READ_SIZE: read_size(self, step); break;
    case STEP_CHECK: check(self, step); break;
    case STEP_SET_SIZE: set_size(self, step, solver_value(self->solver, step->value)); break;
    case STEP_JUMP:
        return solver_value(self->solver, step->condition) ? step->destination : position + 1;
    case STEP_START:
    case STEP_WAIT: communicate(run, position); break;
    case STEP_UNDO: break;
    }
    return position + 1;
}

static void take_steps_from(const Run *run, int position) {
    Executable *self = run->executable;
    int count = 0;
    pf_backend_launch *all = run->timeline ? NULL : workspace_combined(self->workspace, &count);
    if (self->device->notice) {
        tell(&self->listener, self->scratch, PF_MESSAGE_NOTICE, "%s", self->device->notice);
        self->device->notice = NULL;
    }
    while (position < self->plan->steps.count) {
        bool combined = all && self->plan->steps.items[position].kind == STEP_LAUNCH;
        position = combined ? position + 1 : take_step(run, position);
        self->steps_passed = all ? 0 : position;
    }
    if (all) {
        DEVICE_CALL(self->device, launch, all, NULL);
        self->launches = count;
        self->steps_passed = position;
    }
}

static void fetch_tensor(Executable *self, const Port *port, Result *result) {
    int64_t sizes[MAX_RANK];
    for (int dim = 0; dim < port->shape.rank; dim++) {
        sizes[dim] = solver_value(self->solver, port->shape.dims[dim]);
    }
    const Region *region = workspace_region(self->workspace, port->buffer);
    result->tensor = tensor_dense(port->dtype, port->shape.rank, sizes, region->host);
    size_t bytes = tensor_bytes(&result->tensor);
    region_check_room(region, bytes);
    if (region->host || self->results_wanted == PF_RESULTS_ON_DEVICE) {
        return;
    }
    result->tensor.data = storage_reserve_host(&result->copy, self->arena, bytes);
    region_read(self->device, region, result->tensor.data, bytes);
}

static void *make_number(const Executable *self, Result *result, DType dtype) {
    void *data = storage_reserve_host(&result->copy, self->arena, sizeof(int64_t));
    result->tensor = tensor_dense(dtype, 0, result->tensor.sizes, data);
    return data;
}

static void fetch(Executable *self, const Port *port, Result *result) {
    DType dtype = port->kind == PORT_BOOL ? PF_BOOL : PF_INT64;
    int64_t length = port->kind == PORT_STRING ? (int64_t)strlen(port->string) : 0;
    switch (port->kind) {
    case PORT_TENSOR: fetch_tensor(self, port, result); break;
    case PORT_INT:
    case PORT_BOOL:
        element_set_integer(dtype, make_number(self, result, dtype),
                            solver_value(self->solver, port->size));
        break;
    case PORT_FLOAT:
        element_set_real(PF_FLOAT64, make_number(self, result, PF_FLOAT64), port->real);
        break;
    case PORT_STRING:
        result->tensor = tensor_dense(PF_UINT8, 1, &length, (void *)port->string);
        break;
    case PORT_NONE: break;
    }
}

static void hold_weights(Executable *self) {
    if (!self->weights->file) {
        return;
    }
    self->file_holder = arena_new(NULL);
    if (file_hold(self->file_holder, self->weights->file) == FILE_BUSY) {
        fail(PF_BAD_INPUT, "the .pfx is being overwritten; load it again when that is done");
    }
}

static void start_run(void *data) {
    static const int32_t no_fault = 0;
    const Run *run = data;
    Executable *self = run->executable;
    const Plan *plan = self->plan;
    hold_weights(self);
    solver_solve(self->solver, self->scratch, inputs_measure(self->inputs, self->scratch));

    /* The sizes of buffers mean nothing until the leading checks have passed. */
    int position = 0;
    while (position < plan->steps.count && plan->steps.items[position].kind == STEP_CHECK) {
        position = take_step(run, position);
    }
    inputs_place(self->inputs, self->device, self->workspace);
    workspace_separate_results(self->workspace, self->results_wanted == PF_RESULTS_ON_DEVICE);
    workspace_prepare(self->workspace, self->scratch);
    inputs_upload(self->inputs, self->device, self->workspace);
    if (self->fault >= 0) {
        region_write(self->device, workspace_region(self->workspace, self->fault), &no_fault,
                     sizeof no_fault);
    }
    take_steps_from(run, position);

    Result *result = self->results;
    EACH(port, plan->outputs)
        fetch(self, port, result++);
    EACH(port, plan->mutated_inputs)
        fetch(self, port, result++);
}

static void finish_run(void *data) {
    Executable *self = ((const Run *)data)->executable;
    finish_without_fault(self);
    if (self->device->failed_waits != self->failed_waits) {
        fail(PF_SYSTEM, "%s: the device failed while this run was pending", self->device->name);
    }
    if (self->weights->file) {
        file_check_unchanged(self->weights->file);
    }
}

static void whole_run(void *data) {
    start_run(data);
    finish_run(data);
}

/* The ranks must agree on whether the run succeeded, so it is finished here and not left
 * pending. */
static void run_with_others(void *data) {
    const Executable *self = ((const Run *)data)->executable;
    self->hooks->run(self->collectives, whole_run, data);
}

static void restore_state(void *data) {
    Executable *self = data;
    for (int i = 0; i < self->plan->steps.count; i++) {
        const Step *step = &self->plan->steps.items[i];
        if (step->kind == STEP_UNDO && step->destination < self->steps_passed) {
            launch(&(Run){self, NULL}, i);
        }
    }
}

static void attempt(void (*body)(void *data), Run run) {
    Executable *self = run.executable;
    self->failure = guard(body, &run);
    if (self->failure) {
        pf_error_free(guard(restore_state, self));
    }
}

static void report_failure(Executable *self) {
    pf_error *error = self->failure;
    if (error) {
        self->failure = NULL;
        abandon_run(self);
        fail_with(error);
    }
}

/* Waits for the run in flight and undoes it if it failed. The failure is kept for its caller. */
static void settle(Executable *self) {
    if (!self->settled) {
        attempt(finish_run, (Run){self, NULL});
    }
    self->settled = true;
    self->may_undo = false;
    replace_undoer(self, self, NULL);
}

static bool has_undo(const Plan *plan) {
    EACH(step, plan->steps)
        if (step->kind == STEP_UNDO) {
            return true;
        }
    return false;
}

void executable_submit(Executable *executable, pf_results results, Timeline *timeline) {
    executable_wait(executable);
    arena_clear(executable->scratch);
    executable->has_results = false;
    executable->launches = 0;
    executable->steps_passed = 0;
    executable->results_wanted = results;
    executable->failed_waits = executable->device->failed_waits;
    attempt(executable->collectives ? run_with_others : start_run, (Run){executable, timeline});
    report_failure(executable);
    executable->in_flight = true;
    executable->device->pool->runs_in_flight++;
    executable->settled = executable->collectives != NULL;
    executable->may_undo = !executable->settled && has_undo(executable->plan);
    if (executable->may_undo) {
        replace_undoer(executable, NULL, executable);
    }
}

void executable_wait(Executable *executable) {
    /* If the run ended before this call, other programs may have submitted work since. */
    const bool others_may_be_pending = executable->settled;
    EACH(state, executable->weights->state)
        if (state->memory && state->memory->undoer) {
            settle(state->memory->undoer);
        }
    if (!executable->in_flight) {
        return;
    }
    settle(executable);
    report_failure(executable);
    end_run(executable);
    executable->has_results = true;
    if (others_may_be_pending) {
        pool_tidy(executable->device->pool);
    } else {
        pool_collect(executable->device->pool);
    }
}

void executable_run(Executable *executable, Timeline *timeline) {
    executable_submit(executable, PF_RESULTS_ON_HOST, timeline);
    executable_wait(executable);
}

DeviceMemory *executable_take(Executable *executable, int index) {
    const Plan *plan = executable->plan;
    const int outputs = plan->outputs.count;
    const Port *port = index < outputs ? &plan->outputs.items[index]
                                       : &plan->mutated_inputs.items[index - outputs];
    if (!(executable->in_flight || executable->has_results) ||
        executable->results_wanted != PF_RESULTS_ON_DEVICE) {
        fail(PF_USAGE, "there is no result to take; submit a run with PF_RESULTS_ON_DEVICE first");
    }
    if (port->kind != PORT_TENSOR) {
        fail(PF_USAGE, "'%s' is not a tensor; read it with pf_output", port->name);
    }
    DeviceMemory *memory = workspace_take(executable->workspace, port->buffer);
    if (!memory) {
        fail(PF_USAGE, "'%s' was taken already", port->name);
    }
    executable->results[index].tensor.dtype = NO_DTYPE;
    return memory;
}
