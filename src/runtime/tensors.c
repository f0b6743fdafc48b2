#include "runtime/tensors.h"

#include "runtime/inputs.h"

pf_tensor tensor_to_public(const Tensor *tensor) {
    return (pf_tensor){tensor->dtype, tensor->rank, tensor->sizes, tensor->data};
}

pf_tensors *tensors_new(Arena *arena) {
    pf_tensors *tensors = NEW(arena, pf_tensors);
    *tensors = (pf_tensors){.arena = arena, .by_name = {.arena = arena}};
    return tensors;
}

void tensors_adopt(pf_tensors *tensors, const char *name, const Tensor *tensor) {
    ListedTensor *listed = NEW(tensors->arena, ListedTensor);
    listed->name = string_copy(tensors->arena, name);
    listed->tensor = tensor_densify(tensors->arena, tensor);
    listed->view = tensor_to_public(&listed->tensor);
    map_put_name(&tensors->by_name, name, listed);
    PUSH(tensors->arena, tensors->list, listed);
}

void tensors_add_copy(pf_tensors *tensors, const char *name, const Tensor *tensor) {
    Tensor copy = tensor_dense(tensor->dtype, tensor->rank, tensor->sizes, NULL);
    /* Aligned, since a device that shares the host's memory reads it where it lies. */
    uint8_t *room = arena_alloc(tensors->arena, tensor_bytes(&copy) + BORROW_ALIGNMENT, 1);
    copy.data = room + -(uintptr_t)room % BORROW_ALIGNMENT;
    tensor_copy(&copy, tensor);
    tensors_adopt(tensors, name, &copy);
}

Solver *tensors_check_as_inputs(Arena *scratch, const pf_tensors *given, const Plan *plan) {
    Inputs *inputs = inputs_new(scratch, plan);
    EACH(input, given->list)
        inputs_bind(inputs, scratch, &(Listener){0}, (*input)->name, &(*input)->tensor, false);
    Solver *solver = solver_new(scratch, plan);
    solver_solve(solver, scratch, inputs_measure(inputs, scratch));
    return solver;
}
