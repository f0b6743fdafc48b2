/* Portfire: compile and run programs saved by torch.export.
 *
 *     pf_model_load -> pf_compile -> pf_bind, pf_run, pf_output (any number of times) -> free
 *
 * Ownership. What a function gives through a last `**` parameter is the caller's, to be freed by
 * its own pf_*_free, which takes NULL; on failure it is set to NULL. A `const` pointer that a
 * function returns belongs to the handle it came from. A handle keeps alive what it needs, so they
 * can be freed in any order. Arguments are not used after a call returns, unless its comment says
 * so.
 *
 * Threads. One handle is used by one thread at a time. Different handles need no locking.
 * Calls that use the same pf_device take turns, and any number of threads may share that handle.
 * Drivers do not survive fork(): in the child, calls on a device fail, and freeing does nothing.
 *
 * Growth. A struct that starts with `size` is the caller's: zero it and set `size` to its sizeof.
 * Zero is every field's default. Such structs and pf_port only ever grow at the end. Enums
 * only gain members: expect values that you do not know, and ignore a message of such a kind. The
 * wording of messages may change.
 *
 * The library never prints, exits or aborts. After a failure every handle can still be used. */
#ifndef PORTFIRE_PORTFIRE_H
#define PORTFIRE_PORTFIRE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PF_API __attribute__((visibility("default")))

/* The kind of a failure. The numbers are also the command's exit statuses. */
typedef enum pf_status {
    PF_OK = 0,
    PF_MISMATCH = 1,    /* a comparison failed */
    PF_USAGE = 2,       /* the caller broke a rule of this interface */
    PF_BAD_INPUT = 3,   /* a model or tensor is missing, damaged or does not fit */
    PF_UNSUPPORTED = 4, /* valid, but Portfire cannot do it */
    PF_SYSTEM = 5       /* the device or the system failed */
} pf_status;

typedef enum pf_dtype {
    PF_BOOL = 1, /* one byte, 0 or 1 */
    PF_UINT8 = 2,
    PF_INT8 = 3,
    PF_INT16 = 4,
    PF_INT32 = 5,
    PF_INT64 = 6,
    PF_FLOAT16 = 7,
    PF_BFLOAT16 = 8,
    PF_FLOAT32 = 9,
    PF_FLOAT64 = 10,
    PF_UINT16 = 11,
    PF_UINT32 = 12,
    PF_UINT64 = 13,
    PF_COMPLEX64 = 14, /* two float32: the real part, then the imaginary one */
    PF_COMPLEX128 = 15,
    PF_FLOAT8_E4M3FN = 16,
    PF_FLOAT8_E5M2 = 17,
    PF_FLOAT8_E4M3FNUZ = 18,
    PF_FLOAT8_E5M2FNUZ = 19,
    PF_FLOAT8_E8M0FNU = 20
} pf_dtype;

/* Such as "0.1.0". */
PF_API const char *pf_version(void);

/* Errors and text */

/* A function that can fail returns NULL on success, else an error that the caller frees. */
typedef struct pf_error pf_error;

/* For NULL, PF_OK and "". */
PF_API pf_status pf_error_status(const pf_error *error);
PF_API const char *pf_error_message(const pf_error *error);
PF_API void pf_error_free(pf_error *error);

/* Frees a report. Reports are safe to print: an archive's control characters are escaped. */
PF_API void pf_text_free(char *text);
/* Writes text to a file, all or nothing. */
PF_API pf_error *pf_text_save(const char *text, const char *path);

/* Tensors */

/* Row-major, in host memory, with any alignment. */
typedef struct pf_tensor {
    pf_dtype dtype;
    int32_t rank;
    const int64_t *shape;
    const void *data;
} pf_tensor;

/* PyTorch's name, such as "float32"; NULL if there is no such dtype. */
PF_API const char *pf_dtype_name(pf_dtype dtype);
/* The number of elements. */
PF_API int64_t pf_tensor_count(const pf_tensor *tensor);
/* The element at a row-major position below pf_tensor_count; of a complex one, its real part. */
PF_API double pf_tensor_element(const pf_tensor *tensor, int64_t position);

