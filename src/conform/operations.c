/* A kernel for each dtype with every operation on it, run over awkward values. */
#include "conform/kernels.h"

#include <float.h>
#include <math.h>
#include <string.h>

static const DType dtypes[] = {PF_UINT8, PF_INT8,   PF_UINT16, PF_INT16,   PF_UINT32,
                               PF_INT32, PF_UINT64, PF_INT64,  PF_FLOAT32, PF_FLOAT64};
static const double reals[] = {0.0,  -0.0, 1,      -1,    0.5,         -2.5, 3.5,      0.1,
                               1e-6, 17.3, -0.875, 65520, 1 + 0x1p-11, NAN,  INFINITY, -INFINITY};

enum { DTYPES = COUNT_OF(dtypes), ROUNDS = 16, INPUTS = 64, MAX_RESULTS = 64, MAX_LANES = 16 };

typedef struct Kept {
    int value, d, slot;
} Kept;

/* Memory d is the input of dtypes[d], and memory dtype_count + d its output. Each group is one
 * round, which starts at another element. */
typedef struct Maker {
    Draft *draft;
    const pf_device_info *device;
    int lanes, round;
    int dtype_count; /* without float64 on a device that lacks it */
    int a[DTYPES], b[DTYPES], mask[DTYPES];
    int result_count[DTYPES];
    VEC(Kept) kept; /* in order, so that a fault is reported before what follows from it */
} Maker;

typedef struct Variant {
    DType dtype;
    int lanes;
} Variant;

static int position_of(DType dtype) {
    int d = 0;
    while (d < DTYPES - 1 && dtypes[d] != dtype) {
        d++;
    }
    return d;
}

static int usual_lanes(const pf_device_info *device, DType dtype) {
    const int vector_bytes = device->kind == PF_DEVICE_CPU ? device->vector_bytes : 16;
    return vector_bytes / (dtype_bytes(dtype) > 4 ? 8 : 4);
}

static void fill_input(DType dtype, uint8_t *data) {
    const int64_t least = dtype_is_float(dtype) ? 0 : dtype_least(dtype);
    const int64_t greatest = dtype_is_float(dtype) ? 0 : dtype_greatest(dtype);
    const int64_t integers[] = {0, 1, -1, least, greatest, 7, least + 1, -100};
    uint64_t seed = 1;
    for (int i = 0; i < INPUTS; i++, data += dtype_bytes(dtype)) {
        const int pick = i < COUNT_OF(reals) ? i : (int)(next_random(&seed) % COUNT_OF(reals));
        if (dtype_is_float(dtype)) {
            element_set_real(dtype, data, reals[pick]);
        } else {
            element_set_integer(dtype, data,
                                pick < COUNT_OF(integers) ? integers[pick] : (int64_t)(seed >> 1));
        }
    }
}

static int offset_by_round(const Maker *m, int start, int step) {
    const int scaled = draft_like(m->draft, PF_OP_MUL, m->round, draft_index(m->draft, step));
    return draft_like(m->draft, PF_OP_ADD, scaled, draft_index(m->draft, start));
}

static void keep(Maker *m, int value) {
    const int stored = m->draft->code.items[value].dtype == PF_BOOL
                           ? draft_cast(m->draft, value, PF_UINT8)
                           : value;
    const int d = position_of(m->draft->code.items[stored].dtype);
    ENSURE(m->result_count[d] < MAX_RESULTS);
    const int slot = m->result_count[d]++;
    PUSH(m->draft->arena, m->kept, (Kept){value, d, slot});
    draft_store(m->draft, m->dtype_count + d,
                offset_by_round(m, slot * ROUNDS * MAX_LANES, MAX_LANES), stored);
}

static int constant(const Maker *m, int d, double value) {
    return draft_constant(m->draft, dtypes[d], m->lanes, value);
}

static int choose(const Maker *m, int mask, int yes, int no) {
    return draft_op(m->draft, PF_OP_SELECT, m->draft->code.items[yes].dtype, m->lanes, mask, yes,
                    no, 0);
}

