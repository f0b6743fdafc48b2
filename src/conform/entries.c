/* The entries of pf_backend, with one small kernel: sums[i] = 3 * sums[i] + in[i] * scale + shift.
 * Its launches give another result in any other order. */
#include "conform/draft.h"
#include "conform/guarded.h"
#include "conform/suite.h"
#include "runtime/module.h"
#include "runtime/storage.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { FEW = 37, MANY = 66000 /* more than 16 bits count */, PAGE = 4096 };

typedef struct EntryChecks {
    Suite *suite;
    Device *device;
    pf_module_source source;
    Bytes binary;
} EntryChecks;

/* The kernel's two buffers, and what the host expects of them. */
typedef struct Workload {
    Arena *arena;
    Device *device;
    pf_backend_module *module;
    int count;
    GuardedBuffer *in, *sums;
    uint64_t *expected_in, *expected_sums;
} Workload;

typedef struct Bound {
    pf_backend_launch *launch;
    int64_t scalars[2];
} Bound;

static void expect(bool holds, const char *complaint) {
    if (!holds) {
        fail(PF_MISMATCH, "%s", complaint);
    }
}

static bool is_power_of_two(int32_t number) {
    return number > 0 && !(number & (number - 1));
}

static void check_description(Arena *arena, void *data) {
    (void)arena;
    const Device *device = ((EntryChecks *)data)->device;
    const pf_device_info *info = &device->info;
    expect(info->name[0] && info->driver[0], "name or driver is empty, yet they key the cache");
    expect(info->kind >= PF_DEVICE_CPU && info->kind <= PF_DEVICE_SIMULATED, "kind is unknown");
    expect(is_power_of_two(info->wave_size) && is_power_of_two(info->buffer_alignment),
           "wave_size and buffer_alignment must be powers of two");
    expect(info->kind != PF_DEVICE_CPU || is_power_of_two(info->vector_bytes),
           "a CPU's vector_bytes must be a power of two");
    expect(!info->matrix_unit || info->wave_size == (info->matrix_unit == PF_MATRIX_MFMA ? 64 : 32),
           "wave_size does not fit matrix_unit");
}

static void *random_bytes(Arena *arena, size_t count, uint64_t seed) {
    uint8_t *bytes = arena_alloc(arena, count, 1);
    for (size_t i = 0; i < count; i++) {
        bytes[i] = (uint8_t)next_random(&seed);
    }
    return bytes;
}

/* Overlapping writes at odd offsets, to the buffer and to the view of it, with no wait between. */
static void check_copies(Arena *arena, void *data) {
    enum { BYTES = 1003 };
    static const size_t spans[][2] = {{0, 1}, {1, 700}, {333, 670}, {1002, 1}, {64, 129}};
    Device *device = ((EntryChecks *)data)->device;
    uint8_t *want = random_bytes(arena, BYTES, 1), *got = arena_alloc(arena, BYTES + 1, 1);
    GuardedBuffer *target = guarded_new(arena, device, 0, want, BYTES);
    for (int i = 0; i < COUNT_OF(spans); i++) {
        const size_t offset = spans[i][0], count = spans[i][1];
        const uint8_t *from = (uint8_t *)random_bytes(arena, count + 1, 2U + (unsigned)i) + 1;
        DEVICE_CALL(device, write, i % 2 ? target->whole : target->buffer,
                    offset + (i % 2 ? target->guard_bytes : 0), from, count);
        memcpy(want + offset, from, count);
    }
    DEVICE_CALL(device, read, target->buffer, 5, got + 1, BYTES - 6);
    expect(
        memcmp(guarded_read(target), want, BYTES) == 0,
        "writes at offsets, to a buffer and a view of it, left other bytes than they were given");
    expect(memcmp(got + 1, want + 5, BYTES - 6) == 0 && !got[0] && !got[BYTES - 5],
           "a read from a view at an offset gave other bytes, or too many");
}

