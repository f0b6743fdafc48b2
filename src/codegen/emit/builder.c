#include "codegen/emit/builder.h"

static void open_block(Kernel *k) {
    PUSH(k->arena, k->blocks, k->block_open.count);
    PUSH(k->arena, k->block_open, true);
}

Kernel *kernel_new(Codegen *g, int group_size, bool for_cpu) {
    Arena *arena = arena_new(g->arena);
    Kernel *k = NEW(arena, Kernel);
    *k = (Kernel){.g = g,
                  .arena = arena,
                  .group_size = group_size,
                  .groups = size_of(1),
                  .for_cpu = for_cpu,
                  .known = {.arena = arena},
                  .symbols = {.arena = arena}};
    open_block(k);
    return k;
}

static Ref append(Kernel *k, pf_instruction instruction) {
    if (instruction.dtype == PF_FLOAT64 && !(k->g->device->features & PF_HAS_FLOAT64)) {
        fail(PF_UNSUPPORTED,
             "the program computes in float64, which %s lacks; export it in float32 or choose "
             "another device",
             k->g->device->name);
    }
    int level = k->blocks.count - 1;
    while (k->blocks.items[level] < 0) {
        level--;
    }
    PUSH(k->arena, k->block_of, k->blocks.items[level]);
    PUSH(k->arena, k->code, instruction);
    return k->code.count - 1;
}

static Ref statement(Kernel *k, pf_op op, Ref a, Ref b) {
    return append(k, (pf_instruction){.op = op, .a = a, .b = b, .c = NO_REF});
}

bool k_in_scope(const Kernel *k, Ref value) {
    return k->block_open.items[k->block_of.items[value]];
}

Ref k_instruction(Kernel *k, pf_instruction instruction) {
    struct {
        pf_instruction instruction;
        int64_t epoch;
    } key = {instruction, op_has(instruction.op, KOP_ACCESSES) ? k->memory_epoch : 0};
    void **slot = map_slot(&k->known, &key, sizeof key);
    if (!*slot || !k_in_scope(k, *(Ref *)*slot)) {
        Ref made = append(k, instruction);
        *slot = arena_copy(k->arena, &made, 1, sizeof made);
    }
    return *(Ref *)*slot;
}

static Ref pure(Kernel *k, pf_op op, DType dtype, int lanes, Ref a, Ref b, Ref c) {
    return k_instruction(
        k, (pf_instruction){.op = op, .dtype = dtype, .lanes = lanes, .a = a, .b = b, .c = c});
}

static Ref immediate(Kernel *k, pf_op op, DType dtype, int lanes, Ref a, int64_t integer) {
    return k_instruction(k, (pf_instruction){op, dtype, lanes, 0, a, NO_REF, NO_REF, {integer}});
}

DType k_dtype(const Kernel *k, Ref value) {
    return k->code.items[value].dtype;
}

int k_lanes(const Kernel *k, Ref value) {
    return k->code.items[value].lanes;
}

Ref k_integer(Kernel *k, DType dtype, int64_t value) {
    return immediate(k, PF_OP_CONST, dtype, 1, NO_REF, value);
}

Ref k_real(Kernel *k, DType dtype, double value) {
    return k_instruction(k, (pf_instruction){PF_OP_CONST,
                                             dtype,
                                             1,
                                             0,
                                             NO_REF,
                                             NO_REF,
                                             NO_REF,
                                             {.real = dtype == PF_FLOAT32 ? (float)value : value}});
}

Ref k_scalar(Kernel *k, Size value) {
    int position = 0;
    while (position < k->scalars.count && !size_same(k->scalars.items[position], value)) {
        position++;
    }
    if (position == k->scalars.count) {
        PUSH(k->arena, k->scalars, value);
    }
    return immediate(k, PF_OP_SCALAR, PF_INT64, 1, NO_REF, position);
}

Ref k_splat(Kernel *k, Ref a, int lanes) {
    pf_instruction scalar = k->code.items[a];
    if (scalar.lanes == lanes) {
        return a;
    }
    ENSURE(scalar.lanes == 1);
    scalar.lanes = lanes;
    return scalar.op == PF_OP_CONST ? k_instruction(k, scalar)
                                    : pure(k, PF_OP_SPLAT, scalar.dtype, lanes, a, NO_REF, NO_REF);
}

