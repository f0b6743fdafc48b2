/* Portfire's kernel IR, for plugins that emit their own code.
 *
 * A kernel is a flat list of instructions with structured control flow. An instruction's operands
 * a, b and c are the positions of earlier instructions in the same or an enclosing block, or -1.
 * Every value has a dtype and 1, 2, 4, 8 or 16 lanes. Operands have the result's dtype and lanes
 * unless a comment says otherwise.
 *
 * No value or memory has a half-precision dtype: such data is moved as PF_UINT16. Memory holds
 * bools as PF_UINT8. Integer arithmetic wraps. Floating-point arithmetic is IEEE, and only
 * PF_OP_FMA may be contracted.
 *
 * An operation that is added later goes only to devices that declare a feature for it. A flag or a
 * pf_unroll that a plugin does not know is a hint, which it may ignore. */
#ifndef PORTFIRE_KERNEL_H
#define PORTFIRE_KERNEL_H

#include "portfire.h"

typedef enum pf_op {
    /* Leaves */
    PF_OP_CONST = 0, /* imm.integer or imm.real, in every lane */
    PF_OP_SCALAR,    /* scalar argument number imm.integer, an int64 */
    PF_OP_GROUP_ID,  /* the grid has one dimension; int32 or int64 */
    PF_OP_LOCAL_ID,  /* below group_size; int32 or int64 */

    /* Memory number imm.integer at element a, a scalar int32 or int64. Lanes are consecutive. */
    PF_OP_LOAD = 16,
    PF_OP_STORE,    /* stores b */
    PF_OP_PREFETCH, /* a hint that may be dropped; a may lie outside the memory */

    /* Variables */
    PF_OP_VAR = 24, /* declares a variable that starts as a */
    PF_OP_GET,      /* the present value of variable a */
    PF_OP_SET,      /* variable a becomes b */

    /* Control. LOOP and IF open a block that END closes. */
    PF_OP_LOOP =
        32,   /* its value runs from a while below b in steps of c; imm.integer is a pf_unroll */
    PF_OP_IF, /* a is a scalar bool */
    PF_OP_ELSE,
    PF_OP_END,
    PF_OP_BARRIER, /* the whole group arrives; orders its local and global memory */

    /* Lanes and types */
    PF_OP_SPLAT = 48,    /* scalar a in every lane */
    PF_OP_EXTRACT,       /* this value's number of lanes from a, starting at lane imm.integer */
    PF_OP_CONCAT,        /* the lanes of a, then as many of b */
    PF_OP_PERMUTE,       /* lane i is lane (imm.integer >> 4 * i & 15) of a */
    PF_OP_CAST,          /* as in C, except that a bool is 0 or 1 in every lane */
    PF_OP_BITCAST,       /* between dtypes of one size */
    PF_OP_HALF_TO_FLOAT, /* uint16 bits of an IEEE half to float32 */
    PF_OP_FLOAT_TO_HALF, /* the reverse, rounding to nearest even */

    /* Arithmetic */
    PF_OP_ADD = 64,
    PF_OP_SUB,
    PF_OP_MUL,
    PF_OP_DIV, /* integers truncate; the divisor is never 0, nor -1 under the least integer */
    PF_OP_REM, /* C's % or fmod */
    PF_OP_NEG,
    PF_OP_FMA, /* a * b + c, fused where that is fast */
    PF_OP_MIN, /* a < b ? a : b */
    PF_OP_MAX, /* a > b ? a : b */
    PF_OP_AND, /* AND, OR, XOR and NOT are logical on bools and bitwise on integers */
    PF_OP_OR,
    PF_OP_XOR,
    PF_OP_NOT,
    PF_OP_SHL, /* the count is below the dtype's width */
    PF_OP_SHR, /* arithmetic on signed dtypes */

    /* Comparisons give bools; their operands are never bools. */
    PF_OP_EQ = 96,
    PF_OP_NE,
    PF_OP_LT,
    PF_OP_LE,
    PF_OP_SELECT, /* bool a ? b : c, lane by lane */

    /* The C library's functions, on float32 and float64 */
    PF_OP_FABS = 112,
    PF_OP_FLOOR,
    PF_OP_CEIL,
    PF_OP_TRUNC,
    PF_OP_RINT,
    PF_OP_SQRT,
    PF_OP_EXP,
    PF_OP_EXPM1,
    PF_OP_LOG,
    PF_OP_LOG1P,
    PF_OP_LOG2,
    PF_OP_LOG10,
    PF_OP_SIN,
    PF_OP_COS,
    PF_OP_TAN,
    PF_OP_ASIN,
    PF_OP_ACOS,
    PF_OP_ATAN,
    PF_OP_SINH,
    PF_OP_COSH,
    PF_OP_TANH,
    PF_OP_ASINH,
    PF_OP_ACOSH,
    PF_OP_ATANH,
    PF_OP_ERF,
    PF_OP_ERFC,
    PF_OP_LGAMMA,
    PF_OP_POW,
    PF_OP_ATAN2,
    PF_OP_HYPOT,
    PF_OP_COPYSIGN,
    PF_OP_NEXTAFTER,

    /* Waves. Used only where the device offers them, with every thread of the wave taking part. */
    PF_OP_SHUFFLE_XOR = 176, /* 32-bit scalar a of the thread whose id differs by xor imm.integer */
    /* c + a b on tiles spread over the wave as a pf_matrix_form says: the one whose dtype is the
     * low byte of imm.integer, and whose lanes are those of a. The higher bytes are 0 for a form
     * that matrix_unit stands for, and else a hash of the layouts. */
    PF_OP_MATRIX,
    /* Loads four 8x8 matrices of uint16 from local memory number imm.integer, in a wave of 32. In
     * thread 8j + r, a is the element at which row r of matrix j starts, a multiple of 8. Lanes 2j
     * and 2j + 1 of thread t get row t / 4, columns t % 4 * 2 and the next, of matrix j. */
    PF_OP_LOAD_MATRICES,

    /* Other operations that a device may offer */
    /* Like STORE to local memory, where b is a LOAD from a global memory that is not written. Both
     * are 16 aligned bytes. The place holds anything until AWAIT_COPIES says otherwise. */
    PF_OP_COPY_ASYNC,
    /* Ends a batch of this thread's copies, and waits for all but the last imm.integer batches. */
    PF_OP_AWAIT_COPIES,
    PF_OP_HALF_DOT,   /* float32 c + a[0] b[0] + a[1] b[1]; a and b are the bits of two float16 */
    PF_OP_FAST_EXP2,  /* of float32, within 2 ulp; a subnormal result may become 0 */
    PF_OP_MAX_NUMBER, /* C's fmax on float32: a NaN loses */
    /* Does nothing, but the compiler should move nothing across it, to save registers. */
    PF_OP_SCHEDULE_FENCE,

    /* c plus the four products of a's bytes, unsigned, with b's, signed. All are int32; on a CPU,
     * scalars or vectors of 16 to vector_bytes bytes. */
    PF_OP_BYTE_DOT = 200,
    /* c plus the two products of the bfloat16 halves of a's bits with those of b's. All are
     * float32, with lanes as for BYTE_DOT. Subnormal numbers may count as 0. */
    PF_OP_BFLOAT16_DOT,

    /* The only instruction of a custom operator's kernel, whose body is pf_kernel.source. Only a
     * device with a dialect gets one. */
    PF_OP_SOURCE = 240
} pf_op;

