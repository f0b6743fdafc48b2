#include "plan/verify.h"

#include "plan/collective.h"

#include "base/map.h"

enum { MATMUL_BUFFERS = 3, MATMUL_SCALARS = 16 };

typedef struct PlanVerifier {
    Arena *scratch;
    const Plan *plan;
    Map given; /* the ids of the symbols that an input or a step gives a value */
} PlanVerifier;

static bool lacks_value(void *data, const Symbol *symbol) {
    const PlanVerifier *verifier = data;
    return !map_get(&verifier->given, &symbol->id, sizeof symbol->id);
}

static void check_size(PlanVerifier *verifier, Size size) {
    plan_require(!size_any_symbol(size, lacks_value, verifier),
                 "a size uses a symbol that nothing gives a value");
}

static void list_symbols(PlanVerifier *verifier) {
    const Plan *plan = verifier->plan;
    Map *given = &verifier->given;
    EACH(step, plan->steps)
        if (step->symbol) {
            *map_slot(given, &step->symbol->id, sizeof step->symbol->id) = verifier;
        }
    EACH(symbol, plan->symbols)
        *map_slot(given, &(*symbol)->id, sizeof(*symbol)->id) = verifier;
}

static const PlanBuffer *buffer_at(const Plan *plan, int position) {
    plan_require(position >= 0 && position < plan->buffers.count, "a buffer is not there");
    return &plan->buffers.items[position];
}

static void check_buffers(PlanVerifier *verifier) {
    int faults = 0;
    EACH(buffer, verifier->plan->buffers) {
        plan_require(buffer->dtype != NO_DTYPE, "a buffer has no dtype");
        check_size(verifier, buffer->count);
        if (buffer_is_weight(buffer)) {
            plan_require(size_is_constant(buffer->count), "a weight's size varies");
        }
        if (buffer->role == BUFFER_STATE && !buffer->name) {
            plan_require(buffer->dtype == PF_INT64 && size_is(buffer->count, GENERATOR_WORDS),
                         "the random generator's state has the wrong type");
        }
        if (buffer->role == BUFFER_FAULT) {
            plan_require(faults++ == 0 && buffer->dtype == PF_INT32 && size_is(buffer->count, 1),
                         "a fault is not one int32");
        }
    }
}

/* That the shape fits the buffer is checked in each run, when both are numbers. */
static void check_ports(PlanVerifier *verifier, const Port *ports, int count, BufferRole role) {
    for (int i = 0; i < count; i++) {
        const Port *port = &ports[i];
        check_size(verifier, port->size);
        if (port->kind != PORT_TENSOR) {
            continue;
        }
        const PlanBuffer *buffer = buffer_at(verifier->plan, port->buffer);
        plan_require(buffer->role == role && buffer->dtype == dtype_real(port->dtype),
                     "a port does not suit its buffer");
        for (int dim = 0; dim < port->shape.rank; dim++) {
            check_size(verifier, port->shape.dims[dim]);
        }
    }
}

/* A constant may lie in a mapping that cannot be written to. */
static void check_result(const Plan *plan, const Step *step, int argument) {
    plan_require(buffer_at(plan, step->buffers.items[argument])->role != BUFFER_CONSTANT,
                 "a step writes to a constant");
}

static void check_launch(const Plan *plan, const Step *step) {
    plan_require(step->kernel >= 0 && step->kernel < plan->kernels.count, "a kernel is not there");
    const pf_kernel *kernel = plan->kernels.items[step->kernel];
    int globals = 0;
    for (int i = 0; i < kernel->memory_count; i++) {
        const pf_memory *memory = &kernel->memories[i];
        if (memory->space == PF_SPACE_GLOBAL && globals++ < step->buffers.count &&
            memory->written) {
            check_result(plan, step, globals - 1);
        }
    }
    plan_require(globals == step->buffers.count && kernel->scalar_count == step->scalars.count,
                 "a launch has the wrong number of arguments");
}

static void check_start(const Plan *plan, const Step *step) {
    plan_require(step->buffers.count == 2 && step->scalars.count % 2 == 0,
                 "a collective has the wrong number of arguments");
    check_result(plan, step, 1);
    const Collective *collective = &step->collective;
    const DType dtype = buffer_at(plan, step->buffers.items[0])->dtype;
    const bool reduces =
        collective->kind == COLLECTIVE_ALL_REDUCE || collective->kind == COLLECTIVE_REDUCE_SCATTER;
    plan_require(collective->group && step->message && collective->root >= 0 &&
                     buffer_at(plan, step->buffers.items[1])->dtype == dtype &&
                     reduces == (collective->reduction != REDUCE_NONE) &&
                     reduction_takes(collective->reduction, dtype),
                 "a collective's arguments do not fit together");
}