/* A list of named tensors that owns their memory. */
typedef struct pf_tensors pf_tensors;

PF_API pf_error *pf_tensors_new(pf_tensors **tensors);
/* Reads a .safetensors, .npz or .npy file. The one tensor of a .npy file is named "". */
PF_API pf_error *pf_tensors_load(const char *path, pf_tensors **tensors);
/* Appends a copy, under a name that is not yet in the list. */
PF_API pf_error *pf_tensors_add(pf_tensors *tensors, const char *name, const pf_tensor *tensor);
/* Writes a .npy or .npz file if the name ends so, in either case, and else safetensors; all or
 * nothing. */
PF_API pf_error *pf_tensors_save(const pf_tensors *tensors, const char *path);
PF_API size_t pf_tensors_count(const pf_tensors *tensors);
/* Both give NULL past the end. */
PF_API const char *pf_tensors_name(const pf_tensors *tensors, size_t index);
PF_API const pf_tensor *pf_tensors_at(const pf_tensors *tensors, size_t index);
PF_API void pf_tensors_free(pf_tensors *tensors);

/* Ranks: processes that run one program together, through MPI.
 *
 * With a communicator, pf_compile, pf_run, pf_profile and pf_tensors_save_together are joint calls:
 * every rank makes the same ones in the same order, and each succeeds on all ranks or fails on all.
 * For threads, a communicator and the programs compiled with it count as one handle. */
typedef struct pf_communicator pf_communicator;

/* Every rank calls it. `mpi_comm` points to an MPI_Comm, which is duplicated. NULL stands for
 * MPI_COMM_WORLD, and then MPI is started if need be; in that case it ends with the communicator.
 */
PF_API pf_error *pf_communicator_new(const void *mpi_comm, pf_communicator **communicator);
/* For NULL, 0 and 1. */
PF_API int32_t pf_communicator_rank(const pf_communicator *communicator);
PF_API int32_t pf_communicator_size(const pf_communicator *communicator);
/* For a rank that cannot make its next joint call, such as after a failed pf_bind: takes the place
 * of that call, which fails on the other ranks with this status and reason. */
PF_API void pf_communicator_fail(pf_communicator *communicator, pf_status status,
                                 const char *reason);
/* Once its programs are freed too, all further joint calls of the other ranks fail. */
PF_API void pf_communicator_free(pf_communicator *communicator);

/* Like pf_tensors_save, and no rank's file appears unless all could be written. The communicator
 * may be NULL. */
PF_API pf_error *pf_tensors_save_together(const pf_tensors *tensors, const char *path,
                                          pf_communicator *communicator);

/* Options */

typedef struct pf_device pf_device;

typedef enum pf_message {
    PF_MESSAGE_NOTICE = 0,   /* a choice made for the user, such as a converted input */
    PF_MESSAGE_PROGRESS = 1, /* the stage that is starting; "" when the last one has ended */
    PF_MESSAGE_DUMP = 2,     /* the graph after a pass named in print_after */
    PF_MESSAGE_ROWS = 3      /* the next lines of pf_conform's table, with their line ends */
} pf_message;

typedef enum pf_schedule {
    PF_SCHEDULE_FOR_DEVICE = 0,
    PF_SCHEDULE_CPU = 1,
    PF_SCHEDULE_GPU = 2
} pf_schedule;

/* What computes products of float32 matrices. */
typedef enum pf_matmul {
    PF_MATMUL_GENERATED = 0, /* except where tuning has found the library faster */
    PF_MATMUL_LIBRARY = 1    /* the backend's, which for OpenCL is CLBlast; an error if absent */
} pf_matmul;