typedef enum pf_unroll {
    PF_UNROLL_AUTO = 0,
    PF_UNROLL_NEVER = 1,
    PF_UNROLL_FULLY = 2,
    PF_UNROLL_HOT =
        3 /* never; and it runs far longer than the loops near it, so deserves the registers */
} pf_unroll;

enum {
    PF_ALIGNED = 1,     /* LOAD, STORE: the element is a multiple of the number of lanes */
    PF_NO_WRAP = 2,     /* ADD, SUB, MUL: an index that cannot overflow */
    PF_SOON = 4,        /* PREFETCH: into the nearest cache, rather than the second */
    PF_LOCAL_ONLY = 8,  /* BARRIER: need not order global memory */
    PF_TRANSPOSED = 16, /* LOAD_MATRICES: gives each matrix transposed; this one is no mere hint */
    PF_NEAR = 32        /* LOAD of a vector: it starts less than 2^32 bytes into a global memory */
};

typedef struct pf_instruction {
    uint8_t op;    /* pf_op */
    uint8_t dtype; /* pf_dtype; 0 where there is no value */
    uint8_t lanes;
    uint8_t flags;
    int32_t a, b, c;
    union {
        int64_t integer;
        double real;
    } imm;
} pf_instruction;

typedef enum pf_space { PF_SPACE_GLOBAL = 0, PF_SPACE_LOCAL = 1, PF_SPACE_PRIVATE = 2 } pf_space;

/* Every memory starts on a 64-byte boundary. A written one overlaps no other. */
typedef struct pf_memory {
    uint8_t space; /* pf_space */
    uint8_t dtype; /* pf_dtype */
    uint8_t written;
    int64_t count; /* elements of a local or private memory */
} pf_memory;

/* A kernel's arguments are its global memories in order, then scalar_count int64 values. */
typedef struct pf_kernel {
    size_t size; /* sizeof(pf_kernel) in the library */
    const char *name;
    int32_t group_size;
    int32_t scalar_count;
    int32_t memory_count;
    int32_t instruction_count;
    const pf_memory *memories;
    const pf_instruction *instructions;
    /* NULL, or C text in which the arguments are m0, m1, ... and n0, n1, ..., and which has the
     * holes $a and $b for the group's and the thread's number, and $S for the global qualifier. */
    const char *source;
} pf_kernel;

#endif
