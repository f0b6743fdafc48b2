/* A list of named host tensors: the inside of pf_tensors. */
#ifndef RUNTIME_TENSORS_H
#define RUNTIME_TENSORS_H

#include "base/map.h"
#include "plan/symbols.h"

typedef struct ListedTensor {
    const char *name;
    Tensor tensor; /* dense */
    pf_tensor view;
} ListedTensor;

struct pf_tensors {
    Arena *arena;
    VEC(ListedTensor *) list;
    Map by_name;
};

/* The list owns `arena`. */
pf_tensors *tensors_new(Arena *arena);
/* The tensor's memory must last as long as the list. */
void tensors_adopt(pf_tensors *tensors, const char *name, const Tensor *tensor);
void tensors_add_copy(pf_tensors *tensors, const char *name, const Tensor *tensor);
/* Fails as binding them and running would, unless they fit the plan's signature. */
Solver *tensors_check_as_inputs(Arena *scratch, const pf_tensors *given, const Plan *plan);

/* Points into `tensor`, which is dense. */
pf_tensor tensor_to_public(const Tensor *tensor);

#endif