static void add_integer_operations(Maker *m, int d) {
    Draft *draft = m->draft;
    const int a = m->a[d], b = m->b[d];
    for (pf_op op = PF_OP_AND; op <= PF_OP_NOT; op++) {
        keep(m, draft_like(draft, op, a, op == PF_OP_NOT ? UNUSED : b));
    }
    const int count =
        draft_like(draft, PF_OP_AND, b, constant(m, d, 8 * dtype_bytes(dtypes[d]) - 1));
    keep(m, draft_like(draft, PF_OP_SHL, a, count));
    keep(m, draft_like(draft, PF_OP_SHR, a, count));
    const int even = draft_like(draft, PF_OP_AND, b, constant(m, d, -2));
    const int divisor = draft_like(draft, PF_OP_OR, even, constant(m, d, 2));
    keep(m, draft_like(draft, PF_OP_DIV, a, divisor));
    keep(m, draft_like(draft, PF_OP_REM, a, divisor));
    /* True only where the sum wraps, which a compiler that assumes no overflow denies. */
    keep(m, draft_like(draft, PF_OP_LT, draft_like(draft, PF_OP_ADD, a, constant(m, d, 1)), a));
    const int64_t limits[] = {dtype_least(dtypes[d]), dtype_greatest(dtypes[d])};
    for (int i = 0; i < COUNT_OF(limits); i++) {
        keep(m, draft_like(draft, PF_OP_MAX, a,
                           draft_op(draft, PF_OP_CONST, dtypes[d], m->lanes, UNUSED, UNUSED, UNUSED,
                                    limits[i])));
    }
}

static void add_real_operations(Maker *m, int d) {
    Draft *draft = m->draft;
    const int a = m->a[d], b = m->b[d];
    keep(m, draft_like(draft, PF_OP_DIV, a, b));
    keep(m, draft_like(draft, PF_OP_REM, a, b));
    /* Inlined lane by lane at every width, these would take minutes to compile. */
    const bool in_full = m->lanes <= 2 || m->lanes == usual_lanes(m->device, dtypes[d]);
    for (pf_op op = PF_OP_FABS; op <= (in_full ? PF_OP_NEXTAFTER : PF_OP_SQRT); op++) {
        keep(m, draft_like(draft, op, a, op < PF_OP_POW ? UNUSED : b));
    }
    /* Not 0 if contracted. */
    keep(m, draft_like(draft, PF_OP_SUB, draft_like(draft, PF_OP_MUL, a, b),
                       draft_like(draft, PF_OP_MUL, b, a)));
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
        const int size = draft_like(draft, PF_OP_FABS, a, UNUSED);
        in_range = draft_like(draft, PF_OP_MIN, size, constant(m, d, 99.9));
    }
    keep(m, draft_cast(draft, a, PF_BOOL));
    for (int e = 0; e < m->dtype_count; e++) {
        keep(m, draft_cast(draft, dtype_is_float(dtypes[e]) ? a : in_range, dtypes[e]));
        if (e != d && dtype_bytes(dtypes[e]) == dtype_bytes(dtypes[d])) {
            keep(m, draft_op(draft, PF_OP_BITCAST, dtypes[e], m->lanes, a, UNUSED, UNUSED, 0));
        }
    }
    if (dtypes[d] == PF_UINT16) {
        keep(m, draft_op(draft, PF_OP_HALF_TO_FLOAT, PF_FLOAT32, m->lanes, a, UNUSED, UNUSED, 0));
    }
    if (dtypes[d] == PF_FLOAT32) {
        const int number = choose(m, draft_like(draft, PF_OP_EQ, a, a), a, constant(m, d, 2049));
        keep(m,
             draft_op(draft, PF_OP_FLOAT_TO_HALF, PF_UINT16, m->lanes, number, UNUSED, UNUSED, 0));
    }
}

