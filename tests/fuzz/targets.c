#include "targets.h"

#include "backends/builtin.h"
#include "bundle.h"
#include "exercise.h"
#include "frontend/archive.h"
#include "frontend/cursor.h"
#include "frontend/expression.h"
#include "frontend/pickle.h"
#include "inspect/graph/reports.h"
#include "inspect/plan/reports.h"
#include "interpreter.h"
#include "ir/print.h"
#include "pfx/layout.h"
#include "pfx/pfx.h"
#include "plan/copy.h"
#include "plan/memory.h"
#include "plan/source.h"
#include "sketch.h"

#include <string.h>

enum { MAX_COPIED_ELEMENTS = 1 << 12, MAX_VISITS = 200, MAX_BLOCK_BYTES = 1 << 20 };

/* Reads every element, or of a large tensor the last one. */
static void read_tensor(Arena *arena, const Tensor *tensor) {
    Tensor part = *tensor;
    for (int d = 0; d < part.rank && tensor_count(tensor) > MAX_COPIED_ELEMENTS; d++) {
        part.data =
            (char *)part.data + (part.sizes[d] - 1) * part.strides[d] * dtype_bytes(part.dtype);
        part.sizes[d] = 1;
    }
    const Tensor copy = tensor_new(arena, part.dtype, part.rank, part.sizes);
    tensor_copy(&copy, &part);
}

static void read_tensors(Arena *arena, NamedTensors tensors) {
    EACH(named, tensors) {
        read_tensor(arena, &named->tensor);
    }
}

static void consume_archive(Arena *arena, Bytes input) {
    Program *program = archive_parse(arena, bundle_zip(arena, input), false);
    Text text = {.arena = arena};
    program_print(&text, program);
    report_summary(&text, program);
    report_json(&text, program);
    archive_write(arena, program, "/dev/null");
    exercise(program_copy(arena_new(arena), program));
    read_tensors(arena, archive_sample_inputs(arena, program));
}

static void consume_graph(Arena *arena, Bytes input) {
    exercise(sketch_parse(arena, bytes_string(arena, input)));
}

static void visit_pickle(Arena *arena, const Pickle *pickle, int *visits) {
    if (!pickle || ++*visits > MAX_VISITS) {
        return;
    }
    if (pickle->kind == PICKLE_TENSOR) {
        read_tensor(arena, &pickle->stored->tensor);
    }
    visit_pickle(arena, pickle_item(pickle, (Subscript){"x"}), visits);
    for (int i = 0; i < 3; i++) {
        visit_pickle(arena, pickle_item(pickle, (Subscript){.index = i}), visits);
    }
}

static void consume_pickle(Arena *arena, Bytes input) {
    visit_pickle(arena, pickle_load(arena, bundle_zip(arena, input), false), &(int){0});
}

/* Three symbols, which stand for every name; or the numbers that they take. */
typedef struct Symbols {
    Size values[3];
} Symbols;

static bool find_symbol(void *data, const char *name, Size *value) {
    *value = ((const Symbols *)data)->values[(uint8_t)name[*name != 0] % 3];
    return true;
}

static bool find_source(void *data, const Subscript *path, int length, Size *value) {
    *value = ((const Symbols *)data)->values[(uint64_t)path[length - 1].index % 3];
    return true;
}

static bool substitute(void *data, const Symbol *symbol, Size *value) {
    *value = ((const Symbols *)data)->values[symbol->id];
    return true;
}

/* Simplifying must change no value, and a range must hold it: bounds checks rest on both. */
static void consume_expression(Arena *arena, Bytes input) {
    static const Range ranges[] = {{1, 64}, {0, INT64_MAX}, {-9, 9}};
    static const int64_t points[][3] = {{1, 0, -9}, {64, 1000, 9}, {7, 5, -1}, {2, 1, 0}};
    SizePool *pool = size_pool_new(arena);
    Symbols symbols;
    for (int i = 0; i < COUNT_OF(ranges); i++) {
        symbols.values[i] = size_of_atom(symbol_new(pool, "s", ranges[i]));
    }
    const char *text = bytes_string(arena, input);
    Size size, direct;
    if (!expression_parse(arena, text, &(Vocabulary){find_symbol, find_source, &symbols}, &size)) {
        fail(PF_UNSUPPORTED, "it is not understood");
    }
    size_string(arena, size_tidy(size));
    for (int i = 0; i < COUNT_OF(points); i++) {
        Symbols point = {{size_of(points[i][0]), size_of(points[i][1]), size_of(points[i][2])}};
        if (expression_parse(arena, text, &(Vocabulary){find_symbol, find_source, &point},
                             &direct)) {
            const int64_t value = size_map(size, substitute, &point).constant;
            ENSURE(value == direct.constant);
            ENSURE(size_range(size).min <= value && value <= size_range(size).max);
        }
    }
}

static void consume_tensors(Arena *arena, Bytes input) {
    read_tensors(arena, tensor_file_parse(arena, bundle_zip(arena, input), false));
}

/* The input is a .pfx from its index on. Zeroes stand in for the blocks, which are not parsed. */
static Bytes with_blocks(Arena *arena, Bytes input) {
    uint64_t offset = 0;
    if (input.size >= TRAILER_BYTES) {
        memcpy(&offset, input.data + input.size - TRAILER_BYTES, sizeof offset);
    }
    if (offset < HEADER_BYTES || offset > MAX_BLOCK_BYTES) {
        return input;
    }
    uint8_t *file = arena_alloc(arena, offset + input.size, 1);
    memcpy(file, PFX_MAGIC "\1\0\0", HEADER_BYTES);
    memcpy(file + offset, input.data, input.size);
    return (Bytes){file, offset + input.size};
}

static void consume_pfx(Arena *arena, Bytes input) {
    const Pfx *pfx = pfx_parse(arena, with_blocks(arena, input), false);
    const Device *device = device_open(arena, builtin_backends, INTERPRETED_CPU, &(Listener){0});
    EACH(sample, pfx->samples) {
        if (sample->tensor.data) {
            read_tensor(arena, &sample->tensor);
        }
    }
    EACH(target, pfx->targets) {
        const Plan *plan = plan_copy(arena, &target->plan);
        report_kernels(&(Text){.arena = arena}, plan, NULL, NULL);
        report_kernel_ir(&(Text){.arena = arena}, plan);
        plan_lifetimes(arena, plan);
        solver_new(arena, plan);
        print_kernels(arena, plan, device->info.dialect);
    }
}

const Target targets[] = {
    {"archive", consume_archive, true}, {"graph", consume_graph, true},
    {"pickle", consume_pickle, false},  {"expression", consume_expression, true},
    {"numpy", consume_tensors, true},   {"safetensors", consume_tensors, true},
    {"pfx", consume_pfx, false},        {NULL},
};

const Target *target_find(const char *name) {
    for (const Target *target = targets; target->name; target++) {
        if (string_equal(target->name, name)) {
            return target;
        }
    }
    return NULL;
}

typedef struct Attempt {
    const Target *target;
    Bytes input;
    Arena *arena;
} Attempt;

static void consume(void *data) {
    Attempt *attempt = data;
    attempt->arena = arena_new(NULL);
    attempt->target->consume(attempt->arena, attempt->input);
}

pf_error *target_try(const Target *target, Bytes input) {
    Attempt attempt = {target, input};
    pf_error *error = guard(consume, &attempt);
    arena_free(attempt.arena);
    return error;
}

bool is_finding(const pf_error *error) {
    const pf_status status = pf_error_status(error);
    return status != PF_OK && status != PF_BAD_INPUT && status != PF_UNSUPPORTED;
}
