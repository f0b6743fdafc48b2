/* Source to binary, and binary to module. */
#include "backends/opencl/chain.h"
#include "base/text.h"

#include <string.h>
#include <unistd.h>

typedef struct Build {
    OpenCLDevice *device;
    const pf_module_source *source;
    const void *binary;
    size_t bytes;
    void *made;
    Arena *module_arena;
    bool beside_another;
} Build;

/* Objects of the driver that are released with an arena. */
typedef struct HeldProgram {
    const OpenCL *cl;
    cl_program program;
    cl_kernel entry;
} HeldProgram;

static void release_program(void *resource) {
    const HeldProgram *held = resource;
    if (held->entry) {
        (void)held->cl->ReleaseKernel(held->entry);
    }
    if (held->program) {
        (void)held->cl->ReleaseProgram(held->program);
    }
}

static HeldProgram *hold_program(Arena *arena, const OpenCLDevice *device) {
    HeldProgram *held = arena_copy(arena, &(HeldProgram){&device->cl}, 1, sizeof *held);
    arena_defer(arena, release_program, held);
    return held;
}

static const char *build_log(Arena *arena, const OpenCLDevice *device, cl_program program) {
    size_t bytes = 0;
    opencl_check(
        device->cl.GetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes),
        "clGetProgramBuildInfo");
    char *log = NEW_ARRAY(arena, char, bytes + 1);
    opencl_check(
        device->cl.GetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, bytes, log, NULL),
        "clGetProgramBuildInfo");
    return log;
}

static void check_build(Arena *arena, const OpenCLDevice *device, cl_program program, cl_int code,
                        const char *call) {
    if (code == CL_BUILD_PROGRAM_FAILURE || code == CL_COMPILE_PROGRAM_FAILURE) {
        fail(PF_SYSTEM, "the OpenCL compiler rejected Portfire's kernels; please report this:\n%s",
             build_log(arena, device, program));
    }
    opencl_check(code, call);
}

void opencl_build_program(Arena *arena, const OpenCLDevice *device, cl_program program) {
    check_build(arena, device, program,
                device->cl.BuildProgram(program, 1, &device->id, device->build_options, NULL, NULL),
                "clBuildProgram");
}

static HeldProgram *program_of_source(Arena *arena, const OpenCLDevice *device, const char *text) {
    HeldProgram *held = hold_program(arena, device);
    cl_int code = CL_SUCCESS;
    held->program = device->cl.CreateProgramWithSource(device->context, 1, &text, NULL, &code);
    opencl_check(code, "clCreateProgramWithSource");
    return held;
}

static HeldProgram *build_from_binary(Arena *arena, const OpenCLDevice *device, Bytes binary) {
    HeldProgram *held = hold_program(arena, device);
    cl_int code = CL_SUCCESS;
    held->program = device->cl.CreateProgramWithBinary(device->context, 1, &device->id,
                                                       &binary.size, &binary.data, NULL, &code);
    opencl_check(code, "clCreateProgramWithBinary");
    opencl_build_program(arena, device, held->program);
    return held;
}

/* This is when PoCL makes machine code. */
static Bytes binary_of(Arena *arena, const OpenCL *cl, cl_program program) {
    size_t bytes = 0;
    opencl_check(cl->GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL),
                 "clGetProgramInfo");
    uint8_t *binary = NEW_ARRAY(arena, uint8_t, bytes);
    opencl_check(
        cl->GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, (void *)&binary, NULL),
        "clGetProgramInfo");
    return (Bytes){binary, bytes};
}

typedef struct BinaryLoad {
    Arena *arena;
    const OpenCLDevice *device;
    Bytes binary;
    HeldProgram *held;
} BinaryLoad;

static void try_binary(void *data) {
    BinaryLoad *loading = data;
    loading->held = build_from_binary(loading->arena, loading->device, loading->binary);
}

static bool makes_entry_code(Arena *arena, const OpenCLDevice *device, Bytes object) {
    BinaryLoad loading = {arena, device, pocl_add_entry(arena, object, (Bytes){0})};
    pf_error_free(guard(try_binary, &loading));
    return loading.held && binary_of(arena, &device->cl, loading.held->program).size;
}

/* To link, PoCL reads its whole library of functions, which takes longer than compiling a small
 * program. An object that calls none needs only a description of its kernel to be a program. */
static Bytes compile_entry_alone(Arena *arena, const OpenCLDevice *device, const char *text) {
    const OpenCL *cl = &device->cl;
    cl_program compiled = program_of_source(arena, device, text)->program;
    check_build(arena, device, compiled,
                cl->CompileProgram(compiled, 1, &device->id, device->build_options, 0, NULL, NULL,
                                   NULL, NULL),
                "clCompileProgram");
    const Bytes object = binary_of(arena, cl, compiled);
    if (!pocl_calls_library(object) && makes_entry_code(arena, device, object)) {
        const char *path = pocl_entry_code_path(arena, object);
        if (access(path, R_OK) == 0) { /* not so if PoCL is told to keep no cache */
            return pocl_add_entry(arena, object, file_read(arena, path));
        }
    }
    HeldProgram *linked = hold_program(arena, device);
    cl_int code = CL_SUCCESS;
    linked->program =
        cl->LinkProgram(device->context, 1, &device->id, "", 1, &compiled, NULL, NULL, &code);
    opencl_check(code, "clLinkProgram");
    return binary_of(arena, cl, linked->program);
}

