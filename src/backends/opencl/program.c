/* Source to binary, and binary to module. */
#include "backends/opencl/opencl.h"
#include "base/text.h"

typedef struct Build {
    const OpenCLDevice *device;
    const pf_module_source *source;
    const void *binary;
    size_t bytes;
    void *made;
    cl_program program;
    Arena *module_arena;
    bool beside_another;
} Build;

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

void opencl_build_program(Arena *arena, const OpenCLDevice *device, cl_program program) {
    const cl_int code =
        device->cl.BuildProgram(program, 1, &device->id, device->build_options, NULL, NULL);
    if (code == CL_BUILD_PROGRAM_FAILURE) {
        fail(PF_SYSTEM, "the OpenCL compiler rejected Portfire's kernels; please report this:\n%s",
             build_log(arena, device, program));
    }
    opencl_check(code, "clBuildProgram");
}

static Bytes compile_here(Arena *scratch, Build *build) {
    const OpenCL *cl = &build->device->cl;
    const char *text = build->source->text;
    cl_int code = CL_SUCCESS;
    build->program = cl->CreateProgramWithSource(build->device->context, 1, &text, NULL, &code);
    opencl_check(code, "clCreateProgramWithSource");
    opencl_build_program(scratch, build->device, build->program);
    size_t bytes = 0;
    opencl_check(
        cl->GetProgramInfo(build->program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL),
        "clGetProgramInfo");
    uint8_t *binary = NEW_ARRAY(scratch, uint8_t, bytes);
    opencl_check(cl->GetProgramInfo(build->program, CL_PROGRAM_BINARIES, sizeof binary,
                                    (void *)&binary, NULL),
                 "clGetProgramInfo");
    return (Bytes){binary, bytes};
}

static void compile(Arena *scratch, void *data) {
    Build *build = data;
    if (build->device->is_pocl) {
        pocl_take_turn(scratch, build->source->text);
    }
    Bytes binary = {0};
    if (build->beside_another) {
        binary = opencl_compile_elsewhere(scratch, build->device, build->source->text);
    }
    if (!binary.size) {
        binary = compile_here(scratch, build);
    }
    build->made = binary_copy(binary.data, binary.size);
    build->bytes = binary.size;
    if (build->device->is_known_pocl) {
        build->bytes = pocl_seal_binary(build->made, build->bytes);
    }
}

pf_status opencl_compile(pf_backend_device *device, const pf_module_source *source, void **binary,
                         size_t *bytes, pf_report *report) {
    OpenCLDevice *own = (OpenCLDevice *)device;
    Build build = {own, source, .beside_another = atomic_fetch_add(&own->compiling, 1) > 0};
    const pf_status status = report_guarded(report, compile, &build);
    atomic_fetch_sub(&own->compiling, 1);
    if (build.program) {
        (void)build.device->cl.ReleaseProgram(build.program);
    }
    *binary = build.made;
    *bytes = build.bytes;
    return status;
}

static void load(Arena *scratch, void *data) {
    Build *build = data;
    const OpenCLDevice *device = build->device;
    const unsigned char *binary = build->binary;
    cl_int code = CL_SUCCESS;
    build->program = device->cl.CreateProgramWithBinary(device->context, 1, &device->id,
                                                        &build->bytes, &binary, NULL, &code);
    opencl_check(code, "clCreateProgramWithBinary");
    opencl_build_program(scratch, device, build->program);
    subgroups_check(device, build->program, build->source);

    Arena *arena = build->module_arena = arena_new(NULL);
    const char **names = NEW_ARRAY(arena, const char *, build->source->kernel_count);
    for (int i = 0; i < build->source->kernel_count; i++) {
        names[i] = string_copy(arena, build->source->kernels[i]->name);
    }
    const OpenCLModule module = {build->program, arena, names};
    build->made = arena_copy(arena, &module, 1, sizeof module);
}

pf_status opencl_load(pf_backend_device *device, const pf_module_source *source, const void *binary,
                      size_t bytes, pf_backend_module **module, pf_report *report) {
    Build build = {(OpenCLDevice *)device, source, binary, bytes};
    const pf_status status = report_guarded(report, load, &build);
    if (status != PF_OK) {
        if (build.program) {
            (void)build.device->cl.ReleaseProgram(build.program);
        }
        arena_free(build.module_arena);
    }
    *module = build.made;
    return status;
}

void opencl_unload(pf_backend_device *device, pf_backend_module *module) {
    const OpenCLModule *own = (OpenCLModule *)module;
    (void)((OpenCLDevice *)device)->cl.ReleaseProgram(own->program);
    arena_free(own->arena);
}
