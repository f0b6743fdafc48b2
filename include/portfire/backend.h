/* The interface between Portfire and a device API. Built-in backends use it as plugins do.
 *
 * A struct that starts with its size only ever grows at the end: a field beyond the size counts as
 * zero, and must not be written. The other structs never change. One device is used by one thread
 * at a time. Work runs in the order it was submitted. */
#ifndef PORTFIRE_BACKEND_H
#define PORTFIRE_BACKEND_H

#include "kernel.h"

#ifdef __cplusplus
extern "C" {
#endif

#define PF_BACKEND_VERSION 1

/* A failing entry writes its cause, and the remedy if it knows one, here. */
typedef struct pf_report {
    char text[4096];
} pf_report;

typedef enum pf_device_kind {
    PF_DEVICE_CPU = 0,
    PF_DEVICE_GPU = 1,
    PF_DEVICE_SIMULATED = 2 /* shaped like a GPU, but never chosen by default or called one */
} pf_device_kind;

typedef struct pf_matrix_offset {
    uint8_t row, column;
} pf_matrix_offset;

/* Which element of a matrix each lane of each thread in a wave holds: the sum of one offset for
 * each bit that is set in the thread's number, and in the lane's. An offset moves the row or the
 * column by a power of two. It is 0 for a thread that repeats another, and for lanes that do not
 * exist. */
typedef struct pf_matrix_layout {
    pf_matrix_offset thread[6], lane[4];
} pf_matrix_layout;

/* A PF_OP_MATRIX that gives c[m][n] + the sum over k of a[m][k] b[n][k], for m and n below 16 and k
 * below the depth. c is float32. The layouts of a and b must spread k alike. */
typedef struct pf_matrix_form {
    int32_t dtype; /* of a and b: PF_FLOAT32, or a half type that they hold as uint16 */
    int32_t depth;
    int32_t cycles; /* for which it keeps a quarter of a compute unit busy */
    pf_matrix_layout a, b, c;
} pf_matrix_form;

/* Short for a float16 form of depth 16. Thread t holds, with r = t % 16 and g = t / 16: */
typedef enum pf_matrix_unit {
    PF_MATRIX_NONE = 0,
    PF_MATRIX_MFMA = 1,      /* wave 64: A[r][4g+i], B[4g+i][r], C[4g+i][r], i < 4 */
    PF_MATRIX_WMMA_FULL = 2, /* wave 32: A[r][i], B[i][r], i < 16; C[2i+g][r], i < 8 */
    PF_MATRIX_WMMA_HALF = 3  /* wave 32: A[r][8g+i], B[8g+i][r], C[8g+i][r], i < 8 */
} pf_matrix_unit;

enum {
    PF_HAS_FLOAT64 = 1,
    PF_HAS_SHUFFLE = 2,             /* PF_OP_SHUFFLE_XOR within wave_size threads */
    PF_HAS_BFLOAT16_MATRIX = 4,     /* matrix_unit takes bfloat16 as well as float16 */
    PF_HAS_HOST_MEMORY = 8,         /* device memory is the host's */
    PF_HAS_CONCURRENT_COMPILE = 16, /* several threads may be in `compile` at once */
    PF_IS_INTEGRATED = 32,   /* a GPU in the CPU's package; a discrete one is preferred to it */
    PF_FLUSHES_FLOAT32 = 64, /* may treat subnormal float32 numbers as zero */
    PF_APPROXIMATES_FLOAT32 = 128, /* its division may be 2.5 ulp off, and its square root 3 */
    /* The operations of these names; PF_HAS_ASYNC_COPY covers PF_OP_AWAIT_COPIES too. */
    PF_HAS_LOAD_MATRICES = 1 << 8,
    PF_HAS_ASYNC_COPY = 1 << 9,
    PF_HAS_HALF_DOT = 1 << 10,
    PF_HAS_FAST_EXP2 = 1 << 11,
    PF_HAS_SCHEDULE_FENCE = 1 << 15,
    PF_HAS_MAX_NUMBER = 1 << 12,
    PF_HAS_BYTE_DOT = 1 << 13,
    PF_HAS_BFLOAT16_DOT = 1 << 14
};

/* How a language writes one operation. In any text of a dialect these holes are filled:
 *   $a $b $c  the operands; for a memory operation $a is the element's address, and so is $b in
 *             a copy
 *   $T $A     the types of the result and of $a (of $b in a store): f32, u8, i64x4 and so on
 *   $O $N     OpenCL C's name for $T, and its lanes (empty for a scalar)
 *   $S $i     the memory's qualifier, and imm.integer; but for PREFETCH, BARRIER and
 *             LOAD_MATRICES, 1 with PF_SOON, PF_LOCAL_ONLY or PF_TRANSPOSED, and else 0
 *   $F        the name of a kernel, or of the C library's function for double
 *   $r        the result; with this hole the text is a statement that assigns to it */
typedef struct pf_spelling {
    uint8_t op;      /* pf_op */
    uint8_t dtype;   /* of the result (of the form for PF_OP_MATRIX), or 0 for any */
    uint8_t vectors; /* 0 for any lanes, 1 for vectors, or the lanes (of $a for PF_OP_MATRIX) */
    const char *text;
} pf_spelling;

/* How a C-family language differs from what Portfire's printer writes by itself, which is C's
 * operators and control flow. Any field may be NULL, for what plain C has. Only the prelude may
 * hold an empty line. */
typedef struct pf_dialect {
    size_t size;
    const char *prelude; /* starts the source; the scalar types such as f32 are defined before it */
    const char *kernel;  /* what precedes the parameters, with $F, and $i as the group size */
    const char *kernel_start; /* a line that starts its body, with $i likewise */
    const char *global_qualifier, *local_qualifier, *restrict_qualifier;
    const char *local_declarator; /* precedes the declaration of a local array */
    /* Declares the vector type $T (of elements $A) with OpenCL C's operators. With NULL, a vector
     * is a struct of an array `e`, and operations on values go lane by lane, except for
     * PF_OP_MATRIX and PF_OP_HALF_DOT. */
    const char *vector_type;
    const char *function32, *function64;     /* names of the C library's functions, with $F */
    const char *unroll_fully, *unroll_never; /* lines that precede a loop */
    const char *likely; /* a function or macro that marks its condition as nearly always true */
    /* The first match counts, and a NULL text ends the list. Needed if a kernel uses them:
     * GROUP_ID, LOCAL_ID, BARRIER, BITCAST, the half conversions, the wave operations, and with
     * vector_type LOAD, STORE and CAST of vectors. Without it, a LOAD is for aligned vectors. */
    const pf_spelling *spellings;
    /* What precedes the parameters of a function, with $F. If given, a kernel whose threads do not
     * work together only calls such a function, for a driver that compiles kernels many times. */
    const char *body_function;
    /* In place of local_declarator: a statement that makes $r point to the $T that is $i bytes into
     * the group's local memory. The arrays lie in order, each at the next multiple of 64. */
    const char *local_array;
    /* Without vector_type: declares the member `e` of a vector's struct, for $N lanes of $A. */
    const char *vector_member;
    /* What is added to a pointer in place of the element $a, in a load with PF_NEAR. */
    const char *near_element;
} pf_dialect;

/* Schedules follow these facts, never the names. */
typedef struct pf_device_info {
    size_t size;
    char name[256];
    char driver[256]; /* with the name, identifies everything that a binary depends on */
    char target[64];  /* such as "gfx942"; may be empty */
    int32_t kind;     /* pf_device_kind */
    uint32_t features;
    int32_t compute_units; /* this, wave_size and max_group_size are at least 1 */
    int32_t vector_bytes;  /* of one SIMD register of a CPU */
    int32_t wave_size;
    int32_t max_group_size;
    int32_t matrix_unit;      /* pf_matrix_unit */
    int32_t buffer_alignment; /* of a view's offset, in bytes */
    int64_t local_memory_bytes;
    int64_t memory_bytes;
    int64_t max_buffer_bytes;
    const pf_dialect *dialect; /* lives as long as the device; NULL to get the kernel IR alone */
    /* For the files of `portfire compile --emit`, such as "cl" and "bin"; either may be NULL. */
    const char *source_suffix, *binary_suffix;
    int64_t peak_gflops; /* a rough figure for float32, to rank one backend's GPUs; may be 0 */
    const pf_matrix_form *matrix_forms; /* besides matrix_unit's; they live as long as the device */
    int32_t matrix_form_count;
    /* Group n runs under last-level cache n % cache_domains. 0 means that all share one. */
    int32_t cache_domains;
    int64_t register_bytes; /* the vector registers of a compute unit; 0 if not known */
    char location[32]; /* such as its PCI address, to tell if two ranks share it; may be empty */
} pf_device_info;

/* Each backend defines these for itself. */
typedef struct pf_backend_device pf_backend_device;
typedef struct pf_backend_module pf_backend_module;
typedef struct pf_backend_buffer pf_backend_buffer;
typedef struct pf_backend_launch pf_backend_launch;
typedef struct pf_backend_group pf_backend_group;

/* The kernels of one program; with PF_HAS_CONCURRENT_COMPILE, perhaps only some. */
typedef struct pf_module_source {
    size_t size;
    const char *text; /* in the device's dialect; NULL if it has none */
    int32_t kernel_count;
    const pf_kernel *const *kernels;
} pf_module_source;

typedef struct pf_launch_arguments {
    size_t size;
    int32_t kernel; /* position in the module's source */
    int32_t buffer_count;
    int32_t scalar_count;
    int32_t group_size;
    int64_t groups; /* at least 1 */
    pf_backend_buffer *const *buffers;
    const int64_t *scalars;
} pf_launch_arguments;

/* A batch of float32 matrices. Element [i][r][c] is number offset + i * batch_stride + r * leading
 * + c of the buffer, or if transposed the same with r and c exchanged. Lines do not overlap. */
typedef struct pf_matrices {
    pf_backend_buffer *buffer;
    int64_t offset, leading, batch_stride; /* never negative */
    int32_t transposed;
} pf_matrices;

/* c[i] = a[i] b[i], whatever c held: m by k times k by n. No size is 0, and c is never transposed.
 */
typedef struct pf_matmul_arguments {
    size_t size;
    int64_t batches, m, n, k;
    pf_matrices a, b, c;
} pf_matmul_arguments;

/* What the devices of a group need to find each other, such as an ncclUniqueId. */
typedef struct pf_group_key {
    uint8_t bytes[128];
} pf_group_key;

/* It means what PyTorch's _c10d_functional operator of the name `kind` does. */
typedef struct pf_collective_arguments {
    size_t size;
    const char *kind;                   /* such as "all_reduce" */
    const char *reduction;              /* such as "sum"; or "none" */
    int32_t dtype;                      /* pf_dtype */
    int32_t root;                       /* the member that a broadcast comes from */
    pf_backend_buffer *source, *result; /* they do not overlap */
    int64_t source_count, result_count; /* may be 0 */
    /* Of all_to_all_single: the elements sent to each member, then those received from each. */
    const int64_t *splits;
} pf_collective_arguments;

/* What a compiled kernel takes of a GPU. */
typedef struct pf_kernel_usage {
    size_t size;
    int32_t vector_registers, scalar_registers;
    int32_t spilled_vector_registers, spilled_scalar_registers;
    int32_t local_bytes;   /* of a group */
    int32_t scratch_bytes; /* of a thread: spills, and private memory that is not in registers */
    int32_t waves, most_waves; /* resident on one SIMD unit, and the hardware's limit */
} pf_kernel_usage;

typedef struct pf_backend {
    size_t size;
    uint32_t version; /* PF_BACKEND_VERSION */
    const char *name; /* the NAME of --device NAME:N */

    /* Sets *count. The report may say why it is 0, or what was left out, a line for each reason. A
     * driver that is installed but gives no device is a failure; one that is absent is not. */
    pf_status (*count_devices)(int32_t *count, pf_report *report);
    /* `info` comes zeroed, with its size set. */
    pf_status (*open)(int32_t index, pf_backend_device **device, pf_device_info *info,
                      pf_report *report);
    void (*close)(pf_backend_device *device);

    /* Makes a binary that Portfire caches, and frees with free(). */
    pf_status (*compile)(pf_backend_device *device, const pf_module_source *source, void **binary,
                         size_t *bytes, pf_report *report);
    /* Makes a module of what compile gave for this source, perhaps in another process. */
    pf_status (*load)(pf_backend_device *device, const pf_module_source *source, const void *binary,
                      size_t bytes, pf_backend_module **module, pf_report *report);
    void (*unload)(pf_backend_device *device, pf_backend_module *module);

    /* `bytes` is never 0. */
    pf_status (*allocate)(pf_backend_device *device, size_t bytes, pf_backend_buffer **buffer,
                          pf_report *report);
    /* A part of an allocated buffer, released before it. */
    pf_status (*view)(pf_backend_device *device, pf_backend_buffer *whole, size_t offset,
                      size_t bytes, pf_backend_buffer **part, pf_report *report);
    void (*release)(pf_backend_device *device, pf_backend_buffer *buffer);
    /* Copies may be asynchronous: Portfire leaves the host memory alone until finish returns. */
    pf_status (*write)(pf_backend_device *device, pf_backend_buffer *to, size_t offset,
                       const void *from, size_t bytes, pf_report *report);
    pf_status (*read)(pf_backend_device *device, pf_backend_buffer *from, size_t offset, void *to,
                      size_t bytes, pf_report *report);

    /* Binds arguments once, for any number of launches. */
    pf_status (*bind)(pf_backend_device *device, pf_backend_module *module,
                      const pf_launch_arguments *arguments, pf_backend_launch **launch,
                      pf_report *report);
    void (*unbind)(pf_backend_device *device, pf_backend_launch *launch);
    /* With `seconds`, waits for the kernel and gives its time on the device. */
    pf_status (*launch)(pf_backend_device *device, pf_backend_launch *launch, double *seconds,
                        pf_report *report);
    pf_status (*finish)(pf_backend_device *device, pf_report *report);

    /* The entries below are optional. */

    /* With PF_HAS_HOST_MEMORY: a buffer over 4096-aligned host memory that outlives it. The host
     * may touch that memory whenever no work is pending. If nothing writes to the buffer, the
     * memory may be read-only. */
    pf_status (*wrap)(pf_backend_device *device, void *host, size_t bytes,
                      pf_backend_buffer **buffer, pf_report *report);

    /* One launch that does the work of these in order, at less cost than theirs. It is unbound
     * before them. PF_UNSUPPORTED, for a device that cannot, is no failure; if it comes with a
     * report, the user gets that as a notice. */
    pf_status (*combine)(pf_backend_device *device, pf_backend_launch *const *launches,
                         int32_t count, pf_backend_launch **combined, pf_report *report);

    /* The name of each target that the backend knows, then NULL. */
    const char *(*target_name)(int32_t index);
    /* Like open, for a target that need not be present: the device serves compile, measure and
     * close alone. Fails if no installed compiler can build for it. */
    pf_status (*open_target)(const char *target, pf_backend_device **device, pf_device_info *info,
                             pf_report *report);
    /* `usage` comes zeroed, with its size set. PF_UNSUPPORTED if this binary does not tell. */
    pf_status (*measure)(pf_backend_device *device, const void *binary, size_t bytes,
                         const pf_kernel *kernel, pf_kernel_usage *usage, pf_report *report);

    /* Readies a library of matrix products, or says how to get it. May be called again. */
    pf_status (*open_matmul)(pf_backend_device *device, pf_report *report);
    /* After that, like bind. The launch is never combined. */
    pf_status (*bind_matmul)(pf_backend_device *device, const pf_matmul_arguments *arguments,
                             pf_backend_launch **launch, pf_report *report);

    /* Collectives from device to device, used if all ranks have the same backend with all four.
     * The first member of a group makes a key, and then every member opens the group with it. */
    pf_status (*make_group_key)(pf_backend_device *device, pf_group_key *key, pf_report *report);
    /* PF_UNSUPPORTED, from all members alike, sends the group's data through the host instead. */
    pf_status (*open_group)(pf_backend_device *device, const pf_group_key *key, int32_t member,
                            int32_t members, pf_backend_group **group, pf_report *report);
    /* Must not wait for other members, and abandons what they have not also submitted. */
    void (*close_group)(pf_backend_device *device, pf_backend_group *group);
    /* Submits it, once all members are known to agree on it. PF_UNSUPPORTED is as for open_group.
     */
    pf_status (*collect)(pf_backend_device *device, pf_backend_group *group,
                         const pf_collective_arguments *arguments, pf_report *report);
    /* Readies the library behind those four, and names it with its version; NULL if it is absent.
     * They are used only if all ranks give the same name. */
    const char *(*collective_library)(pf_backend_device *device);

    /* Not 0 if the device loads what was compiled for `target`, which need not be its own. */
    int32_t (*runs_target)(pf_backend_device *device, const char *target);
    /* Not 0 if it never has a CPU device. It is then left unstarted when a CPU is asked for. */
    int64_t has_only_gpus;

    /* A buffer over memory that another library holds, which kernels only read, and which is valid
     * while they do. With PF_HAS_HOST_MEMORY it is the host's, aligned only to its elements, and is
     * copied instead after PF_UNSUPPORTED. Otherwise it is on this device, and 64-aligned. */
    pf_status (*borrow)(pf_backend_device *device, void *address, size_t bytes,
                        pf_backend_buffer **buffer, pf_report *report);

    /* A GPU that has `borrow` and these three exchanges tensors through DLPack. This one gives its
     * DLDevice, and the stream that its work runs on. */
    void (*identify)(pf_backend_device *device, int32_t *dlpack_type, int32_t *dlpack_id,
                     intptr_t *stream);
    void *(*address_of)(pf_backend_device *device, pf_backend_buffer *buffer);
    /* Later work on the stream `then` waits for the work so far on `first`. One of the two is the
     * device's own. A `first` of -1 stands for all streams. */
    pf_status (*order_streams)(pf_backend_device *device, intptr_t first, intptr_t then,
                               pf_report *report);
} pf_backend;

/* A plugin's one exported symbol. `version` is the highest that the library speaks. */
PF_API const pf_backend *pf_backend_entry(uint32_t version);

#ifdef __cplusplus
}
#endif

#endif