static void check_wait(const Plan *plan, const Step *wait) {
    plan_require(wait->destination >= 0 && wait->destination < wait - plan->steps.items,
                 "a wait follows no start");
    const Step *start = &plan->steps.items[wait->destination];
    plan_require(start->kind == STEP_START && wait->buffers.count == 2 &&
                     wait->buffers.items[0] == start->buffers.items[0] &&
                     wait->buffers.items[1] == start->buffers.items[1],
                 "a wait does not match its start");
}

static void check_kind(const Plan *plan, const Step *step) {
    const int buffers = step->buffers.count;
    switch (step->kind) {
    case STEP_UNDO:
    case STEP_LAUNCH: check_launch(plan, step); break;
    case STEP_MATMUL:
        plan_require(buffers == MATMUL_BUFFERS && step->scalars.count == MATMUL_SCALARS,
                     "a matmul has the wrong number of arguments");
        check_result(plan, step, MATMUL_BUFFERS - 1);
        break;
    case STEP_READ_SIZE:
        plan_require(step->symbol && buffers == 1, "a size is read from or to nothing");
        break;
    case STEP_CHECK: plan_require(step->message, "a check has no message"); break;
    case STEP_SET_SIZE: plan_require(step->symbol, "a size is set that has no symbol"); break;
    case STEP_JUMP:
        plan_require(step->destination >= 0 && step->destination <= plan->steps.count,
                     "a jump leaves the plan");
        break;
    case STEP_START: check_start(plan, step); break;
    case STEP_WAIT: check_wait(plan, step); break;
    }
}

static void check_step(PlanVerifier *verifier, const Step *step) {
    const Plan *plan = verifier->plan;
    EACH(buffer, step->buffers)
        buffer_at(plan, *buffer);
    EACH(origin, step->origins)
        plan_require(*origin >= 0 && *origin < plan->origins.count, "an origin is not there");
    EACH(scalar, step->scalars)
        check_size(verifier, *scalar);
    check_size(verifier, step->groups);
    check_size(verifier, step->condition);
    check_size(verifier, step->value);
    check_kind(plan, step);
}

/* The memory plan relies on loops nesting properly. Loops are visited in the order of their
 * ends. */
static void check_loops_nest(const PlanVerifier *verifier) {
    const Plan *plan = verifier->plan;
    VEC(Range) outermost = {0};
    for (int end = 0; end < plan->steps.count; end++) {
        const Step *step = &plan->steps.items[end];
        if (step->kind != STEP_JUMP || step->destination > end) {
            continue;
        }
        while (outermost.count && outermost.items[outermost.count - 1].max >= step->destination) {
            plan_require(outermost.items[--outermost.count].min >= step->destination,
                         "two loops cross");
        }
        PUSH(verifier->scratch, outermost, (Range){step->destination, end});
    }
}

static void check_kernels(const PlanVerifier *verifier) {
    Map names = {.arena = verifier->scratch};
    EACH(kernel, verifier->plan->kernels) {
        kernel_verify(verifier->scratch, *kernel);
        plan_require(!map_get_name(&names, (*kernel)->name), "two kernels have one name");
        map_put_name(&names, (*kernel)->name, &names);
    }
}

void plan_verify(Arena *arena, const Plan *plan) {
    Arena *scratch = arena_new(arena);
    PlanVerifier verifier = {scratch, plan, {.arena = scratch}};
    list_symbols(&verifier);
    check_buffers(&verifier);
    check_ports(&verifier, plan->inputs.items, plan->inputs.count, BUFFER_INPUT);
    check_ports(&verifier, plan->outputs.items, plan->outputs.count, BUFFER_OUTPUT);
    check_ports(&verifier, plan->mutated_inputs.items, plan->mutated_inputs.count, BUFFER_OUTPUT);
    check_kernels(&verifier);
    EACH(step, plan->steps)
        check_step(&verifier, step);
    check_loops_nest(&verifier);
    arena_free(scratch);
}
