/* The threads of a group take turns, each running until it meets a barrier. */
#include "conform/reference.h"
#include "interpreter.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct Thread {
    int id, next;
    Vector *values; /* by instruction; [-1] is what a missing operand reads */
    uint8_t *private_bytes;
} Thread;

typedef struct Launch {
    const pf_kernel *kernel;
    const pf_launch_arguments *arguments;
    pf_report *report;
    int64_t group;
    int *partners;   /* of a LOOP, IF or ELSE, what closes it; of an END, what it closes */
    size_t *offsets; /* of a local or private memory in its bytes; a global's argument number */
    size_t local_size, private_size;
    uint8_t *local_bytes;
    bool has_barrier;
} Launch;

static int64_t integer_of(const Vector *value) {
    return element_integer(value->dtype, value->lanes);
}

static size_t memory_bytes(const pf_memory *memory) {
    return (size_t)memory->count * (size_t)dtype_bytes(memory->dtype);
}

static pf_status access_memory(const Launch *launch, const Thread *thread,
                               const pf_instruction *code, Vector *value) {
    const pf_memory *memory = &launch->kernel->memories[code->imm.integer];
    const size_t offset = launch->offsets[code->imm.integer];
    const size_t width = (size_t)dtype_bytes(memory->dtype);
    const pf_backend_buffer whole =
        memory->space == PF_SPACE_GLOBAL
            ? *launch->arguments->buffers[offset]
            : (pf_backend_buffer){
                  (memory->space == PF_SPACE_LOCAL ? launch->local_bytes : thread->private_bytes) +
                      offset,
                  memory_bytes(memory)};
    const int64_t first = integer_of(&thread->values[code->a]);
    const int64_t count = (int64_t)(whole.bytes / width);
    const bool stores = code->op == PF_OP_STORE;
    if (first < 0 || first > count - value->count ||
        (stores && memory->space == PF_SPACE_GLOBAL && !memory->written)) {
        (void)snprintf(launch->report->text, sizeof launch->report->text,
                       "%s strays: it %s element %" PRId64 " of m%" PRId64 ", which has %" PRId64,
                       launch->kernel->name, stores ? "writes" : "reads", first, code->imm.integer,
                       count);
        return PF_SYSTEM;
    }
    uint8_t *at = whole.data + (size_t)first * width;
    for (int l = 0; l < value->count; l++, at += width) {
        memcpy(stores ? at : value->lanes[l].bytes, stores ? value->lanes[l].bytes : at, width);
    }
    return PF_OK;
}

/* Goes into the loop's body with this value, or else past its end. */
static void iterate(const Launch *launch, Thread *thread, int loop, int64_t value) {
    const pf_instruction *code = &launch->kernel->instructions[loop];
    element_set_integer(code->dtype, thread->values[loop].lanes, value);
    thread->next =
        1 + (value < integer_of(&thread->values[code->b]) ? loop : launch->partners[loop]);
}

static void close_block(const Launch *launch, Thread *thread, int opener) {
    const pf_instruction *code = &launch->kernel->instructions[opener];
    if (code->op == PF_OP_LOOP) {
        iterate(launch, thread, opener,
                integer_of(&thread->values[opener]) + integer_of(&thread->values[code->c]));
    }
}

static pf_status step(const Launch *launch, Thread *thread) {
    const int at = thread->next++;
    const pf_instruction *code = &launch->kernel->instructions[at];
    Vector *values = thread->values, *result = &values[at];
    result->dtype = code->dtype;
    result->count = code->lanes;
    switch (code->op) {
    case PF_OP_SCALAR:
        element_set_integer(PF_INT64, result->lanes, launch->arguments->scalars[code->imm.integer]);
        break;
    case PF_OP_GROUP_ID: element_set_integer(code->dtype, result->lanes, launch->group); break;
    case PF_OP_LOCAL_ID: element_set_integer(code->dtype, result->lanes, thread->id); break;
    case PF_OP_LOAD: return access_memory(launch, thread, code, result);
    case PF_OP_STORE: return access_memory(launch, thread, code, &values[code->b]);
    case PF_OP_VAR:
    case PF_OP_GET: *result = values[code->a]; break;
    case PF_OP_SET: values[code->a] = values[code->b]; break;
    case PF_OP_LOOP: iterate(launch, thread, at, integer_of(&values[code->a])); break;
    case PF_OP_IF:
        thread->next = 1 + (values[code->a].lanes[0].bytes[0] ? at : launch->partners[at]);
        break;
    case PF_OP_ELSE: thread->next = 1 + launch->partners[at]; break;
    case PF_OP_END: close_block(launch, thread, launch->partners[at]); break;
    case PF_OP_PREFETCH:
    case PF_OP_BARRIER: break;
    default:
        for (int l = 0; l < code->lanes; l++) {
            result->lanes[l] =
                lane_result(code, &values[code->a], &values[code->b], &values[code->c], l);
        }
    }
    return PF_OK;
}