static void check_wrap(Arena *arena, void *data) {
    Device *device = ((EntryChecks *)data)->device;
    const Region whole = region_allocate(arena, device, (int64_t)2 * PAGE);
    const Region part = region_part(arena, device, &whole, PAGE, 64);
    char *got = arena_alloc(arena, sizeof "host", 1);
    memcpy(part.host, "host", sizeof "host");
    DEVICE_CALL(device, read, part.buffer, 0, got, sizeof "host");
    DEVICE_CALL(device, write, part.buffer, 9, "device", sizeof "device");
    device_finish(device);
    expect(strcmp(got, "host") == 0 && memcmp(part.host + 9, "device", sizeof "device") == 0,
           "the host and the device do not see what the other wrote to wrapped memory");
}

static void check_compile(Arena *scratch, void *data) {
    (void)scratch;
    EntryChecks *entries = data;
    Draft draft = {entries->suite->arena};
    const int in = draft_memory(&draft, PF_SPACE_GLOBAL, PF_INT64, 1, false);
    const int sums = draft_memory(&draft, PF_SPACE_GLOBAL, PF_INT64, 1, true);
    PUSH(draft.arena, draft.scalars, 0);
    PUSH(draft.arena, draft.scalars, 0);
    const int at = draft_leaf(&draft, PF_OP_GROUP_ID, PF_INT64, 0);
    const int three = draft_constant(&draft, PF_INT64, 1, 3);
    const int scale = draft_leaf(&draft, PF_OP_SCALAR, PF_INT64, 0);
    const int shift = draft_leaf(&draft, PF_OP_SCALAR, PF_INT64, 1);
    const int old = draft_like(&draft, PF_OP_MUL, draft_load(&draft, sums, at, 1), three);
    const int term = draft_like(&draft, PF_OP_MUL, draft_load(&draft, in, at, 1), scale);
    draft_store(&draft, sums, at,
                draft_like(&draft, PF_OP_ADD, old, draft_like(&draft, PF_OP_ADD, term, shift)));
    entries->source = module_source(draft.arena, entries->device, draft_plan(&draft, 1));
    entries->binary = parts_compile(draft.arena, entries->device, &entries->source, 1);
}

static void unload(void *resource) {
    const Workload *work = resource;
    work->device->backend.unload(work->device->handle, work->module);
}

static Workload *work_new(Arena *arena, const EntryChecks *entries, Device *device, int count) {
    const size_t bytes = (size_t)count * sizeof(uint64_t);
    expect(entries->binary.data != NULL, "there is no binary to load");
    Workload *work = NEW(arena, Workload);
    *work = (Workload){arena, device, .count = count, .expected_in = random_bytes(arena, bytes, 1),
                       .expected_sums = random_bytes(arena, bytes, 2)};
    DEVICE_CALL(device, load, &entries->source, entries->binary.data, entries->binary.size,
                &work->module);
    arena_defer(arena, unload, work);
    work->in = guarded_new(arena, device, 0, work->expected_in, bytes);
    work->sums = guarded_new(arena, device, 1, work->expected_sums, bytes);
    return work;
}

static Bound bind(const Workload *work, int64_t scale, int64_t shift) {
    Bound bound = {NULL, {scale, shift}};
    pf_backend_buffer *const buffers[] = {work->in->buffer, work->sums->buffer};
    const pf_launch_arguments arguments = {sizeof arguments, 0, 2, 2, 1, work->count, buffers,
                                           bound.scalars};
    DEVICE_CALL(work->device, bind, work->module, &arguments, &bound.launch);
    hold_launch(work->arena, work->device, bound.launch);
    return bound;
}

static void run_on_host(const Workload *work, const Bound *bound) {
    for (int i = 0; i < work->count; i++) {
        work->expected_sums[i] = 3 * work->expected_sums[i] + (uint64_t)bound->scalars[1] +
                                 work->expected_in[i] * (uint64_t)bound->scalars[0];
    }
}

static void launch(const Workload *work, Bound bound, double *seconds) {
    DEVICE_CALL(work->device, launch, bound.launch, seconds);
    run_on_host(work, &bound);
}

static void verify(const Workload *work) {
    guarded_read(work->in);
    const uint64_t *got = guarded_read(work->sums);
    for (int i = 0; i < work->count; i++) {
        if (got[i] != work->expected_sums[i]) {
            fail(PF_MISMATCH, "group %d left 0x%" PRIx64 ", not 0x%" PRIx64, i, got[i],
                 work->expected_sums[i]);
        }
    }
}

