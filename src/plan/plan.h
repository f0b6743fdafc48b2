/* What code generation hands to the runtime: kernels, buffers, and the steps of one run.
 * Sizes are expressions over the plan's symbols, so one plan serves every input size in range. */
#ifndef PLAN_PLAN_H
#define PLAN_PLAN_H

#include "base/shape.h"

#include <portfire/kernel.h>

/* A node of the user's program. Any text here is the archive's, and not to be trusted. */
typedef struct Origin {
    const char *name, *op, *module, *source_line; /* "" when unknown */
    const char *custom;                           /* JSON text, or NULL */
} Origin;

typedef enum BufferRole {
    BUFFER_TEMPORARY,
    BUFFER_INPUT,    /* no kernel writes to it */
    BUFFER_OUTPUT,   /* belongs to exactly one port */
    BUFFER_CONSTANT, /* filled from `parts` once */
    BUFFER_STATE,    /* filled from `parts`, then kept from run to run */
    BUFFER_FAULT     /* one int32, 0 before a run; a kernel may store 1 + a position in `faults` */
} BufferRole;

/* Host data and its place in a buffer: packing a weight is a strided copy. */
typedef struct WeightPart {
    Tensor source;             /* the model's memory; converted if its dtype is not the buffer's */
    int64_t offset;            /* in the buffer, in elements */
    int64_t strides[MAX_RANK]; /* likewise */
} WeightPart;

/* State without a name is the random generator's, and has these int64 elements. */
enum { GENERATOR_SEED, GENERATOR_COUNTER, GENERATOR_WORDS };

typedef struct PlanBuffer {
    BufferRole role;
    const char *name; /* of state: the buffer's qualified name */
    DType dtype;
    Size count;            /* may be 0 */
    VEC(WeightPart) parts; /* the rest is zero */
    /* In place of parts: all of it, dense, in a file that stays mapped; NULL data for zeroes. */
    const Tensor *stored;
} PlanBuffer;

typedef enum PortKind {
    PORT_TENSOR, /* row-major in `buffer` */
    PORT_INT,    /* equals `size`, which for a specialised input is a constant */
    PORT_BOOL,   /* likewise */
    PORT_FLOAT,  /* the constant `real` */
    PORT_STRING, /* the constant `string` */
    PORT_NONE
} PortKind;

typedef struct Port {
    PortKind kind;
    const char *name; /* an input's, or "output_K" */
    DType dtype;
    Shape shape;
    int buffer;
    Size size;
    double real;
    const char *string;
} Port;

typedef enum CollectiveKind {
    COLLECTIVE_ALL_REDUCE,
    COLLECTIVE_ALL_GATHER,
    COLLECTIVE_REDUCE_SCATTER,
    COLLECTIVE_ALL_TO_ALL, /* `scalars`: the elements sent to each member, then those received */
    COLLECTIVE_BROADCAST,
    COLLECTIVE_KINDS
} CollectiveKind;

typedef enum ReduceOp {
    REDUCE_NONE,
    REDUCE_SUM,
    REDUCE_AVG,
    REDUCE_MIN,
    REDUCE_MAX,
    REDUCE_PRODUCT,
    REDUCE_BAND,
    REDUCE_BOR,
    REDUCE_BXOR,
    REDUCE_OPS
} ReduceOp;

typedef struct Collective {
    CollectiveKind kind;
    ReduceOp reduction;
    const char *group; /* the archive's name for it */
    int members;       /* 0 if the archive does not say */
    int root;          /* of a broadcast: a position in the group */
} Collective;

typedef enum StepKind {
    /* Skipped when `groups` is 0. A `condition` other than 0 is a factor of `groups`, repeated for
     * reports: the sizes for which this is the kernel to use. */
    STEP_LAUNCH,
    STEP_MATMUL,    /* likewise; `buffers` and `scalars` are pf_matmul_arguments, each in order */
    STEP_READ_SIZE, /* `symbol` becomes the int64 in buffers[0], which must be in its range */
    STEP_CHECK,     /* the run fails with `message` unless `condition` holds */
    STEP_SET_SIZE,  /* `symbol` becomes `value`, likewise */
    STEP_JUMP,      /* if `condition` holds, the next step is `destination`; loops nest properly */
    STEP_START,     /* begins `collective`, from all of buffers[0] to all of buffers[1] */
    STEP_WAIT,      /* ends the one begun at step `destination`, whose buffers it repeats */
    STEP_UNDO /* a launch that restores state: only for a run that fails after step `destination` */
} StepKind;

typedef struct Step {
    StepKind kind;
    int kernel;
    Size groups;
    VEC(int) buffers; /* for a launch: the kernel's global memories */
    VEC(Size) scalars;
    const Symbol *symbol;
    Size condition, value;
    int destination;
    const char *message; /* of a launch: its schedule's choices, such as the tile; or NULL */
    Collective collective;
    VEC(int) origins;  /* the nodes that it does the work of */
    Size flops, bytes; /* arithmetic and least memory traffic, for profiles */
} Step;

typedef struct Plan {
    VEC(const Symbol *) symbols; /* to be solved from the inputs' sizes and held to their ranges */
    VEC(Port) inputs;            /* the user inputs in order, specialised ones too */
    VEC(Port) outputs;           /* the user outputs in order */
    VEC(Port) mutated_inputs;    /* new contents, under the input's name */
    VEC(PlanBuffer) buffers;
    VEC(const pf_kernel *) kernels; /* all different */
    VEC(Step) steps;
    VEC(Origin) origins;
    VEC(const char *) faults; /* messages that name the node */
    /* The file that `stored` weights lie in, if kernels may read them there; else NULL. */
    const struct WatchedFile *file;
} Plan;

static inline bool buffer_is_weight(const PlanBuffer *buffer) {
    return buffer->role == BUFFER_CONSTANT || buffer->role == BUFFER_STATE;
}

static inline bool port_must_be_bound(const Port *port) {
    bool number = port->kind == PORT_INT || port->kind == PORT_BOOL;
    return port->kind == PORT_TENSOR || (number && !size_is_constant(port->size));
}

static inline bool plan_has_step(const Plan *plan, StepKind kind) {
    EACH(step, plan->steps)
        if (step->kind == kind) {
            return true;
        }
    return false;
}

/* NULL for a step that the host takes. */
static inline const char *launch_name(const Plan *plan, const Step *step) {
    if (step->kind == STEP_LAUNCH) {
        return plan->kernels.items[step->kernel]->name;
    }
    return step->kind == STEP_MATMUL ? "library_matmul" : NULL;
}

#endif