/* Wherever options are taken, NULL gives the defaults. Lists of names are separated by commas. */
typedef struct pf_options {
    size_t size;
    /* "opencl:N", "hip:N" or "cpu". By default the best GPU, HIP's first; else the CPU. */
    const char *device;
    pf_schedule schedule;
    /* The graph passes to run in place of the default ones, or "none". Compiling adds those that
     * it cannot do without. */
    const char *passes;
    const char *keep;        /* operators that pf_model_optimize does not decompose */
    const char *print_after; /* passes, or "all" */
    /* Inputs like those to come, so that pf_compile can refuse them before it spends any time. */
    const pf_tensors *inputs;
    /* By default $PORTFIRE_CACHE_DIR, else portfire in the user's cache; "" for no cache. */
    const char *cache_directory;
    /* Called on the thread of the call at work. A program keeps both for its whole life. */
    void (*listen)(void *listener, pf_message kind, const char *text);
    void *listener;
    /* Files of backends to load, beside those in the folders of $PORTFIRE_PLUGIN_PATH. They are
     * code: they must be trusted, and stay loaded. */
    const char *plugins;
    pf_matmul matmul;
    /* How long pf_compile or pf_emit may first search for faster kernels, by running the model on
     * `inputs`. What it finds stays in the cache, and serves later compiles for the same device. */
    double tune_seconds;
    /* The ranks that pf_compile's program runs among. Unless `device` has an index, those on one
     * machine take its devices in turn. */
    pf_communicator *communicator;
    /* The ranks of the archive's groups, such as "tp=0,1;tp=2,3". "0" is by default all ranks. */
    const char *groups;
    /* An open device, in place of `device`. The programs that are compiled with it here hold equal
     * weights once, and can pass device tensors to each other. */
    pf_device *on_device;
    /* Any name. The programs of one device with the same group share the buffers that have the same
     * name and that any of them writes to. By default a program's state is its own. */
    const char *state_group;
} pf_options;

/* Models: graphs and weights, before compiling */

typedef struct pf_model pf_model;

/* Reads what torch.export.save wrote, or a .pfx. If the file is overwritten later, calls that need
 * it fail with PF_BAD_INPUT. A .pfx is code, and must be trusted. It has no nodes, and cannot
 * be optimised, saved, emitted or compared. */
PF_API pf_error *pf_model_load(const char *path, pf_model **model);

/* One file of an archive, such as "models/model.json". */
typedef struct pf_member {
    const char *name;
    const void *data;
    size_t bytes;
} pf_member;

/* Reads an archive that was never zipped. Nothing is copied: the data must stay as it is until the
 * model is freed. */
PF_API pf_error *pf_model_from_members(const pf_member *members, size_t count, pf_model **model);

/* A file may hold several programs. The functions below work on the selected one: at first the only
 * one or the one named "model", and else none. A name is NULL past the end. */
PF_API size_t pf_model_program_count(const pf_model *model);
PF_API const char *pf_model_program_name(const pf_model *model, size_t index);
/* Takes the program as the file has it. A failure leaves the model as it was. */
PF_API pf_error *pf_model_select(pf_model *model, const char *name);

/* The inputs that the model was exported with. Fails if the archive has none. */
PF_API pf_error *pf_model_samples(const pf_model *model, pf_tensors **inputs);
/* Runs graph passes; a failure leaves the model as it was. `statistics` may be NULL. */
PF_API pf_error *pf_model_optimize(pf_model *model, const pf_options *options, char **statistics);
/* Writes an archive that torch.export.load opens, all or nothing. It keeps the other programs. */
PF_API pf_error *pf_model_save(const pf_model *model, const char *path);
PF_API void pf_model_free(pf_model *model);

/* Nodes are counted in order, a subgraph's after the node that calls it. Their names and tags last
 * until pf_model_optimize. A name is unique in its graph; it is NULL past the end. */
PF_API size_t pf_model_node_count(const pf_model *model);
PF_API const char *pf_model_node_name(const pf_model *model, size_t node);

/* In place of a node: the graph as a whole. */
#define PF_GRAPH ((size_t)-1)

