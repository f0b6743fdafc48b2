/* What is known of each kernel operation. To add one, append it to portfire/kernel.h, give it a row
 * in operations.def with the feature that it needs, and spell it in the dialects that have that. */
#ifndef KERNEL_OPERATIONS_H
#define KERNEL_OPERATIONS_H

#include <portfire/backend.h>
#include <stdbool.h>

/* How the types of an instruction and its operands must agree: see verify.c. */
typedef enum TypeRule {
    TYPES_ALIKE,    /* the operands have the result's dtype and lanes */
    TYPES_FUNCTION, /* likewise, in floating point: the C library's function of the same name */
    TYPES_FLOAT32,  /* likewise, in float32 */
    TYPES_INT32,    /* alike, in int32 */
    TYPES_ARGUMENT,
    TYPES_INDEX,
    TYPES_ACCESS,
    TYPES_VARIABLE,
    TYPES_CONDITION,
    TYPES_SPLAT,
    TYPES_EXTRACT,
    TYPES_CONCAT,
    TYPES_PERMUTE,
    TYPES_CONVERT,
    TYPES_BITCAST,
    TYPES_COMPARE,
    TYPES_SELECT,
    TYPES_MATRIX,
    TYPES_LOAD_MATRICES,
    TYPES_COPY,
    TYPES_HALF_DOT
} TypeRule;

enum {
    KOP_STATEMENT = 1 << 0,   /* has an effect and no value */
    KOP_ACCESSES = 1 << 1,    /* imm.integer is the number of a memory */
    KOP_OPENS = 1 << 2,       /* a block */
    KOP_CLOSES = 1 << 3,      /* a block */
    KOP_SEQUENCES = 1 << 4,   /* the printer moves no expression across it */
    KOP_COOPERATES = 1 << 5,  /* other threads take part */
    KOP_IN_WAVE = 1 << 6,     /* its meaning depends on the wave size */
    KOP_INLINE = 1 << 7,      /* short enough to print inside its user */
    KOP_MOVES_LANES = 1 << 8, /* rearranges lanes and computes nothing */
    KOP_WHOLE = 1 << 9,       /* takes whole vectors, even in a dialect that goes lane by lane */
    KOP_COSTLY = 1 << 10,     /* better stored than computed twice */
    /* Discontinuous: the last bit of an operand can change the result outright. */
    KOP_STEPS = 1 << 11,
    KOP_ROUNDS = 1 << 12 /* to a whole number */
};

typedef struct KernelOperation {
    const char *name;
    int operands;
    TypeRule types;
    unsigned traits;
    uint32_t feature;   /* the PF_HAS_ bit that a device needs for it, or 0 */
    const char *c_text; /* with the holes of pf_spelling; NULL if C has no operator for it */
} KernelOperation;

/* Fails with PF_UNSUPPORTED for a number that this release does not know. */
const KernelOperation *kernel_operation(int op);

/* Whether it has any of the traits. */
static inline bool op_has(int op, unsigned traits) {
    return kernel_operation(op)->traits & traits;
}

static inline bool op_compares(int op) {
    return kernel_operation(op)->types == TYPES_COMPARE;
}

#endif
