/* A rough model of a compute unit, from the vendors' published rates. It only has to rank tiles. */
#include "codegen/gpu/tiling.h"

#include <math.h>

enum {
    SIMD_UNITS = 4,
    LEAST_WAVE = 32,
    MOST_REGISTERS = 256, /* of a thread */
    USUAL_REGISTER_BYTES = 256 << 10,
    LOCAL_BYTES_A_CYCLE = 128,
    CACHE_BYTES_A_CYCLE = 32,
    LATENCY = 700, /* of global memory */
    CYCLES_A_READ = 2
};

static int waves_of(const Codegen *g, int threads) {
    return (int)ceil_div(threads,
                         g->device->wave_size > LEAST_WAVE ? g->device->wave_size : LEAST_WAVE);
}

static int64_t resident_groups(const Codegen *g, const StepCost *step) {
    const pf_device_info *device = g->device;
    const int64_t bytes = device->register_bytes ? device->register_bytes : USUAL_REGISTER_BYTES;
    const int64_t by_registers = bytes / 4 / step->threads / step->registers;
    const int64_t by_memory = device->local_memory_bytes / step->local_capacity;
    return by_registers < by_memory ? by_registers : by_memory;
}

bool step_fits(const Codegen *g, const StepCost *step) {
    return step->threads <= g->device->max_group_size && step->registers <= MOST_REGISTERS &&
           resident_groups(g, step) >= 1;
}

double step_cycles(const Codegen *g, const StepCost *step, int64_t groups) {
    const double imperfect_overlap = 0.25;
    const int waves = waves_of(g, step->threads);
    const double turns = (double)ceil_div(groups > 0 ? groups : 1, g->device->compute_units);
    const double resident = fmax(1, fmin(turns, (double)resident_groups(g, step)));
    const double busy_units = fmin(SIMD_UNITS, resident * waves);
    const double computing = step->wave_cycles * fmax(1, turns * waves / busy_units);
    const double moving = turns * fmax(step->local_bytes / LOCAL_BYTES_A_CYCLE,
                                       step->global_bytes / CACHE_BYTES_A_CYCLE);
    /* A SIMD unit hides a wait only if it has another wave to run; at a barrier, one of another
     * group. */
    const double waves_a_unit = fmax(1, resident * waves / SIMD_UNITS);
    const double exposed = fmax(imperfect_overlap, 0.5 / waves_a_unit);
    const double working = fmax(computing, moving) + exposed * fmin(computing, moving) +
                           turns / resident * step->stall_cycles / fmin(resident, waves_a_unit);
    const double waiting = LATENCY * ceil(turns / resident) / step->in_flight;
    return fmax(working, waiting) + imperfect_overlap * fmin(working, waiting);
}

StepCost product_cost(const Codegen *g, const Tiling *tiling, int depth, bool reads_rows) {
    const ProductForm *form = &tiling->form;
    const int threads = tiling_threads(tiling);
    int words = 0; /* that a thread reads */
    for (int side = reads_rows ? ROWS : COLUMNS; side <= COLUMNS; side++) {
        words += tiling_fragments(tiling, side) * slice_registers(form, side) * depth / form->slice;
    }
    const double products = (double)tiling->sides[ROWS] * tiling->sides[COLUMNS] * depth;
    return (StepCost){.threads = threads,
                      .registers = tiling_registers(tiling),
                      .wave_cycles = products * SIMD_UNITS / form->rate / waves_of(g, threads) +
                                     CYCLES_A_READ * words / 4.0,
                      .local_bytes = 4.0 * words * threads,
                      .in_flight = 1};
}

/* LLVM copes with narrow fragments by itself, but spills when they are 8 registers wide. */
void fence_if_tight(Tiling *tiling, const StepCost *step) {
    enum { WIDE = 8, FRAGMENTS_AT_ONCE = 4, TIGHT = MOST_REGISTERS - 2 * FRAGMENTS_AT_ONCE * WIDE };
    const bool is_wide =
        tiling->form.kind == BY_MATRIX_UNIT && slice_registers(&tiling->form, COLUMNS) >= WIDE;
    tiling->fenced_columns = is_wide && step->registers > TIGHT ? FRAGMENTS_AT_ONCE : 0;
}

Size group_by_cache(Kernel *k, Size groups) {
    const Size id = k_group_id(k, groups), domains = size_of(k->g->device->cache_domains);
    if (domains.constant < 2 || size_guess(groups) < 2 * domains.constant) {
        return id;
    }
    /* Each domain gets one stretch of the numbers; the first ones get one more than the rest. */
    const Size domain = size_mod(id, domains);
    const Size start = size_add(size_mul(domain, size_div(groups, domains)),
                                size_min(domain, size_mod(groups, domains)));
    return k_name(k, k_index(k, size_add(start, size_div(id, domains))), groups);
}
