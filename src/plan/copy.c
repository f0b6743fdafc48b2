#include "plan/copy.h"

#include "base/map.h"

typedef struct PlanCopier {
    Arena *arena;
    SizePool *pool;
    Map symbols; /* from the original's to the copy's */
} PlanCopier;

/* Gives `vec` items of its own. */
#define DETACH(copier, vec)                                                                        \
    ((vec).items =                                                                                 \
         arena_copy((copier)->arena, (vec).items, (size_t)(vec).count, sizeof *(vec).items),       \
     (vec).capacity = (vec).count)

static void move_string(const PlanCopier *copier, const char **string) {
    *string = string_copy(copier->arena, *string);
}

static const Symbol *moved_symbol(PlanCopier *copier, const Symbol *symbol) {
    void **slot = map_slot(&copier->symbols, &symbol->id, sizeof symbol->id);
    if (!*slot) {
        *slot = symbol_new(copier->pool, string_copy(copier->arena, symbol->name), symbol->range);
    }
    return *slot;
}

static bool look_up(void *copier, const Symbol *symbol, Size *value) {
    *value = size_of_atom(moved_symbol(copier, symbol));
    return true;
}

static void move_size(PlanCopier *copier, Size *size) {
    *size = size_map(*size, look_up, copier);
}

static void move_port(PlanCopier *copier, Port *port) {
    move_string(copier, &port->name);
    move_string(copier, &port->string);
    move_size(copier, &port->size);
    for (int dim = 0; dim < port->shape.rank; dim++) {
        move_size(copier, &port->shape.dims[dim]);
    }
}

static void move_buffer(PlanCopier *copier, PlanBuffer *buffer) {
    *buffer = (PlanBuffer){.role = buffer->role,
                           .name = string_copy(copier->arena, buffer->name),
                           .dtype = buffer->dtype,
                           .count = size_map(buffer->count, look_up, copier)};
}

static const pf_kernel *moved_kernel(const PlanCopier *copier, const pf_kernel *original) {
    Arena *arena = copier->arena;
    pf_kernel *kernel = arena_copy(arena, original, 1, sizeof *original);
    move_string(copier, &kernel->name);
    move_string(copier, &kernel->source);
    kernel->memories =
        arena_copy(arena, kernel->memories, (size_t)kernel->memory_count, sizeof(pf_memory));
    kernel->instructions = arena_copy(arena, kernel->instructions,
                                      (size_t)kernel->instruction_count, sizeof(pf_instruction));
    return kernel;
}

static void move_step(PlanCopier *copier, Step *step) {
    DETACH(copier, step->buffers);
    DETACH(copier, step->scalars);
    DETACH(copier, step->origins);
    EACH(scalar, step->scalars)
        move_size(copier, scalar);
    move_size(copier, &step->groups);
    move_size(copier, &step->condition);
    move_size(copier, &step->value);
    move_size(copier, &step->flops);
    move_size(copier, &step->bytes);
    move_string(copier, &step->message);
    move_string(copier, &step->collective.group);
    if (step->symbol) {
        step->symbol = moved_symbol(copier, step->symbol);
    }
}

static void move_origin(const PlanCopier *copier, Origin *origin) {
    move_string(copier, &origin->name);
    move_string(copier, &origin->op);
    move_string(copier, &origin->module);
    move_string(copier, &origin->source_line);
    move_string(copier, &origin->custom);
}

static void move_signature(PlanCopier *copier, Plan *plan) {
    DETACH(copier, plan->symbols);
    EACH(symbol, plan->symbols)
        *symbol = moved_symbol(copier, *symbol);
    DETACH(copier, plan->inputs);
    EACH(port, plan->inputs)
        move_port(copier, port);
    DETACH(copier, plan->outputs);
    EACH(port, plan->outputs)
        move_port(copier, port);
    DETACH(copier, plan->mutated_inputs);
    EACH(port, plan->mutated_inputs)
        move_port(copier, port);
}

static void move_work(PlanCopier *copier, Plan *plan) {
    DETACH(copier, plan->buffers);
    EACH(buffer, plan->buffers)
        move_buffer(copier, buffer);
    DETACH(copier, plan->kernels);
    EACH(kernel, plan->kernels)
        *kernel = moved_kernel(copier, *kernel);
    DETACH(copier, plan->steps);
    EACH(step, plan->steps)
        move_step(copier, step);
    DETACH(copier, plan->origins);
    EACH(origin, plan->origins)
        move_origin(copier, origin);
    DETACH(copier, plan->faults);
    EACH(fault, plan->faults)
        move_string(copier, fault);
}

Plan *plan_copy(Arena *arena, const Plan *plan) {
    PlanCopier copier = {arena, size_pool_new(arena), {.arena = arena}};
    Plan *copy = arena_copy(arena, plan, 1, sizeof *plan);
    move_signature(&copier, copy);
    move_work(&copier, copy);
    return copy;
}