/* A tag is PyTorch's meta["custom"] as JSON text, or NULL for none. */
PF_API const char *pf_model_tag(const pf_model *model, size_t node);
PF_API pf_error *pf_model_set_tag(pf_model *model, size_t node, const char *json);

/* Devices, and tensors that stay on them */

/* Opens the device that pf_compile would choose with these options. `model` may be NULL. */
PF_API pf_error *pf_device_open(const pf_model *model, const pf_options *options,
                                pf_device **device);
/* Such as "opencl:0". */
PF_API const char *pf_device_name(const pf_device *device);
/* 1 if its memory is the host's, and else 0. */
PF_API int32_t pf_device_shares_memory(const pf_device *device);
PF_API void pf_device_free(pf_device *device);

/* Row-major. Portfire never changes its contents. */
typedef struct pf_device_tensor pf_device_tensor;

/* Makes a copy. */
PF_API pf_error *pf_device_tensor_new(pf_device *device, const pf_tensor *contents,
                                      pf_device_tensor **tensor);
/* Its dtype and shape. `data` is NULL unless the device shares the host's memory; there, a result
 * has its contents once pf_wait has returned. */
PF_API const pf_tensor *pf_device_tensor_view(const pf_device_tensor *tensor);
/* Waits for the device's work so far, and copies the elements to host memory. */
PF_API pf_error *pf_device_tensor_read(const pf_device_tensor *tensor, void *to);
PF_API void pf_device_tensor_free(pf_device_tensor *tensor);

/* What `managed` points to, as dlpack.h declares it. */
typedef enum pf_dlpack_form {
    PF_DLPACK_VERSIONED = 0, /* a DLManagedTensorVersioned */
    PF_DLPACK_LEGACY = 1     /* a DLManagedTensor */
} pf_dlpack_form;

/* A stream is a hipStream_t or CUstream, where 0 is the default one. This value stands for none. */
#define PF_NO_STREAM ((intptr_t)-1)

/* The device as a DLDevice, and the stream that Portfire works on. The type is 0 if other libraries
 * cannot reach the device's memory. Any of the three pointers may be NULL. */
PF_API void pf_device_dlpack(const pf_device *device, int32_t *type, int32_t *id, intptr_t *stream);
/* Takes `managed` over, also if it fails, and calls its deleter when no work needs it any more. The
 * memory is shared if it is on the device and row-major, and on a GPU also 64-aligned. Other host
 * memory is copied, and other GPU memory refused. Later runs wait for the work so far on `stream`.
 */
PF_API pf_error *pf_dlpack_import(pf_device *device, pf_dlpack_form form, void *managed,
                                  intptr_t stream, pf_device_tensor **tensor);
/* Shares the memory until the deleter of `*managed` is called, which any thread may do. Later work
 * on `stream` waits for the contents. For host memory, this call waits for them instead. */
PF_API pf_error *pf_dlpack_export(const pf_device_tensor *tensor, pf_dlpack_form form,
                                  intptr_t stream, void **managed);

/* Programs: models compiled for one device */

typedef struct pf_program pf_program;

/* Leaves the model as it is. Of a .pfx, loads the target that suits the device best. */
PF_API pf_error *pf_compile(const pf_model *model, const pf_options *options, pf_program **program);
PF_API void pf_program_free(pf_program *program);
/* The program's, and so not to be freed. */
PF_API pf_device *pf_program_device(const pf_program *program);

/* Compiles without running, for the options' device, which here may be a list, and may name targets
 * that are not present, as in "cpu,hip:gfx942". Unless `path` is NULL, writes a .pfx there, all or
 * nothing. Unless `directory` is NULL, writes there one target's source, binary, packed weights and
 * plan.json. The .pfx has all of the model's programs, unless pf_model_select was called. The
 * report lists what each kernel takes of a GPU. */
PF_API pf_error *pf_emit(const pf_model *model, const pf_options *options, const char *path,
                         const char *directory, char **report);

