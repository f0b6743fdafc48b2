/* Kernels written instruction by instruction, with nothing simplified on the way. */
#ifndef CONFORM_DRAFT_H
#define CONFORM_DRAFT_H

#include "plan/plan.h"

enum { UNUSED = -1 }; /* in place of an operand */

/* A kernel in the making, with the host's copy of each global memory. Start one as {arena}. */
typedef struct Draft {
    Arena *arena;
    int group_size, groups; /* 0 means 1 */
    VEC(pf_instruction) code;
    VEC(pf_memory) memories;
    VEC(void *) data;
    VEC(int64_t) scalars;
} Draft;

/* Global memories come first, and start as zeroes. */
int draft_memory(Draft *draft, pf_space space, DType dtype, int64_t count, bool written);
int draft_op(Draft *draft, pf_op op, DType dtype, int lanes, int a, int b, int c, int64_t imm);
/* An operation whose result is like a. */
int draft_like(Draft *draft, pf_op op, int a, int b);
/* A scalar without operands, such as PF_OP_GROUP_ID. */
int draft_leaf(Draft *draft, pf_op op, DType dtype, int64_t imm);
int draft_constant(Draft *draft, DType dtype, int lanes, double value);
int draft_index(Draft *draft, int value);
int draft_load(Draft *draft, int memory, int index, int lanes);
void draft_store(Draft *draft, int memory, int index, int value);
int draft_cast(Draft *draft, int value, DType dtype);
/* An instruction without a value, such as PF_OP_END. */
void draft_statement(Draft *draft, pf_op op, int a, int b);

/* A plan of these kernels alone, named k0, k1 and so on. */
Plan *draft_plan(const Draft *drafts, int count);

/* reference.c: runs one group of a draft without control flow on the host, in its own memories. */
void draft_interpret(const Draft *draft, int group);

#endif
