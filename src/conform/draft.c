#include "conform/draft.h"
#include "kernel/operations.h"

int draft_memory(Draft *draft, pf_space space, DType dtype, int64_t count, bool written) {
    PUSH(draft->arena, draft->memories, (pf_memory){space, dtype, written, count});
    if (space == PF_SPACE_GLOBAL) {
        PUSH(draft->arena, draft->data, arena_alloc(draft->arena, count, dtype_bytes(dtype)));
    }
    return draft->memories.count - 1;
}

int draft_op(Draft *draft, pf_op op, DType dtype, int lanes, int a, int b, int c, int64_t imm) {
    PUSH(draft->arena, draft->code, (pf_instruction){op, dtype, lanes, 0, a, b, c, {imm}});
    return draft->code.count - 1;
}

int draft_like(Draft *draft, pf_op op, int a, int b) {
    const pf_instruction like = draft->code.items[a];
    const bool compares = op_compares(op);
    return draft_op(draft, op, compares ? PF_BOOL : like.dtype, like.lanes, a, b, UNUSED, 0);
}

int draft_leaf(Draft *draft, pf_op op, DType dtype, int64_t imm) {
    return draft_op(draft, op, dtype, 1, UNUSED, UNUSED, UNUSED, imm);
}

int draft_constant(Draft *draft, DType dtype, int lanes, double value) {
    const int position = draft_op(draft, PF_OP_CONST, dtype, lanes, UNUSED, UNUSED, UNUSED, 0);
    if (dtype_is_float(dtype)) {
        draft->code.items[position].imm.real = value;
    } else {
        draft->code.items[position].imm.integer = (int64_t)value;
    }
    return position;
}

int draft_index(Draft *draft, int value) {
    return draft_constant(draft, PF_INT32, 1, value);
}

int draft_load(Draft *draft, int memory, int index, int lanes) {
    return draft_op(draft, PF_OP_LOAD, draft->memories.items[memory].dtype, lanes, index, UNUSED,
                    UNUSED, memory);
}

void draft_store(Draft *draft, int memory, int index, int value) {
    draft_op(draft, PF_OP_STORE, NO_DTYPE, 0, index, value, UNUSED, memory);
}

int draft_cast(Draft *draft, int value, DType dtype) {
    return draft_op(draft, PF_OP_CAST, dtype, draft->code.items[value].lanes, value, UNUSED, UNUSED,
                    0);
}

void draft_statement(Draft *draft, pf_op op, int a, int b) {
    draft_op(draft, op, NO_DTYPE, 0, a, b, UNUSED, 0);
}

Plan *draft_plan(const Draft *drafts, int count) {
    Plan *plan = NEW(drafts->arena, Plan);
    for (const Draft *draft = drafts; draft < drafts + count; draft++) {
        pf_kernel *kernel = NEW(draft->arena, pf_kernel);
        *kernel = (pf_kernel){sizeof *kernel,
                              string_printf(draft->arena, "k%d", plan->kernels.count),
                              draft->group_size ? draft->group_size : 1,
                              draft->scalars.count,
                              draft->memories.count,
                              draft->code.count,
                              draft->memories.items,
                              draft->code.items};
        PUSH(draft->arena, plan->kernels, kernel);
    }
    return plan;
}