/* Numbers travel as tensors of rank 0, and a string as a uint8 tensor of its bytes. */
typedef enum pf_kind {
    PF_KIND_TENSOR = 0,
    PF_KIND_INT = 1,
    PF_KIND_BOOL = 2,
    PF_KIND_FLOAT = 3,
    PF_KIND_STRING = 4,
    PF_KIND_NONE = 5
} pf_kind;

typedef enum pf_role {
    PF_INPUTS = 0,  /* in the order of the flattened arguments */
    PF_OUTPUTS = 1, /* in the order of the flattened results, named output_0, output_1, ... */
    PF_MUTATED_INPUTS = 2, /* the inputs that the model writes to */
    PF_STATE = 3           /* the buffers that it writes to, which last from run to run */
} pf_role;

typedef struct pf_port {
    const char *name;
    pf_kind kind;
    pf_dtype dtype;
    int32_t rank;
    const int64_t *shape; /* -1 where the size varies */
} pf_port;

PF_API size_t pf_port_count(const pf_program *program, pf_role role);
/* NULL past the end. */
PF_API const pf_port *pf_port_at(const pf_program *program, pf_role role, size_t index);

/* Every later run reads tensor->data afresh and never writes to it, so it must stay valid until
 * the input is bound again or the last run ends. An input that export fixed to one value need not
 * be bound. float64 data for a float32 input, and int32 for int64, is converted with a notice. The
 * name "" stands for the only input that must be bound. */
PF_API pf_error *pf_bind(pf_program *program, const char *name, const pf_tensor *tensor);
/* For a tensor of the program's device, with exactly the input's dtype. The program holds its
 * memory until the input is bound again, so the handle may be freed. */
PF_API pf_error *pf_bind_device(pf_program *program, const char *name,
                                const pf_device_tensor *tensor);
/* Forgets what every input is bound to. A run that has started goes on. */
PF_API void pf_unbind(pf_program *program);

typedef enum pf_results {
    PF_RESULTS_ON_HOST = 0,
    PF_RESULTS_ON_DEVICE = 1 /* for pf_take_result */
} pf_results;

/* Starts a run, after pf_wait for the one before. Bound host memory must stay as it is until
 * pf_wait returns. A device does its programs' runs in order. Where the data decides a size, this
 * waits for that size; with a communicator, for the whole run. */
PF_API pf_error *pf_submit(pf_program *program, pf_results results);
/* Waits for the run that was started, if any, and gives its error. */
PF_API pf_error *pf_wait(pf_program *program);
/* pf_submit with PF_RESULTS_ON_HOST, then pf_wait. */
PF_API pf_error *pf_run(pf_program *program);

/* Hands over a tensor among the outputs or mutated inputs of a run with PF_RESULTS_ON_DEVICE, once.
 * It can be bound and exported before pf_wait, but has no meaning if that then fails. */
PF_API pf_error *pf_take_result(pf_program *program, pf_role role, size_t index,
                                pf_device_tensor **tensor);

/* Results last until the next run starts, and may be bound as inputs of that run. They are NULL
 * unless the last run has succeeded, and for an output that is None, taken or past the end. With
 * PF_RESULTS_ON_DEVICE, a tensor's `data` is as for pf_device_tensor_view. */
PF_API const pf_tensor *pf_output(const pf_program *program, size_t index);
PF_API const pf_tensor *pf_mutated_input(const pf_program *program, size_t index);

/* A copy of the state as it is now. */
PF_API pf_error *pf_state_read(pf_program *program, pf_tensors **state);
/* Restores what pf_state_read gave. It must have every buffer of the state, and nothing else; if
 * anything does not fit, nothing changes. */
PF_API pf_error *pf_state_write(pf_program *program, const pf_tensors *state);
/* Gives the state the contents that it has in the archive. */
PF_API pf_error *pf_state_reset(pf_program *program);
/* Each run draws new random numbers, from a sequence that depends only on the seed, at first 0.
 * This starts that sequence anew, and so does pf_state_reset. */
PF_API pf_error *pf_seed(pf_program *program, uint64_t seed);

/* Looking inside */

