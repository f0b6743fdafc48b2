/* Finds the compilers of HIP source, and runs them. */
#include "backends/common/process.h"
#include "backends/hip/hip.h"
#include "backends/hip/libraries.h"
#include "base/setting.h"
#include "base/text.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NEWEST_CLANG = 30, OLDEST_CLANG = 17 };

/* A Clang, or else hiprtc or NVRTC in portfire-rtc. */
typedef struct Compiler {
    const char *name;
    const char *library; /* NULL for Clang, whose name is its path */
} Compiler;

typedef VEC(Compiler) Compilers;

typedef struct CompileJob {
    Arena *arena;
    const HipDevice *device;
    const char *folder, *source_path, *output_path;
    Strings words;
} CompileJob;

static void add_clang(Arena *arena, Compilers *compilers, const char *path) {
    if (path && access(path, X_OK) == 0) {
        PUSH(arena, *compilers, (Compiler){path});
    }
}

static void add_clangs(Arena *arena, Compilers *compilers) {
    const Strings roots = vendor_roots(arena, VENDOR_AMD);
    EACH(root, roots) {
        const char *usual = string_printf(arena, "%s/llvm/bin/clang", *root);
        add_clang(arena, compilers,
                  access(usual, X_OK) == 0 ? usual
                                           : string_printf(arena, "%s/lib/llvm/bin/clang", *root));
    }
    for (int version = NEWEST_CLANG; version >= OLDEST_CLANG; version--) {
        add_clang(arena, compilers,
                  program_on_path(arena, string_printf(arena, "clang-%d", version)));
    }
    add_clang(arena, compilers, program_on_path(arena, "clang"));
}

static bool is_of_rocm_5(const char *library) {
    return library_has_version(library, 5);
}

/* The runtime's own compiler comes first, since it is sure to know the runtime's GPUs. ROCm 5's
 * comes last, since it needs a slow square root to be exact. */
static Compilers find_compilers(Arena *arena, const Platform *platform) {
    Compilers compilers = {0};
    const bool amd = platform->vendor == VENDOR_AMD;
    const char *chosen = setting("PORTFIRE_HIP_COMPILER");
    if (amd && chosen) {
        const char *path = strchr(chosen, '/') ? NULL : program_on_path(arena, chosen);
        PUSH(arena, compilers,
             (Compiler){path ? path : chosen, strstr(chosen, ".so") ? chosen : NULL});
        return compilers;
    }
    Strings last = {0};
    for (LibraryKind kind = LIBRARY_COMPILER; kind <= LIBRARY_OLD_COMPILER; kind++) {
        const Strings paths = vendor_libraries(arena, platform, kind);
        EACH(path, paths) {
            if (is_of_rocm_5(*path)) {
                PUSH(arena, last, *path);
            } else {
                PUSH(arena, compilers, (Compiler){amd ? "hiprtc" : "NVRTC", *path});
            }
        }
    }
    if (amd) {
        add_clangs(arena, &compilers);
    }
    EACH(path, last)
        PUSH(arena, compilers, (Compiler){"hiprtc 5", *path});
    return compilers;
}

const char *toolchain_identity(Arena *arena, const HipDevice *device) {
    const Compilers compilers = find_compilers(arena, &device->platform);
    Text identity = {.arena = arena};
    EACH(compiler, compilers) {
        if (compiler == compilers.items || !string_equal(compiler->name, compiler[-1].name)) {
            text_printf(&identity, ", %s", basename(compiler->name));
        }
    }
    return text_string(&identity);
}

static void release_glob(void *found) {
    globfree(found);
}

/* The folder of ROCm's device libraries, which have the maths functions; or NULL. */
static const char *find_bitcode(Arena *arena) {
    static const char *const packaged[] = {
        "/usr/lib/*/amdgcn/bitcode", "/usr/lib/llvm-*/lib/clang/*/amdgcn/bitcode",
        "/usr/lib64/rocm/llvm/lib/clang/*/amdgcn/bitcode", "/usr/lib*/amdgcn/bitcode"};
    Strings patterns = {0};
    const Strings roots = vendor_roots(arena, VENDOR_AMD);
    EACH(root, roots) {
        PUSH(arena, patterns, string_printf(arena, "%s/amdgcn/bitcode", *root));
        PUSH(arena, patterns, string_printf(arena, "%s/lib/amdgcn/bitcode", *root));
        PUSH(arena, patterns, string_printf(arena, "%s/lib/llvm/amdgcn/bitcode", *root));
    }
    for (int i = 0; i < COUNT_OF(packaged); i++) {
        PUSH(arena, patterns, packaged[i]);
    }
    EACH(pattern, patterns) {
        glob_t *found = NEW(arena, glob_t);
        if (glob(string_printf(arena, "%s/ocml.bc", *pattern), 0, NULL, found) != 0) {
            continue;
        }
        arena_defer(arena, release_glob, found);
        const char *path = found->gl_pathv[0];
        return string_printf(arena, "%.*s", (int)(strrchr(path, '/') - path), path);
    }
    return NULL;
}

static void add_word(CompileJob *job, const char *word) {
    PUSH(job->arena, job->words, word);
}

#define ADD_WORDS(job, ...)                                                                        \
    do {                                                                                           \
        const char *const words_[] = {__VA_ARGS__};                                                \
        for (int i_ = 0; i_ < COUNT_OF(words_); i_++)                                              \
            add_word(job, words_[i_]);                                                             \
    } while (0)

