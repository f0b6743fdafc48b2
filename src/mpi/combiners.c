/* The arithmetic of reductions. MPI's own operations serve for float sums and products, and for
 * bits. It leaves open what a NaN does to a minimum and what an overflow does to an integer, so
 * those reductions are ours. */
#include "mpi/module.h"

MPI_Datatype operand_type(HostOperand operand) {
    MPI_Datatype types[OPERAND_KINDS] = {MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T,
                                         MPI_INT8_T,  MPI_INT16_T,  MPI_INT32_T,  MPI_INT64_T,
                                         MPI_FLOAT,   MPI_DOUBLE};
    return types[operand];
}

/* Sets each element `b` of `total` to an expression of it and the element `a` of `part`. */
#define UPDATE(operand, Type, expression)                                                          \
    for (int i = 0, n = *type == operand_type(operand) ? *count : 0; i < n; i++) {                 \
        const Type a = ((const Type *)part)[i], b = ((Type *)total)[i];                            \
        ((Type *)total)[i] = (Type)(expression);                                                   \
    }

#define UPDATE_INTEGERS(sign, prefix, expression)                                                  \
    UPDATE(OPERAND_##sign##8, prefix##8_t, expression)                                             \
    UPDATE(OPERAND_##sign##16, prefix##16_t, expression)                                           \
    UPDATE(OPERAND_##sign##32, prefix##32_t, expression)                                           \
    UPDATE(OPERAND_##sign##64, prefix##64_t, expression)

/* Unsigned integers do the arithmetic of signed ones. */
#define WRAPPING(expression)                                                                       \
    UPDATE_INTEGERS(U, uint, expression) UPDATE_INTEGERS(I, uint, expression)

#define ORDERED(expression)                                                                        \
    UPDATE_INTEGERS(U, uint, expression)                                                           \
    UPDATE_INTEGERS(I, int, expression)                                                            \
    UPDATE(OPERAND_F32, float, expression) UPDATE(OPERAND_F64, double, expression)

#define COMBINER(name, updates)                                                                    \
    static void name(void *part, void *total, int *count, MPI_Datatype *type) {                    \
        updates                                                                                    \
    }

/* 1U keeps narrow integers from being promoted to int. */
COMBINER(add, WRAPPING(a + b))
COMBINER(multiply, WRAPPING(1U * a * b))
COMBINER(take_least, ORDERED(((a < b) | (a != a)) ? a : b))
COMBINER(take_greatest, ORDERED(((a > b) | (a != a)) ? a : b))

bool make_combiners(Transport *self) {
    static MPI_User_function *const functions[] = {add, multiply, take_least, take_greatest};
    MpiState *state = self->state;
    for (HostCombiner combiner = HOST_SUM; combiner <= HOST_MAX; combiner++) {
        if (!succeeded(self,
                       MPI_Op_create(functions[combiner], 1, &state->own_combiners[combiner]))) {
            return false;
        }
    }
    return true;
}

void free_combiners(MpiState *state) {
    for (HostCombiner combiner = HOST_SUM; combiner <= HOST_MAX; combiner++) {
        MPI_Op_free(&state->own_combiners[combiner]);
    }
}

MPI_Op combiner_op(const MpiState *state, HostCombiner combiner, HostOperand operand) {
    MPI_Op theirs[] = {MPI_SUM, MPI_PROD, [HOST_AND] = MPI_BAND, MPI_BOR, MPI_BXOR};
    const bool is_float = operand == OPERAND_F32 || operand == OPERAND_F64;
    return combiner >= HOST_AND || (is_float && combiner <= HOST_PRODUCT)
               ? theirs[combiner]
               : state->own_combiners[combiner];
}