static Ref lanewise(Kernel *k, pf_op op, DType dtype, Ref a, Ref b, Ref c) {
    Ref operands[] = {a, b, c};
    int lanes = 1;
    for (int i = 0; i < 3 && operands[i] != NO_REF; i++) {
        lanes = k_lanes(k, operands[i]) > lanes ? k_lanes(k, operands[i]) : lanes;
    }
    for (int i = 0; i < 3 && operands[i] != NO_REF; i++) {
        operands[i] = k_splat(k, operands[i], lanes);
    }
    return pure(k, op, dtype, lanes, operands[0], operands[1], operands[2]);
}

Ref k_unary(Kernel *k, pf_op op, Ref a) {
    return lanewise(k, op, k_dtype(k, a), a, NO_REF, NO_REF);
}

Ref k_binary(Kernel *k, pf_op op, Ref a, Ref b) {
    ENSURE(k_dtype(k, a) == k_dtype(k, b));
    return lanewise(k, op, op_compares(op) ? PF_BOOL : k_dtype(k, a), a, b, NO_REF);
}

Ref k_fma(Kernel *k, Ref a, Ref b, Ref c) {
    DType dtype = k_dtype(k, c);
    ENSURE(k_dtype(k, a) == dtype && k_dtype(k, b) == dtype);
    if (dtype_is_float(dtype)) {
        return lanewise(k, PF_OP_FMA, dtype, a, b, c);
    }
    return dtype == PF_BOOL ? k_binary(k, PF_OP_OR, k_binary(k, PF_OP_AND, a, b), c)
                            : k_binary(k, PF_OP_ADD, k_binary(k, PF_OP_MUL, a, b), c);
}

Ref k_select(Kernel *k, Ref condition, Ref then, Ref otherwise) {
    ENSURE(k_dtype(k, condition) == PF_BOOL && k_dtype(k, then) == k_dtype(k, otherwise));
    return lanewise(k, PF_OP_SELECT, k_dtype(k, then), condition, then, otherwise);
}

Ref k_convert(Kernel *k, pf_op op, Ref a, DType dtype) {
    /* The round trip would change a signalling NaN, whose bits may be packed integers. */
    if (op == PF_OP_FLOAT_TO_HALF && k->code.items[a].op == PF_OP_HALF_TO_FLOAT) {
        return k->code.items[a].a;
    }
    return k_dtype(k, a) == dtype ? a : lanewise(k, op, dtype, a, NO_REF, NO_REF);
}

Ref k_cast(Kernel *k, Ref a, DType dtype) {
    return k_convert(k, PF_OP_CAST, a, dtype);
}

Ref k_extract(Kernel *k, Ref a, int first, int lanes) {
    int have = k_lanes(k, a);
    return have == 1 || have == lanes ? a
                                      : immediate(k, PF_OP_EXTRACT, k_dtype(k, a), lanes, a, first);
}

Ref k_permute(Kernel *k, Ref vector, uint64_t order) {
    return immediate(k, PF_OP_PERMUTE, k_dtype(k, vector), k_lanes(k, vector), vector,
                     (int64_t)order);
}

Ref k_pack(Kernel *k, const Ref *parts, int count) {
    if (count == 1) {
        return parts[0];
    }
    Ref low = k_pack(k, parts, count / 2);
    Ref high = k_pack(k, parts + count / 2, count / 2);
    return pure(k, PF_OP_CONCAT, k_dtype(k, low), 2 * k_lanes(k, low), low, high, NO_REF);
}

Ref k_collect(Kernel *k, const LaneOf *lanes, int count) {
    bool is_one_stretch = count <= k_lanes(k, lanes[0].vector);
    for (int i = 1; i < count; i++) {
        is_one_stretch &= lanes[i].vector == lanes[0].vector && lanes[i].lane == lanes[0].lane + i;
    }
    if (is_one_stretch) {
        return k_extract(k, lanes[0].vector, lanes[0].lane, count);
    }
    const Ref low = k_collect(k, lanes, count / 2);
    return k_pack(k, (Ref[]){low, k_collect(k, lanes + count / 2, count / 2)}, 2);
}