/* Masks of one width meet values and masks of the others. */
static void add_masks(Maker *m, int d) {
    Draft *draft = m->draft;
    const int mask = m->mask[d];
    for (int e = 1; e < m->dtype_count; e += 2) {
        keep(m, choose(m, m->mask[e], m->a[d], m->b[d]));
        const pf_op op = PF_OP_AND + (d + e / 2) % 3;
        keep(m, draft_like(draft, op, draft_like(draft, PF_OP_NOT, mask, UNUSED), m->mask[e]));
    }
    const int truth = draft_constant(draft, PF_BOOL, m->lanes, d % 2);
    keep(m, choose(m, m->mask[(d + 3) % m->dtype_count], mask, truth));
    keep(m, draft_cast(draft, m->mask[m->dtype_count - 1 - d], dtypes[d]));
}

static void add_shuffles(Maker *m, int a, int b) {
    Draft *draft = m->draft;
    const DType dtype = draft->code.items[a].dtype;
    const int lanes = m->lanes, half = lanes / 2;
    const int last = draft_op(draft, PF_OP_EXTRACT, dtype, 1, a, UNUSED, UNUSED, lanes - 1);
    keep(m, draft_op(draft, PF_OP_SPLAT, dtype, lanes, last, UNUSED, UNUSED, 0));
    keep(m, draft_op(draft, PF_OP_CONCAT, dtype, 2, last,
                     draft_op(draft, PF_OP_EXTRACT, dtype, 1, b, UNUSED, UNUSED, 0), UNUSED, 0));
    const int high = draft_op(draft, PF_OP_EXTRACT, dtype, half, a, UNUSED, UNUSED, half);
    const int low = draft_op(draft, PF_OP_EXTRACT, dtype, half, b, UNUSED, UNUSED, 0);
    keep(m, draft_op(draft, PF_OP_CONCAT, dtype, lanes, high, low, UNUSED, 0));
    const uint64_t order = 0xf3a01c5b7e9246d8 & 0x1111111111111111 * (uint64_t)(lanes - 1);
    keep(m, draft_op(draft, PF_OP_PERMUTE, dtype, lanes, a, UNUSED, UNUSED, (int64_t)order));
}

static void add_operations(Maker *m, int d) {
    static const pf_op binary[] = {PF_OP_ADD, PF_OP_SUB, PF_OP_MUL, PF_OP_MIN, PF_OP_MAX,
                                   PF_OP_EQ,  PF_OP_NE,  PF_OP_LT,  PF_OP_LE};
    Draft *draft = m->draft;
    const int a = m->a[d], b = m->b[d];
    for (int i = 0; i < COUNT_OF(binary); i++) {
        keep(m, draft_like(draft, binary[i], a, b));
    }
    keep(m, draft_like(draft, PF_OP_NEG, draft_like(draft, PF_OP_NEG, constant(m, d, -3), UNUSED),
                       UNUSED));
    keep(m, draft_like(draft, PF_OP_NEG, a, UNUSED));
    keep(m, draft_op(draft, PF_OP_FMA, dtypes[d], m->lanes, a, constant(m, d, 2), b, 0));
    (dtype_is_float(dtypes[d]) ? add_real_operations : add_integer_operations)(m, d);
    add_conversions(m, d);
    add_masks(m, d);
    if (m->lanes > 1) {
        add_shuffles(m, a, d % 2 ? b : constant(m, d, 5));
        add_shuffles(m, m->mask[d], m->mask[m->dtype_count - 1 - d]);
    }
}

