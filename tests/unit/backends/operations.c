/* A kernel for each dtype with every operation on it, run over awkward values. */
#include "backends/rig.h"

#include <float.h>
#include <math.h>
#include <string.h>

static const DType dtypes[] = {PF_UINT8, PF_INT8,   PF_UINT16, PF_INT16,   PF_UINT32,
                               PF_INT32, PF_UINT64, PF_INT64,  PF_FLOAT32, PF_FLOAT64};
static const double reals[] = {0.0,  -0.0, 1,      -1,    0.5,         -2.5, 3.5,      0.1,
                               1e-6, 17.3, -0.875, 65520, 1 + 0x1p-11, NAN,  INFINITY, -INFINITY};

enum { DTYPES = COUNT_OF(dtypes), ROUNDS = 16, INPUTS = 64, MAX_RESULTS = 64, MAX_LANES = 16 };

/* Memory d is the input of dtypes[d], and memory DTYPES + d its output. Each group is one round,
 * which starts at another element. */
typedef struct Maker {
    Draft *draft;
    int lanes, round;
    int a[DTYPES], b[DTYPES], mask[DTYPES];
    int results[DTYPES][MAX_RESULTS], result_count[DTYPES];
} Maker;

static void fill_input(DType dtype, uint8_t *data) {
    const int64_t least = dtype_is_float(dtype) ? 0 : dtype_least(dtype);
    const int64_t greatest = dtype_is_float(dtype) ? 0 : dtype_greatest(dtype);
    const int64_t integers[] = {0, 1, -1, least, greatest, 7, least + 1, -100};
    uint64_t seed = 1;
    for (int i = 0; i < INPUTS; i++, data += dtype_bytes(dtype)) {
        const int64_t pick =
            i < COUNT_OF(reals) ? i : random_between(&seed, 0, COUNT_OF(reals) - 1);
        if (dtype_is_float(dtype)) {
            element_set_real(dtype, data, reals[pick]);
        } else {
            element_set_integer(dtype, data,
                                pick < COUNT_OF(integers) ? integers[pick] : (int64_t)(seed >> 1));
        }
    }
}

static int offset_by_round(const Maker *m, int start, int step) {
    const int scaled = emit_like(m->draft, PF_OP_MUL, m->round, emit_index(m->draft, step));
    return emit_like(m->draft, PF_OP_ADD, scaled, emit_index(m->draft, start));
}

static void keep(Maker *m, int value) {
    const int stored =
        m->draft->code.items[value].dtype == PF_BOOL ? emit_cast(m->draft, value, PF_UINT8) : value;
    int d = 0;
    while (dtypes[d] != m->draft->code.items[stored].dtype) {
        d++;
    }
    ck_assert_int_lt(m->result_count[d], MAX_RESULTS);
    const int slot = m->result_count[d]++;
    m->results[d][slot] = value;
    emit_store(m->draft, DTYPES + d, offset_by_round(m, slot * ROUNDS * MAX_LANES, MAX_LANES),
               stored);
}

static int constant(const Maker *m, int d, double value) {
    return emit_constant(m->draft, dtypes[d], m->lanes, value);
}

static int choose(const Maker *m, int mask, int yes, int no) {
    return emit(m->draft, PF_OP_SELECT, m->draft->code.items[yes].dtype, m->lanes, mask, yes, no,
                0);
}

static void add_integer_operations(Maker *m, int d) {
    Draft *draft = m->draft;
    const int a = m->a[d], b = m->b[d];
    for (pf_op op = PF_OP_AND; op <= PF_OP_NOT; op++) {
        keep(m, emit_like(draft, op, a, op == PF_OP_NOT ? NONE : b));
    }
    const int count =
        emit_like(draft, PF_OP_AND, b, constant(m, d, 8 * dtype_bytes(dtypes[d]) - 1));
    keep(m, emit_like(draft, PF_OP_SHL, a, count));
    keep(m, emit_like(draft, PF_OP_SHR, a, count));
    const int even = emit_like(draft, PF_OP_AND, b, constant(m, d, -2));
    const int divisor = emit_like(draft, PF_OP_OR, even, constant(m, d, 2));
    keep(m, emit_like(draft, PF_OP_DIV, a, divisor));
    keep(m, emit_like(draft, PF_OP_REM, a, divisor));
    /* True only where the sum wraps, which a compiler that assumes no overflow denies. */
    keep(m, emit_like(draft, PF_OP_LT, emit_like(draft, PF_OP_ADD, a, constant(m, d, 1)), a));
    const int64_t limits[] = {dtype_least(dtypes[d]), dtype_greatest(dtypes[d])};
    for (int i = 0; i < COUNT_OF(limits); i++) {
        keep(m,
             emit_like(draft, PF_OP_MAX, a,
                       emit(draft, PF_OP_CONST, dtypes[d], m->lanes, NONE, NONE, NONE, limits[i])));
    }
}