static pf_status take_turn(const Launch *launch, Thread *thread) {
    pf_status status = PF_OK;
    for (bool waits = false;
         status == PF_OK && !waits && thread->next < launch->kernel->instruction_count;) {
        const pf_instruction *code = &launch->kernel->instructions[thread->next];
        waits = code->op == PF_OP_BARRIER;
        status = interpreter_spend(1 + code->lanes / 2, launch->report);
        status = status == PF_OK ? step(launch, thread) : status;
    }
    return status;
}

static pf_status run_group(const Launch *launch, Thread *threads) {
    const int count = launch->kernel->group_size;
    for (int i = 0; i < count; i++) {
        threads[i].next = 0;
    }
    do {
        for (int i = 0; i < count; i++) {
            const pf_status status = take_turn(launch, &threads[i]);
            if (status != PF_OK) {
                return status;
            }
            if (threads[i].next != threads[0].next) {
                return interpreter_fail(launch->report, "threads wait at different barriers");
            }
        }
    } while (threads[0].next < launch->kernel->instruction_count);
    return PF_OK;
}

/* While a block is open, its entry links to the block around it. */
static void pair_blocks(Launch *launch) {
    int open = -1;
    for (int i = 0; i < launch->kernel->instruction_count; i++) {
        const pf_op op = launch->kernel->instructions[i].op;
        launch->has_barrier |= op == PF_OP_BARRIER;
        if (op == PF_OP_ELSE || op == PF_OP_END) {
            const int closed = open;
            open = launch->partners[closed];
            launch->partners[closed] = i;
            launch->partners[i] = closed;
        }
        if (op == PF_OP_LOOP || op == PF_OP_IF || op == PF_OP_ELSE) {
            launch->partners[i] = open;
            open = i;
        }
    }
}

static void place_memories(Launch *launch) {
    size_t globals = 0;
    size_t *next[] = {[PF_SPACE_GLOBAL] = &globals,
                      [PF_SPACE_LOCAL] = &launch->local_size,
                      [PF_SPACE_PRIVATE] = &launch->private_size};
    for (int i = 0; i < launch->kernel->memory_count; i++) {
        const pf_memory *memory = &launch->kernel->memories[i];
        launch->offsets[i] = *next[memory->space];
        *next[memory->space] += memory->space == PF_SPACE_GLOBAL ? 1 : memory_bytes(memory);
    }
}

/* Without barriers each thread runs to its end, so all can share one thread's memory. */
static pf_status run_groups(Launch *launch) {
    const size_t count = (size_t)launch->kernel->group_size,
                 alive = launch->has_barrier ? count : 1;
    const size_t each = (size_t)launch->kernel->instruction_count + 1;
    Thread *threads = calloc(count, sizeof *threads);
    Vector *values = calloc(alive * each, sizeof *values);
    uint8_t *bytes = calloc(launch->local_size + alive * launch->private_size + 1, 1);
    pf_status status =
        threads && values && bytes ? PF_OK : interpreter_fail(launch->report, "out of memory");
    launch->local_bytes = bytes;
    for (size_t i = 0; status == PF_OK && i < count; i++) {
        threads[i] = (Thread){(int)i, 0, values + i % alive * each + 1,
                              bytes + launch->local_size + i % alive * launch->private_size};
        threads[i].values[-1].dtype = PF_INT64;
    }
    for (; status == PF_OK && launch->group < launch->arguments->groups; launch->group++) {
        status = interpreter_spend(1, launch->report);
        status = status == PF_OK ? run_group(launch, threads) : status;
    }
    free(bytes);
    free(values);
    free(threads);
    return status;
}

pf_status interpret(const pf_kernel *kernel, const pf_launch_arguments *arguments,
                    pf_report *report) {
    Launch launch = {kernel, arguments, report,
                     .partners = calloc((size_t)kernel->instruction_count + 1, sizeof(int)),
                     .offsets = calloc((size_t)kernel->memory_count + 1, sizeof(size_t))};
    pf_status status = launch.partners && launch.offsets
                           ? interpreter_spend(kernel->instruction_count, report)
                           : interpreter_fail(report, "out of memory");
    if (status == PF_OK) {
        pair_blocks(&launch);
        place_memories(&launch);
        status = run_groups(&launch);
    }
    free(launch.offsets);
    free(launch.partners);
    return status;
}
