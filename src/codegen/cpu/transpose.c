/* Turning a square of vectors about its diagonal, in registers. */
#include "codegen/cpu/cpu.h"

static Ref permuted(Kernel *k, Ref vector, int flip) {
    int lanes = k_lanes(k, vector);
    uint64_t order = 0;
    for (int i = 0; i < lanes; i++) {
        order |= (uint64_t)(i ^ flip) << 4 * i;
    }
    return k_instruction(
        k,
        (pf_instruction){
            PF_OP_PERMUTE, k_dtype(k, vector), lanes, 0, vector, NO_REF, NO_REF, {(int64_t)order}});
}

/* Each round swaps one bit of the row number with the same bit of the lane number. */
static void transpose(Kernel *k, Ref *rows, Lanes lanes) {
    Ref lane = k_cast(k, k_index(k, lane_index(lanes)), PF_INT32);
    for (int bit = 1; bit < lanes.count; bit *= 2) {
        Ref low = k_binary(k, PF_OP_EQ, k_binary(k, PF_OP_AND, lane, k_integer(k, PF_INT32, bit)),
                           k_integer(k, PF_INT32, 0));
        for (int r = 0; r < lanes.count; r++) {
            if (!(r & bit)) {
                Ref upper = rows[r];
                rows[r] = k_select(k, low, upper, permuted(k, rows[r | bit], bit));
                rows[r | bit] = k_select(k, low, permuted(k, upper, bit), rows[r | bit]);
            }
        }
    }
}

void cpu_transpose_square(Kernel *k, const Term *from, const Term *to, const Symbol *row,
                          const Symbol *column) {
    Lanes lanes = k_new_lanes(k, (int)row->limit.constant);
    Ref vectors[MAX_LANES];
    from = term_with(from, column, lane_index(lanes));
    for (int r = 0; r < lanes.count; r++) {
        vectors[r] = k_splat(k, emit(k, term_with(from, row, size_of(r)), lanes), lanes.count);
    }
    transpose(k, vectors, lanes);
    to = term_with(to, row, lane_index(lanes));
    for (int c = 0; c < lanes.count; c++) {
        emit_store(k, term_with(to, column, size_of(c)), vectors[c], lanes);
    }
}
