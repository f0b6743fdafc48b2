#include "api/measure.h"

#include "api/call.h"
#include "api/pipeline.h"
#include "api/tensors.h"

#include <math.h>

enum { MOST_RUNS = 20, LEAST_RUNS = 2 };

static const double enough_seconds = 0.5;

static bool uses_library(const Plan *plan) {
    EACH(step, plan->steps) {
        if (step->kind == STEP_MATMUL) {
            return true;
        }
    }
    return false;
}

/* The first run does not count, since a library compiles during it. */
static double least_seconds(Executable *executable, const pf_tensors *inputs) {
    EACH(input, inputs->list) {
        executable_bind(executable, (*input)->name, &(*input)->tensor);
    }
    executable_run(executable, NULL);
    double least = INFINITY;
    double total = 0;
    for (int run = 0; run < MOST_RUNS && (run < LEAST_RUNS || total < enough_seconds); run++) {
        state_reset(executable->scratch, executable->weights);
        const double start = seconds_now();
        executable_run(executable, NULL);
        const double seconds = seconds_now() - start;
        least = fmin(least, seconds);
        total += seconds;
    }
    return least;
}

/* NaN if the library was asked for and has nothing to do. */
static double time_with(const Program *program, Device *device, pf_options options,
                        pf_matmul matmul) {
    options.matmul = matmul;
    options.listen = NULL;
    Arena *scratch = arena_new(program->arena);
    Executable *executable = pipeline_compile(program_copy(scratch, program), device, &options);
    arena_free(scratch);
    const bool idle = matmul == PF_MATMUL_LIBRARY && !uses_library(executable->plan);
    const double seconds = idle ? NAN : least_seconds(executable, options.inputs);
    arena_free(executable->arena);
    return seconds;
}

pf_matmul faster_matmul(const Program *program, Device *device, const pf_options *options) {
    if (!options->inputs) {
        fail(PF_USAGE, "PF_MATMUL_MEASURE needs pf_options.inputs to time the program on");
    }
    const Listener listener = listener_of(options);
    tell(&listener, program->arena, PF_MESSAGE_PROGRESS, "timing both kinds of matmul");
    const double library = time_with(program, device, *options, PF_MATMUL_LIBRARY);
    if (isnan(library)) {
        return PF_MATMUL_GENERATED;
    }
    const double generated = time_with(program, device, *options, PF_MATMUL_GENERATED);
    tell(&listener, program->arena, PF_MESSAGE_NOTICE,
         "a run takes %.3f ms with generated matmuls and %.3f ms with the library's, so using "
         "--matmul %s",
         1e3 * generated, 1e3 * library, library < generated ? "library" : "generated");
    return library < generated ? PF_MATMUL_LIBRARY : PF_MATMUL_GENERATED;
}