static void add_real_operations(Maker *m, int d) {
    Draft *draft = m->draft;
    const int a = m->a[d], b = m->b[d];
    keep(m, emit_like(draft, PF_OP_DIV, a, b));
    keep(m, emit_like(draft, PF_OP_REM, a, b));
    for (pf_op op = PF_OP_FABS; op <= PF_OP_NEXTAFTER; op++) {
        keep(m, emit_like(draft, op, a, op < PF_OP_POW ? NONE : b));
    }
    /* Not 0 if contracted. */
    keep(m, emit_like(draft, PF_OP_SUB, emit_like(draft, PF_OP_MUL, a, b),
                      emit_like(draft, PF_OP_MUL, b, a)));
    const double constants[] = {-0.0, NAN, -INFINITY, 1.0 / 3, 1e-310, 0x1p-149, FLT_MAX, 1e22, -3};
    for (int i = 0; i < COUNT_OF(constants); i++) {
        keep(m, constant(m, d, constants[i]));
    }
}

static void add_conversions(Maker *m, int d) {
    Draft *draft = m->draft;
    const int a = m->a[d];
    int in_range = a;
    if (dtype_is_float(dtypes[d])) {
        const int size = emit_like(draft, PF_OP_FABS, a, NONE);
        in_range = emit_like(draft, PF_OP_MIN, size, constant(m, d, 99.9));
    }
    keep(m, emit_cast(draft, a, PF_BOOL));
    for (int e = 0; e < DTYPES; e++) {
        keep(m, emit_cast(draft, dtype_is_float(dtypes[e]) ? a : in_range, dtypes[e]));
        if (e != d && dtype_bytes(dtypes[e]) == dtype_bytes(dtypes[d])) {
            keep(m, emit(draft, PF_OP_BITCAST, dtypes[e], m->lanes, a, NONE, NONE, 0));
        }
    }
    if (dtypes[d] == PF_UINT16) {
        keep(m, emit(draft, PF_OP_HALF_TO_FLOAT, PF_FLOAT32, m->lanes, a, NONE, NONE, 0));
    }
    if (dtypes[d] == PF_FLOAT32) {
        const int number = choose(m, emit_like(draft, PF_OP_EQ, a, a), a, constant(m, d, 2049));
        keep(m, emit(draft, PF_OP_FLOAT_TO_HALF, PF_UINT16, m->lanes, number, NONE, NONE, 0));
    }
}

/* Masks of one width meet values and masks of the others. */
static void add_masks(Maker *m, int d) {
    Draft *draft = m->draft;
    const int mask = m->mask[d];
    for (int e = 1; e < DTYPES; e += 2) {
        keep(m, choose(m, m->mask[e], m->a[d], m->b[d]));
        const pf_op op = PF_OP_AND + (d + e / 2) % 3;
        keep(m, emit_like(draft, op, emit_like(draft, PF_OP_NOT, mask, NONE), m->mask[e]));
    }
    const int truth = emit_constant(draft, PF_BOOL, m->lanes, d % 2);
    keep(m, choose(m, m->mask[(d + 3) % DTYPES], mask, truth));
    keep(m, emit_cast(draft, m->mask[DTYPES - 1 - d], dtypes[d]));
}

static void add_shuffles(Maker *m, int a, int b) {
    Draft *draft = m->draft;
    const DType dtype = draft->code.items[a].dtype;
    const int lanes = m->lanes, half = lanes / 2;
    const int last = emit(draft, PF_OP_EXTRACT, dtype, 1, a, NONE, NONE, lanes - 1);
    keep(m, emit(draft, PF_OP_SPLAT, dtype, lanes, last, NONE, NONE, 0));
    keep(m, emit(draft, PF_OP_CONCAT, dtype, 2, last,
                 emit(draft, PF_OP_EXTRACT, dtype, 1, b, NONE, NONE, 0), NONE, 0));
    const int high = emit(draft, PF_OP_EXTRACT, dtype, half, a, NONE, NONE, half);
    const int low = emit(draft, PF_OP_EXTRACT, dtype, half, b, NONE, NONE, 0);
    keep(m, emit(draft, PF_OP_CONCAT, dtype, lanes, high, low, NONE, 0));
    const uint64_t order = 0xf3a01c5b7e9246d8 & 0x1111111111111111 * (uint64_t)(lanes - 1);
    keep(m, emit(draft, PF_OP_PERMUTE, dtype, lanes, a, NONE, NONE, (int64_t)order));
}