typedef struct pf_statistics {
    size_t size;
    const char *device;        /* such as "opencl:0"; these two strings are the program's */
    const char *device_name;   /* as its driver calls it */
    int64_t kernels;           /* that differ */
    int64_t launches;          /* in the last run */
    int64_t weight_bytes;      /* on the device, state and what it shares included */
    int64_t peak_device_bytes; /* the most that was allocated at once so far, weights included */
    double compile_seconds;
    int32_t from_cache; /* 1 if the kernels' binary was in the cache or the .pfx */
    int32_t ranks; /* that it was exported for: 1 without collectives, 0 if these do not tell */
    int64_t collectives;       /* in the last run, as are the next two */
    int64_t sent_bytes;        /* the least that it must send through the host */
    double collective_seconds; /* the time spent waiting for other ranks included */
    int64_t device_bytes;      /* allocated now; like the peak, by all the device's handles */
} pf_statistics;

PF_API void pf_program_statistics(const pf_program *program, pf_statistics *statistics);

/* Runs the program `runs` times, timing each launch, for the views of a profile. */
PF_API pf_error *pf_profile(pf_program *program, int32_t runs);

/* Views in JSON only ever gain keys. The others are for people, and their layout may change. */
typedef enum pf_view {
    PF_VIEW_SUMMARY = 0,  /* model: signature, sizes and operators */
    PF_VIEW_JSON = 1,     /* model: the same as JSON, and every node with its tag */
    PF_VIEW_GRAPH = 2,    /* model: the nodes */
    PF_VIEW_DOT = 3,      /* model: a Graphviz drawing with kernels as clusters */
    PF_VIEW_KERNELS = 4,  /* model or program: each launch's tile, work and nodes */
    PF_VIEW_SOURCE = 5,   /* model or program: the generated source */
    PF_VIEW_PROFILE = 6,  /* profiled program: time, GFLOP/s and GB/s per kernel and per module */
    PF_VIEW_TRACE = 7,    /* profiled program: JSON in Chrome's trace event format */
    PF_VIEW_STAGES = 8,   /* model: the loop nests that kernels are made from */
    PF_VIEW_KERNEL_IR = 9 /* model or program: the kernels as the instructions of kernel.h */
} pf_view;

/* The views with kernels generate them for the options' device. Only PF_VIEW_KERNELS compiles them,
 * and only for a GPU whose compiler reports their registers. */
PF_API pf_error *pf_model_describe(const pf_model *model, pf_view view, const pf_options *options,
                                   char **text);
PF_API pf_error *pf_program_describe(const pf_program *program, pf_view view, char **text);

typedef enum pf_listing {
    PF_LIST_DEVICES = 0,
    PF_LIST_OPERATORS = 1,
    PF_LIST_PASSES = 2,
    PF_LIST_TARGETS = 3 /* what the installed compilers can build for, with no GPU present */
} pf_listing;

/* What this library offers on this machine, one item a line. */
PF_API pf_error *pf_list(pf_listing listing, const pf_options *options, char **text);

typedef struct pf_comparison {
    size_t size;
    const pf_options *subject;   /* the execution under test */
    const pf_options *reference; /* the one to trust, unless `recorded` is given */
    const pf_tensors *recorded;  /* values that tools/record_values.py took from PyTorch */
    /* The error allowed, as a share of an element plus its tensor's root mean square. By default
     * it follows the dtype. */
    double tolerance;
} pf_comparison;

/* Compares two executions node by node. Fails with PF_MISMATCH, describing the first node that
 * diverges; otherwise the report says what was compared. */
PF_API pf_error *pf_diff(const pf_model *model, const pf_tensors *inputs,
                         const pf_comparison *comparison, char **report);

/* Tests the options' device and its backend against references on the host. The report is a table
 * of checks. If one fails, so does this, with PF_MISMATCH and the table as its message. */
PF_API pf_error *pf_conform(const pf_options *options, char **report);

#ifdef __cplusplus
}
#endif

#endif
