/* Builds a pf_kernel. Equal instructions are made once, and a scalar operand beside a vector is
 * repeated in every lane. */
#ifndef CODEGEN_EMIT_BUILDER_H
#define CODEGEN_EMIT_BUILDER_H

#include "codegen/stages/stage.h"

typedef int32_t Ref; /* an instruction's position */

enum { NO_REF = -1, MAX_LANES = 16 };

typedef struct KernelMemory {
    const Buffer *buffer;
    bool written;
    Size shift; /* always 0 in value; adding it makes the first address's constant an argument */
} KernelMemory;

typedef struct Kernel {
    Codegen *g;
    Arena *arena; /* freed with the kernel */
    int group_size;
    Size groups;
    /* For threads that are whole CPU cores: 64-bit indices, and polynomials for exp and its kin. */
    bool for_cpu;
    VEC(pf_instruction) code;
    VEC(KernelMemory) memories;
    VEC(Size) scalars;
    VEC(int) block_of;    /* by instruction */
    VEC(bool) block_open; /* by block */
    VEC(int) blocks;      /* the open ones; -1 for a level that needed none */
    int memory_epoch;     /* equal loads are merged only within one epoch */
    Map known, symbols;
} Kernel;

Kernel *kernel_new(Codegen *g, int group_size, bool for_cpu);
/* Frees the kernel, and adds to the plan a launch that does the work of these stages. */
void kernel_launch(Kernel *k, const char *kind, Stage *const *stages, int count);
void step_add_origins(Codegen *g, Step *step, Stage *stage);

Ref k_instruction(Kernel *k, pf_instruction instruction);
DType k_dtype(const Kernel *k, Ref value);
int k_lanes(const Kernel *k, Ref value);
bool k_in_scope(const Kernel *k, Ref value);

Ref k_integer(Kernel *k, DType dtype, int64_t value);
Ref k_real(Kernel *k, DType dtype, double value);
/* An int64 that the host works out and passes in. Kernels that differ only in these are merged. */
Ref k_scalar(Kernel *k, Size value);

Ref k_unary(Kernel *k, pf_op op, Ref a);
Ref k_binary(Kernel *k, pf_op op, Ref a, Ref b);
Ref k_fma(Kernel *k, Ref a, Ref b, Ref c);
Ref k_select(Kernel *k, Ref condition, Ref then, Ref otherwise);
/* PF_OP_CAST, PF_OP_BITCAST or a half conversion. */
Ref k_convert(Kernel *k, pf_op op, Ref a, DType dtype);
Ref k_cast(Kernel *k, Ref a, DType dtype);
Ref k_splat(Kernel *k, Ref a, int lanes);
Ref k_extract(Kernel *k, Ref a, int first, int lanes);
/* Lane i is lane `order >> 4 * i & 15` of the vector. */
Ref k_permute(Kernel *k, Ref vector, uint64_t order);
/* A power of two of equally wide values, side by side. */
Ref k_pack(Kernel *k, const Ref *parts, int count);

typedef struct LaneOf {
    Ref vector;
    int lane;
} LaneOf;

/* A vector of these lanes, of which there is a power of two. */
Ref k_collect(Kernel *k, const LaneOf *lanes, int count);

Ref k_variable(Kernel *k, Ref initial);
Ref k_get(Kernel *k, Ref variable);
void k_set(Kernel *k, Ref variable, Ref value);

/* An array of the group or of the thread. */
Buffer *k_array(Kernel *k, pf_space space, DType dtype, int64_t count);
/* Narrow floats and bools are stored as unsigned integers; these move the bits as they are. */
DType storage_dtype(DType dtype);
Ref k_load(Kernel *k, const Buffer *buffer, Size address, int lanes);
void k_store(Kernel *k, const Buffer *buffer, Size address, Ref value);
/* Prefetches `count` elements: into the nearest cache if `soon`, else into the second-level one. */
void k_prefetch(Kernel *k, const Buffer *buffer, Size address, int64_t count, bool soon);
void k_barrier(Kernel *k);
/* Orders local memory alone, so that loads from global memory can stay in flight across it. */
void k_local_barrier(Kernel *k);
/* These three are for devices with the feature: see their operations in kernel.h. */
Ref k_load_matrices(Kernel *k, const Buffer *array, Size row, bool transposed);
void k_copy_async(Kernel *k, const Buffer *array, Size to, const Buffer *buffer, Size from);
void k_await_copies(Kernel *k, int pending);
/* Does nothing on a device without PF_OP_SCHEDULE_FENCE. */
void k_schedule_fence(Kernel *k);

/* Each of these four opens a level: a nested scope that k_end closes. */
Size k_loop(Kernel *k, Size count, pf_unroll unroll);
/* From `start` to below `end` in steps; its variable is below `limit` wherever the body runs. */
Size k_loop_between(Kernel *k, Size start, Size end, Size step, Size limit);
void k_if(Kernel *k, Size condition);
void k_if_true(Kernel *k, Ref condition);
void k_else(Kernel *k); /* of a condition that is not constant */
void k_end(Kernel *k);
/* Opens a loop for each of `loops`, and adds their variables to `point`. */
void k_loops(Kernel *k, const Loops *loops, Substitution *point);
int k_depth(const Kernel *k);
void k_end_until(Kernel *k, int depth);

/* Index arithmetic: see index.c */

/* An int32 where that is enough and the kernel is not for a CPU, else an int64. */
Ref k_index(Kernel *k, Size size);
Ref k_condition(Kernel *k, Size condition);
/* The comparisons that must all hold, or NULL if the condition has another form. */
const Product *condition_parts(Size condition);
/* A symbol for an integer that is known to run from 0 to below `limit`. */
Size k_name(Kernel *k, Ref value, Size limit);
/* The same for a size, when the caller knows a tighter range than its expression shows. */
Size k_narrow(Kernel *k, Size size, Size limit);
/* An integer dtype in which no partial sum or product of the size overflows. */
DType k_index_dtype(const Kernel *k, Size size);
/* The same for any GPU kernel of the task. */
DType gpu_index_dtype(Codegen *g, Size size);
/* Sets the number of groups, and returns this one's. */
Size k_group_id(Kernel *k, Size groups);
Size k_local_id(Kernel *k);
/* Opens a level that runs once for each of `count` items, spread over the whole device: a run of
 * them for each CPU core, or one for each GPU thread. `cost` is a guess at one item's steps. */
Size k_items(Kernel *k, Size count, int64_t cost);

/* The lanes of a vector, as a symbol that terms and addresses may use. */
typedef struct Lanes {
    const Symbol *symbol; /* NULL for a scalar */
    int count;
} Lanes;

#define SCALAR ((Lanes){NULL, 1})

Lanes k_new_lanes(Kernel *k, int count);
Size lane_index(Lanes lanes);

#endif