static void add_operations(Maker *m, int d) {
    static const pf_op binary[] = {PF_OP_ADD, PF_OP_SUB, PF_OP_MUL, PF_OP_MIN, PF_OP_MAX,
                                   PF_OP_EQ,  PF_OP_NE,  PF_OP_LT,  PF_OP_LE};
    Draft *draft = m->draft;
    const int a = m->a[d], b = m->b[d];
    for (int i = 0; i < COUNT_OF(binary); i++) {
        keep(m, emit_like(draft, binary[i], a, b));
    }
    keep(m,
         emit_like(draft, PF_OP_NEG, emit_like(draft, PF_OP_NEG, constant(m, d, -3), NONE), NONE));
    keep(m, emit_like(draft, PF_OP_NEG, a, NONE));
    keep(m, emit(draft, PF_OP_FMA, dtypes[d], m->lanes, a, constant(m, d, 2), b, 0));
    (dtype_is_float(dtypes[d]) ? add_real_operations : add_integer_operations)(m, d);
    add_conversions(m, d);
    add_masks(m, d);
    if (m->lanes > 1) {
        add_shuffles(m, a, d % 2 ? b : constant(m, d, 5));
        add_shuffles(m, m->mask[d], m->mask[DTYPES - 1 - d]);
    }
}

static Maker *make(Draft *draft, int lanes, int subject) {
    Maker *m = NEW(test_arena, Maker);
    *draft = (Draft){.groups = ROUNDS};
    *m = (Maker){draft, lanes, emit(draft, PF_OP_GROUP_ID, PF_INT32, 1, NONE, NONE, NONE, 0)};
    for (int d = 0; d < DTYPES; d++) {
        add_memory(draft, PF_GLOBAL, dtypes[d], INPUTS, false);
        fill_input(dtypes[d], draft->data.items[d]);
        m->a[d] = emit_load(draft, d, m->round, lanes);
        m->b[d] = emit_load(draft, d, offset_by_round(m, 1, 3), lanes);
        m->mask[d] = emit_like(draft, PF_OP_LT, m->a[d], m->b[d]);
    }
    for (int d = 0; d < DTYPES; d++) {
        add_memory(draft, PF_GLOBAL, dtypes[d], (int64_t)MAX_RESULTS * ROUNDS * MAX_LANES, true);
    }
    add_operations(m, subject);
    return m;
}

static bool agree(pf_op op, DType dtype, const uint8_t *got, const uint8_t *want) {
    if (memcmp(got, want, (size_t)dtype_bytes(dtype)) == 0) {
        return true;
    }
    const double x = element_real(dtype, got), y = element_real(dtype, want);
    if (isnan(x) && isnan(y)) {
        return true;
    }
    /* OpenCL allows library functions up to 16 units in the last place. */
    const double unit = dtype == PF_FLOAT32 ? FLT_EPSILON : DBL_EPSILON;
    return op >= PF_OP_EXP && op <= PF_OP_HYPOT && isfinite(y) &&
           fabs(x - y) <= 16 * unit * fabs(y);
}

static void compare(const Maker *m, const Draft *expected, int d) {
    const DType dtype = dtypes[d];
    const uint8_t *got = m->draft->data.items[DTYPES + d], *want = expected->data.items[DTYPES + d];
    for (int i = 0; i < m->result_count[d] * ROUNDS * MAX_LANES; i++) {
        const int value = m->results[d][i / (ROUNDS * MAX_LANES)];
        const pf_op op = m->draft->code.items[value].op;
        if (!agree(op, dtype, got, want)) {
            ck_abort_msg("v%d (operation %d, %s, round %d, lane %d of %d) is %.17g, not %.17g",
                         value, op, dtype_name(dtype), i / MAX_LANES % ROUNDS, i % MAX_LANES,
                         m->lanes, element_real(dtype, got), element_real(dtype, want));
        }
        got += dtype_bytes(dtype);
        want += dtype_bytes(dtype);
    }
}

static void compare_with_host(const Maker *m, int subject) {
    Draft expected;
    make(&expected, m->lanes, subject);
    for (int round = 0; round < ROUNDS; round++) {
        expected.code.items[m->round].op = PF_OP_CONST;
        expected.code.items[m->round].imm.integer = round;
        run_on_host(&expected);
    }
    for (int d = 0; d < DTYPES; d++) {
        compare(m, &expected, d);
    }
}

void draft_operations(Draft drafts[OPERATION_DRAFTS], int lanes) {
    for (int d = 0; d < DTYPES; d++) {
        make(&drafts[d], lanes, d);
    }
}

void check_operations(Rig *rig, int lanes) {
    Draft drafts[DTYPES];
    const Maker *makers[DTYPES];
    for (int d = 0; d < DTYPES; d++) {
        makers[d] = make(&drafts[d], lanes, d);
    }
    rig_run(rig, drafts, DTYPES);
    for (int d = 0; d < DTYPES; d++) {
        compare_with_host(makers[d], d);
    }
}