static Ref like(Kernel *k, pf_op op, Ref a) {
    return append(k, (pf_instruction){op, k_dtype(k, a), k_lanes(k, a), 0, a, NO_REF, NO_REF, {0}});
}

Ref k_variable(Kernel *k, Ref initial) {
    return like(k, PF_OP_VAR, initial);
}

Ref k_get(Kernel *k, Ref variable) {
    return like(k, PF_OP_GET, variable);
}

void k_set(Kernel *k, Ref variable, Ref value) {
    ENSURE(k_dtype(k, variable) == k_dtype(k, value));
    statement(k, PF_OP_SET, variable, k_splat(k, value, k_lanes(k, variable)));
}

Buffer *k_array(Kernel *k, pf_space space, DType dtype, int64_t count) {
    Buffer *array = buffer_new(k->g, BUFFER_TEMPORARY, dtype, size_of(count));
    array->space = space;
    return array;
}

DType storage_dtype(DType dtype) {
    return dtype == PF_BOOL || dtype_is_float8(dtype) ? PF_UINT8
           : dtype_is_half(dtype)                     ? PF_UINT16
                                                      : dtype;
}

/* Passes an address's constant offset as an argument, so that one kernel serves every slice of a
 * tensor, such as each step of an unrolled RNN. */
static Size offset_as_argument(Kernel *k, const Buffer *buffer, int64_t offset) {
    if (buffer->space != PF_SPACE_GLOBAL || offset <= 0) {
        return size_of(0);
    }
    return size_plus(size_of_atom(symbol_new(k->g->sizes, "offset", (Range){offset, offset})),
                     -offset);
}

static pf_instruction access(Kernel *k, pf_op op, const Buffer *buffer, Size address, int lanes) {
    int position = 0;
    while (position < k->memories.count && k->memories.items[position].buffer != buffer) {
        position++;
    }
    if (position == k->memories.count) {
        PUSH(k->arena, k->memories,
             (KernelMemory){buffer, false, offset_as_argument(k, buffer, address.constant)});
    }
    k->memories.items[position].written |= op == PF_OP_STORE || op == PF_OP_COPY_ASYNC;
    bool aligned = lanes > 1 && lanes * dtype_bytes(buffer->plan.dtype) <= 64 &&
                   size_is(size_mod(address, size_of(lanes)), 0);
    Ref element = k_index(k, size_add(address, k->memories.items[position].shift));
    ENSURE(k_lanes(k, element) == 1);
    return (pf_instruction){.op = op,
                            .flags = aligned ? PF_ALIGNED : 0,
                            .a = element,
                            .b = NO_REF,
                            .c = NO_REF,
                            .imm = {position}};
}

Ref k_load(Kernel *k, const Buffer *buffer, Size address, int lanes) {
    pf_instruction load = access(k, PF_OP_LOAD, buffer, address, lanes);
    load.dtype = storage_dtype(buffer->plan.dtype);
    load.lanes = lanes;
    const int bytes = dtype_bytes(buffer->plan.dtype);
    const bool is_near = k_dtype(k, load.a) == PF_INT32 &&
                         (bytes <= 2 || size_range(buffer->plan.count).max <= UINT32_MAX / bytes);
    load.flags |=
        is_near && load.flags & PF_ALIGNED && buffer->space == PF_SPACE_GLOBAL ? PF_NEAR : 0;
    return k_instruction(k, load);
}

void k_store(Kernel *k, const Buffer *buffer, Size address, Ref value) {
    ENSURE(k_dtype(k, value) == storage_dtype(buffer->plan.dtype));
    pf_instruction store = access(k, PF_OP_STORE, buffer, address, k_lanes(k, value));
    store.b = value;
    append(k, store);
    k->memory_epoch++;
}

void k_prefetch(Kernel *k, const Buffer *buffer, Size address, int64_t count, bool soon) {
    enum { CACHE_LINE = 64 };
    for (int64_t done = 0; done < count; done += CACHE_LINE / dtype_bytes(buffer->plan.dtype)) {
        pf_instruction prefetch = access(k, PF_OP_PREFETCH, buffer, size_plus(address, done), 1);
        prefetch.flags |= soon ? PF_SOON : 0;
        append(k, prefetch);
    }
}