static void launch_once(Arena *arena, const EntryChecks *entries, Device *device, int groups) {
    const Workload *work = work_new(arena, entries, device, groups);
    launch(work, bind(work, -0x123456789ab, INT64_MAX), NULL);
    verify(work);
}

static void check_scalars(Arena *arena, void *entries) {
    launch_once(arena, entries, ((EntryChecks *)entries)->device, FEW);
}

static void check_many_groups(Arena *arena, void *entries) {
    launch_once(arena, entries, ((EntryChecks *)entries)->device, MANY);
}

static void check_reload(Arena *arena, void *data) {
    const EntryChecks *entries = data;
    pf_options options = *entries->suite->subject->options;
    options.device = entries->device->name;
    Device *fresh = entries->suite->subject->open(arena, &options);
    launch_once(arena_new(fresh->arena), entries, fresh, FEW);
}

static void check_repeats(Arena *arena, void *entries) {
    const Workload *work = work_new(arena, entries, ((EntryChecks *)entries)->device, FEW);
    const Bound first = bind(work, 5, -1), second = bind(work, -7, 11);
    for (int round = 0; round < 20; round++) {
        launch(work, round % 3 ? first : second, NULL);
        const void *fresh = random_bytes(arena, work->in->bytes, 3U + (unsigned)round);
        DEVICE_CALL(work->device, write, work->in->buffer, 0, fresh, work->in->bytes);
        memcpy(work->expected_in, fresh, work->in->bytes);
    }
    verify(work);
}

static void check_timing(Arena *arena, void *entries) {
    const Workload *work = work_new(arena, entries, ((EntryChecks *)entries)->device, FEW);
    const Bound plain = bind(work, 2, 3), timed = bind(work, 4, 5);
    double seconds = NAN;
    launch(work, plain, NULL);
    launch(work, timed, &seconds);
    launch(work, plain, NULL);
    verify(work);
    expect(isfinite(seconds) && seconds >= 0, "launch gave no time");
}

static void check_combine(Arena *arena, void *entries) {
    Device *device = ((EntryChecks *)entries)->device;
    const Workload *work = work_new(arena, entries, device, FEW);
    const Bound first = bind(work, 2, 3), second = bind(work, 4, 5);
    pf_backend_launch *const parts[] = {first.launch, second.launch}, *both = NULL;
    const pf_status status =
        device->backend.combine(device->handle, parts, COUNT_OF(parts), &both, &device->report);
    if (status == PF_UNSUPPORTED) {
        return;
    }
    device_check(device, status);
    hold_launch(arena, device, both);
    for (int round = 0; round < 2; round++) {
        DEVICE_CALL(device, launch, both, NULL);
        run_on_host(work, &first);
        run_on_host(work, &second);
    }
    verify(work);
}

void check_entries(Suite *suite) {
    EntryChecks entries = {suite, suite->device};
    const pf_backend *backend = &suite->device->backend;
    const bool wraps = backend->wrap && suite->device->info.features & PF_HAS_HOST_MEMORY;
    const struct {
        const char *name;
        void (*body)(Arena *arena, void *data);
        const char *lacking;
    } checks[] = {{"the device's description", check_description},
                  {"allocate, view, write and read at offsets", check_copies},
                  {"wrap host memory", check_wrap, wraps ? NULL : "host memory"},
                  {"compile", check_compile},
                  {"load, bind and launch with 64-bit scalars", check_scalars},
                  {"launch many groups", check_many_groups},
                  {"bind once, launch often between writes", check_repeats},
                  {"time a launch", check_timing},
                  {"combine launches", check_combine, backend->combine ? NULL : "such entry"},
                  {"load the binary on a fresh device", check_reload}};
    suite_start_group(suite, "entries");
    for (int i = 0; i < COUNT_OF(checks); i++) {
        if (checks[i].lacking) {
            suite_skip(suite, checks[i].name, checks[i].lacking);
        } else {
            suite_report(suite, checks[i].name, suite_attempt(suite, checks[i].body, &entries));
        }
    }
}