Bytes opencl_compile_here(Arena *arena, const OpenCLDevice *device, const char *text) {
    const char *first_kernel = strstr(text, "\n__kernel ");
    if (device->chain && first_kernel &&
        string_starts_with(first_kernel, "\n__kernel void " ENTRY_KERNEL)) {
        return compile_entry_alone(arena, device, text);
    }
    cl_program program = program_of_source(arena, device, text)->program;
    opencl_build_program(arena, device, program);
    return binary_of(arena, &device->cl, program);
}

static const char *text_to_compile(Arena *arena, const Build *build) {
    return build->device->chain ? source_with_entry(arena, build->source) : build->source->text;
}

static void compile(Arena *scratch, void *data) {
    Build *build = data;
    const OpenCLDevice *device = build->device;
    if (!device->context) {
        return;
    }
    const char *text = text_to_compile(scratch, build);
    if (device->is_pocl) {
        pocl_take_turn(scratch, text);
    }
    Bytes binary = {0};
    if (build->beside_another) {
        binary = opencl_compile_elsewhere(scratch, device, text);
    }
    if (!binary.size) {
        binary = opencl_compile_here(scratch, device, text);
    }
    build->made = binary_copy(binary.data, binary.size);
    build->bytes = binary.size;
    if (device->is_known_pocl) {
        build->bytes = pocl_seal_binary(build->made, build->bytes);
    }
}

pf_status opencl_compile(pf_backend_device *device, const pf_module_source *source, void **binary,
                         size_t *bytes, pf_report *report) {
    OpenCLDevice *own = (OpenCLDevice *)device;
    Build build = {own, source, .beside_another = atomic_fetch_add(&own->compiling, 1) > 0};
    const pf_status status = report_guarded(report, compile, &build);
    atomic_fetch_sub(&own->compiling, 1);
    *binary = build.made;
    *bytes = build.bytes;
    return status;
}

/* With a semicolon before and after each. */
static const char *kernels_of(Arena *arena, const OpenCL *cl, cl_program program) {
    size_t bytes = 0;
    opencl_check(cl->GetProgramInfo(program, CL_PROGRAM_KERNEL_NAMES, 0, NULL, &bytes),
                 "clGetProgramInfo");
    char *names = NEW_ARRAY(arena, char, bytes + 1);
    opencl_check(cl->GetProgramInfo(program, CL_PROGRAM_KERNEL_NAMES, bytes, names, NULL),
                 "clGetProgramInfo");
    return string_printf(arena, ";%s;", names);
}

/* The edits to PoCL's binaries only save time. If the driver rejects them, it gets the source. */
static HeldProgram *program_to_load(Arena *arena, Arena *scratch, const Build *build) {
    const OpenCLDevice *device = build->device;
    BinaryLoad loading = {arena, device, {build->binary, build->bytes}};
    pf_error *error = guard(try_binary, &loading);
    if (!error) {
        return loading.held;
    }
    if (!pocl_is_sealed(loading.binary)) {
        fail_with(error);
    }
    pf_error_free(error);
    /* For the very same source, PoCL's cache would give the object that was never linked. */
    const char *text =
        string_printf(scratch, "%s\ntypedef int linked;\n", text_to_compile(scratch, build));
    pocl_take_turn(scratch, text);
    HeldProgram *held = program_of_source(arena, device, text);
    opencl_build_program(scratch, device, held->program);
    return held;
}

static void load(Arena *scratch, void *data) {
    Build *build = data;
    OpenCLDevice *device = build->device;
    Arena *arena = build->module_arena = arena_new(NULL);
    HeldProgram *held = program_to_load(arena, scratch, build);
    subgroups_check(device, held->program, build->source);

    OpenCLModule *module = NEW(arena, OpenCLModule);
    *module = (OpenCLModule){held->program, arena,
                             NEW_ARRAY(arena, const char *, build->source->kernel_count)};
    const char *present = device->chain ? kernels_of(scratch, &device->cl, held->program) : "";
    if (strstr(present, ";" ENTRY_KERNEL ";")) {
        cl_int code = CL_SUCCESS;
        module->entry = held->entry = device->cl.CreateKernel(held->program, ENTRY_KERNEL, &code);
        opencl_check(code, "clCreateKernel");
        module->run_groups = entry_function(arena, device, module->entry);
    }
    for (int i = 0; i < build->source->kernel_count; i++) {
        const char *name = build->source->kernels[i]->name;
        if (!module->entry || strstr(present, string_printf(scratch, ";%s;", name))) {
            module->kernel_names[i] = string_copy(arena, name);
        }
    }
    build->made = module;
}

pf_status opencl_load(pf_backend_device *device, const pf_module_source *source, const void *binary,
                      size_t bytes, pf_backend_module **module, pf_report *report) {
    Build build = {(OpenCLDevice *)device, source, binary, bytes};
    const pf_status status = report_guarded(report, load, &build);
    if (status != PF_OK) {
        arena_free(build.module_arena);
    }
    *module = build.made;
    return status;
}

void opencl_unload(pf_backend_device *device, pf_backend_module *module) {
    (void)chain_end((OpenCLDevice *)device);
    arena_free(((OpenCLModule *)module)->arena);
}