static bool link_bitcode(CompileJob *job, const char *folder, const char *name) {
    const char *path = string_printf(job->arena, "%s/%s.bc", folder, name);
    if (access(path, R_OK) != 0) {
        return false;
    }
    ADD_WORDS(job, "-Xclang", "-mlink-builtin-bitcode", "-Xclang", path);
    return true;
}

/* Clang's own search refuses libraries that are older than the target. Yet all that the maths
 * library asks of a target is whether it has what gfx9 and later have, such as a fast FMA. */
static void link_maths(CompileJob *job, const char *folder) {
    static const char *const names[] = {"ocml", "oclc_daz_opt_off", "oclc_unsafe_math_off",
                                        "oclc_finite_only_off", "oclc_correctly_rounded_sqrt_on"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        link_bitcode(job, folder, names[i]);
    }
    const char *number = job->device->target.name + strlen("gfx");
    if (!link_bitcode(job, folder, string_printf(job->arena, "oclc_isa_version_%s", number))) {
        link_bitcode(job, folder,
                     job->device->target.wave_size == 64 ? "oclc_isa_version_90a"
                                                         : "oclc_isa_version_1030");
    }
}

static void add_amd_options(CompileJob *job) {
    const Target *target = &job->device->target;
    /* Code for a GPU that is present names no features, so that it runs with any setting of them.
     */
    const char *features = job->device->platform.major ? "" : target->features;
    ADD_WORDS(job, string_printf(job->arena, "--offload-arch=%s%s", target->name, features), "-O3",
              "-std=c++17", "-ffp-contract=off", "-w");
    if (target_is_generic(target->name)) {
        ADD_WORDS(job, "-mcode-object-version=6");
    }
}

static Outcome run_clang(CompileJob *job, const Compiler *compiler) {
    const char *bitcode = find_bitcode(job->arena);
    if (!bitcode) {
        return (Outcome){-1, "needs ROCm's device libraries, and ocml.bc was not found"};
    }
    const bool old_runtime = job->device->platform.major == 5;
    ADD_WORDS(job, compiler->name, "-x", "hip", "-nogpuinc", "-nogpulib", "--cuda-device-only",
              "--no-gpu-bundle-output", "-fno-crash-diagnostics", "-fno-caret-diagnostics",
              old_runtime ? "-mcode-object-version=4" : "-mcode-object-version=5", job->source_path,
              "-o", job->output_path);
    add_amd_options(job);
    link_maths(job, bitcode);
    return process_run(job->arena, job->words, job->folder);
}

static Outcome run_library(CompileJob *job, const Compiler *compiler) {
    const char *helper = program_of_ours(job->arena, "portfire-rtc");
    if (!helper) {
        return (Outcome){-1,
                         "needs the program portfire-rtc, which is not installed with Portfire"};
    }
    const Target *target = &job->device->target;
    const bool amd = target->vendor == VENDOR_AMD;
    ADD_WORDS(job, helper, amd ? "hiprtc" : "nvrtc", compiler->library, job->source_path,
              job->output_path);
    if (amd) {
        add_amd_options(job);
    } else {
        ADD_WORDS(job, string_printf(job->arena, "--gpu-architecture=%s", target->name),
                  "--std=c++17", "--fmad=false", "-w");
    }
    return process_run(job->arena, job->words, job->folder);
}

/* ROCm 5's hiprtc links the approximate square root, whatever its options say. The root of a
 * double, rounded to a float, is exact. */
static const char exact_square_root[] =
    "extern \"C\" __device__ double __ocml_sqrt_f64(double);\n"
    "extern \"C\" __device__ inline float exact_sqrt(float x) { return __ocml_sqrt_f64(x); }\n"
    "#define __ocml_sqrt_f32 exact_sqrt\n";

static void write_source(const CompileJob *job, const char *preface, const char *source) {
    NewFile *file = file_create(job->arena, job->source_path);
    file_write(file, preface, strlen(preface));
    file_write(file, source, strlen(source));
    file_commit(file);
}

Compiled toolchain_compile(Arena *arena, const HipDevice *device, const char *source) {
    const Target *target = &device->target;
    const char *folder = temporary_directory(arena), *written = NULL;
    CompileJob job = {arena, device, folder, string_printf(arena, "%s/kernels.hip", folder),
                      string_printf(arena, "%s/kernels.co", folder)};
    Text failures = {.arena = arena};
    const Compilers compilers = find_compilers(arena, &device->platform);
    EACH(compiler, compilers) {
        const char *library = compiler->library;
        const char *preface = library && is_of_rocm_5(library) ? exact_square_root : "";
        if (!string_equal(written, preface)) {
            write_source(&job, written = preface, source);
        }
        job.words = (Strings){0};
        const Outcome outcome = (library ? run_library : run_clang)(&job, compiler);
        if (outcome.status == 0 && access(job.output_path, R_OK) == 0) {
            return (Compiled){file_read(arena, job.output_path), compiler->name};
        }
        (void)unlink(job.output_path);
        /* Most of the names for the dynamic linker stand for nothing on any one machine. */
        if (!library || strchr(library, '/') || !string_equal(outcome.log, "not installed")) {
            text_printf(&failures, "\n  %s: %s", library ? library : compiler->name,
                        *outcome.log ? outcome.log : "gave no output");
        }
    }
    fail(PF_SYSTEM, "no compiler could build for %s. Install %s.%s", target->name,
         target->vendor == VENDOR_AMD
             ? "a ROCm that knows it; or on Debian or Ubuntu a Clang that does, with its LLD and "
               "rocm-device-libs (`make amd` installs Clang 19; gfx950 needs a later one)"
             : "NVRTC, or set CUDA_PATH",
         text_string(&failures));
}