static Maker *make(Draft *draft, const pf_device_info *device, DType subject, int lanes) {
    draft->groups = ROUNDS;
    Maker *m = NEW(draft->arena, Maker);
    *m = (Maker){draft, device, lanes, draft_leaf(draft, PF_OP_GROUP_ID, PF_INT32, 0),
                 DTYPES - !(device->features & PF_HAS_FLOAT64)};
    for (int d = 0; d < m->dtype_count; d++) {
        draft_memory(draft, PF_SPACE_GLOBAL, dtypes[d], INPUTS, false);
        fill_input(dtypes[d], draft->data.items[d]);
        m->a[d] = draft_load(draft, d, m->round, lanes);
        m->b[d] = draft_load(draft, d, offset_by_round(m, 1, 3), lanes);
        m->mask[d] = draft_like(draft, PF_OP_LT, m->a[d], m->b[d]);
    }
    for (int d = 0; d < m->dtype_count; d++) {
        draft_memory(draft, PF_SPACE_GLOBAL, dtypes[d], (int64_t)MAX_RESULTS * ROUNDS * MAX_LANES,
                     true);
    }
    add_operations(m, position_of(subject));
    return m;
}

void draft_operations(Draft *draft, const pf_device_info *device, DType dtype, int lanes) {
    make(draft, device, dtype, lanes);
}

/* What OpenCL C allows in float32, for a device that says that it takes these liberties. */
static bool is_within_claims(uint32_t features, pf_op op, double got, double want) {
    if ((features & PF_FLUSHES_FLOAT32) && fabs(want) < FLT_MIN &&
        (got == 0 || (op == PF_OP_NEXTAFTER && want != 0 && got == copysign(FLT_MIN, want)))) {
        return want != 0 || op == PF_OP_NEXTAFTER;
    }
    if (!(features & PF_APPROXIMATES_FLOAT32) || !isnormal(want)) {
        return false;
    }
    /* Half a unit more than it allows, since `want` is itself rounded. */
    const double units = op == PF_OP_DIV ? 3 : op == PF_OP_SQRT ? 3.5 : 0;
    return fabs(got - want) <= units * ldexp(FLT_EPSILON, ilogb(want));
}

static bool agree(uint32_t features, pf_op op, DType dtype, const uint8_t *got,
                  const uint8_t *want) {
    if (memcmp(got, want, (size_t)dtype_bytes(dtype)) == 0) {
        return true;
    }
    const double x = element_real(dtype, got), y = element_real(dtype, want);
    if ((isnan(x) && isnan(y)) || (dtype == PF_FLOAT32 && is_within_claims(features, op, x, y))) {
        return true;
    }
    /* OpenCL allows library functions up to 16 units in the last place. */
    const double unit = dtype == PF_FLOAT32 ? FLT_EPSILON : DBL_EPSILON;
    const double scale =
        op == PF_OP_LGAMMA ? fmax(fabs(y), 1) : fabs(y); /* no bound at its roots */
    return op >= PF_OP_EXP && op <= PF_OP_HYPOT && isfinite(y) && fabs(x - y) <= 16 * unit * scale;
}

static const char *op_name(pf_op op) {
#define N(name) [PF_OP_##name] = #name
    static const char *const names[] = {N(CONST),
                                        N(SPLAT),
                                        N(EXTRACT),
                                        N(CONCAT),
                                        N(PERMUTE),
                                        N(CAST),
                                        N(BITCAST),
                                        N(HALF_TO_FLOAT),
                                        N(FLOAT_TO_HALF),
                                        N(ADD),
                                        N(SUB),
                                        N(MUL),
                                        N(DIV),
                                        N(REM),
                                        N(NEG),
                                        N(FMA),
                                        N(MIN),
                                        N(MAX),
                                        N(AND),
                                        N(OR),
                                        N(XOR),
                                        N(NOT),
                                        N(SHL),
                                        N(SHR),
                                        N(EQ),
                                        N(NE),
                                        N(LT),
                                        N(LE),
                                        N(SELECT),
                                        N(FABS),
                                        N(FLOOR),
                                        N(CEIL),
                                        N(TRUNC),
                                        N(RINT),
                                        N(SQRT),
                                        N(EXP),
                                        N(EXPM1),
                                        N(LOG),
                                        N(LOG1P),
                                        N(LOG2),
                                        N(LOG10),
                                        N(SIN),
                                        N(COS),
                                        N(TAN),
                                        N(ASIN),
                                        N(ACOS),
                                        N(ATAN),
                                        N(SINH),
                                        N(COSH),
                                        N(TANH),
                                        N(ASINH),
                                        N(ACOSH),
                                        N(ATANH),
                                        N(ERF),
                                        N(ERFC),
                                        N(LGAMMA),
                                        N(POW),
                                        N(ATAN2),
                                        N(HYPOT),
                                        N(COPYSIGN),
                                        N(NEXTAFTER)};
#undef N
    return names[op];
}