void k_barrier(Kernel *k) {
    statement(k, PF_OP_BARRIER, NO_REF, NO_REF);
    k->memory_epoch++;
}

void k_local_barrier(Kernel *k) {
    k_barrier(k);
    k->code.items[k->code.count - 1].flags = PF_LOCAL_ONLY;
}

Ref k_load_matrices(Kernel *k, const Buffer *array, Size row, bool transposed) {
    pf_instruction load = access(k, PF_OP_LOAD_MATRICES, array, row, 1);
    load.dtype = PF_UINT16;
    load.lanes = 8;
    load.flags = transposed ? PF_TRANSPOSED : 0;
    return k_instruction(k, load);
}

void k_copy_async(Kernel *k, const Buffer *array, Size to, const Buffer *buffer, Size from) {
    const int lanes = 16 / dtype_bytes(buffer->plan.dtype);
    pf_instruction copy = access(k, PF_OP_COPY_ASYNC, array, to, lanes);
    copy.b = k_load(k, buffer, from, lanes);
    append(k, copy);
    k->memory_epoch++;
}

void k_await_copies(Kernel *k, int pending) {
    append(k, (pf_instruction){PF_OP_AWAIT_COPIES, .a = NO_REF, .b = NO_REF, .c = NO_REF,
                               .imm = {pending}});
    k->memory_epoch++;
}

void k_schedule_fence(Kernel *k) {
    if (k->g->device->features & PF_HAS_SCHEDULE_FENCE) {
        statement(k, PF_OP_SCHEDULE_FENCE, NO_REF, NO_REF);
    }
}

static Size open_loop(Kernel *k, const Size bounds[3], Size limit, pf_unroll unroll) {
    DType dtype = k_index_dtype(k, size_add(size_add(bounds[0], bounds[1]), bounds[2]));
    Ref operands[3];
    for (int i = 0; i < 3; i++) {
        operands[i] = size_is_constant(bounds[i]) ? k_integer(k, dtype, bounds[i].constant)
                                                  : k_cast(k, k_index(k, bounds[i]), dtype);
    }
    open_block(k);
    k->memory_epoch++;
    Ref loop = append(
        k,
        (pf_instruction){PF_OP_LOOP, dtype, 1, 0, operands[0], operands[1], operands[2], {unroll}});
    return k_name(k, loop, limit);
}

Size k_loop(Kernel *k, Size count, pf_unroll unroll) {
    if (size_is(count, 1)) {
        PUSH(k->arena, k->blocks, -1);
        return size_of(0);
    }
    return open_loop(k, (Size[]){size_of(0), count, size_of(1)}, count, unroll);
}

Size k_loop_between(Kernel *k, Size start, Size end, Size step, Size limit) {
    return open_loop(k, (Size[]){start, end, step}, limit, PF_UNROLL_NEVER);
}

void k_if_true(Kernel *k, Ref condition) {
    ENSURE(k_dtype(k, condition) == PF_BOOL && k_lanes(k, condition) == 1);
    statement(k, PF_OP_IF, condition, NO_REF);
    open_block(k);
}

void k_if(Kernel *k, Size condition) {
    if (size_is(condition, 1)) {
        PUSH(k->arena, k->blocks, -1);
    } else {
        k_if_true(k, k_condition(k, condition));
    }
}

static void close_level(Kernel *k, pf_op op) {
    int block = k->blocks.items[--k->blocks.count];
    ENSURE(block > 0 || (block < 0 && op == PF_OP_END));
    if (block > 0) {
        k->block_open.items[block] = false;
        statement(k, op, NO_REF, NO_REF);
    }
}

void k_else(Kernel *k) {
    close_level(k, PF_OP_ELSE);
    open_block(k);
}

void k_end(Kernel *k) {
    close_level(k, PF_OP_END);
}

void k_loops(Kernel *k, const Loops *loops, Substitution *point) {
    EACH(loop, *loops) {
        substitution_add(point, *loop, k_loop(k, (*loop)->limit, PF_UNROLL_NEVER));
    }
}

int k_depth(const Kernel *k) {
    return k->blocks.count;
}

void k_end_until(Kernel *k, int depth) {
    while (k->blocks.count > depth) {
        k_end(k);
    }
}