static const char *element_text(Arena *arena, DType dtype, const void *element) {
    if (dtype_is_float(dtype)) {
        return string_printf(arena, "%.17g", element_real(dtype, element));
    }
    return string_printf(arena, dtype == PF_UINT64 ? "%llu" : "%lld",
                         (long long)element_integer(dtype, element));
}

static void compare(const Maker *m, const Draft *expected, Kept kept) {
    const DType dtype = dtypes[kept.d];
    const pf_instruction *code = &m->draft->code.items[kept.value];
    const int start = kept.slot * ROUNDS * MAX_LANES * dtype_bytes(dtype);
    const uint8_t *got = (uint8_t *)m->draft->data.items[m->dtype_count + kept.d] + start;
    const uint8_t *want = (uint8_t *)expected->data.items[m->dtype_count + kept.d] + start;
    for (int i = 0; i < ROUNDS * MAX_LANES; i++) {
        if (!agree(m->device->features, code->op, dtype, got, want)) {
            fail(PF_MISMATCH, "PF_OP_%s gave the %s %s in lane %d of group %d, not %s",
                 op_name(code->op), dtype_name(code->dtype),
                 element_text(expected->arena, dtype, got), i % MAX_LANES, i / MAX_LANES,
                 element_text(expected->arena, dtype, want));
        }
        got += dtype_bytes(dtype);
        want += dtype_bytes(dtype);
    }
}

static Maker *make_for(const PlanCheck *check) {
    const Variant *variant = check->variant;
    Draft *draft = NEW(check->suite->arena, Draft);
    draft->arena = check->suite->arena;
    return make(draft, &check->suite->device->info, variant->dtype, variant->lanes);
}

static void prepare(PlanCheck *check) {
    Maker *m = check->state = make_for(check);
    check_take_draft(check, m->draft);
}

static void verify(const PlanCheck *check) {
    const Maker *expected = make_for(check);
    for (int round = 0; round < ROUNDS; round++) {
        draft_interpret(expected->draft, round);
    }
    EACH(kept, expected->kept) {
        compare(check->state, expected->draft, *kept);
    }
}

static PlanCheck operations_check(const Suite *suite, DType dtype, int lanes) {
    const bool lacks = dtype == PF_FLOAT64 && !(suite->device->info.features & PF_HAS_FLOAT64);
    return (PlanCheck){string_printf(suite->arena, "%s, %d lane%s", dtype_name(dtype), lanes,
                                     lanes > 1 ? "s" : ""),
                       lacks ? "float64" : NULL, prepare, verify,
                       arena_copy(suite->arena, &(Variant){dtype, lanes}, 1, sizeof(Variant))};
}

/* Every dtype as a scalar and in the device's vectors; and every width in float32. */
void check_operations(Suite *suite) {
    VEC(PlanCheck) checks = {0};
    for (int d = 0; d < DTYPES; d++) {
        const int usual = usual_lanes(&suite->device->info, dtypes[d]);
        for (int lanes = 1; lanes <= MAX_LANES; lanes *= 2) {
            if (lanes == 1 || lanes == usual || dtypes[d] == PF_FLOAT32) {
                PUSH(suite->arena, checks, operations_check(suite, dtypes[d], lanes));
            }
        }
    }
    suite_start_group(suite, "operations");
    run_plan_checks(suite, checks.items, checks.count);
}
