#include "files.h"
#include "frontend/cursor.h"
#include "frontend/expression.h"
#include "support.h"

#include <string.h>

#define S "Symbol('s0', positive=True, integer=True)"
#define X "L['x'].size()[1]"

static bool symbol_s0(void *data, const char *name, Size *value) {
    *value = size_of_atom(data);
    return string_equal(name, "s0");
}

static bool source_x(void *data, const Subscript *path, int length, Size *value) {
    *value = size_of_atom(data);
    return length == 3 && string_equal(path[0].name, "x") && string_equal(path[1].name, "size()") &&
           !path[2].name && path[2].index == 1;
}

static Symbol *new_s0(Arena *arena) {
    return symbol_new(size_pool_new(arena), "s0", (Range){1, INT64_MAX});
}

static bool parse(Arena *arena, Symbol *s0, const char *text, Size *size) {
    return expression_parse(arena, text, &(Vocabulary){symbol_s0, source_x, s0}, size);
}

/* The values are Python's, for s0 = 5 and s0 = 6. */
static const struct {
    const char *text;
    int64_t at_five, at_six;
} cases[] = {
    {"Add(Mul(Integer(2), " S "), Integer(-1), Pow(" S ", Integer(2)))", 34, 47},
    {"FloorDiv(Add(" S ", Integer(-8)), Integer(2))", -2, -1},
    {"PythonMod(Mul(Integer(-1), " S "), Integer(4))", 3, 2},
    {"Max(Integer(1), Min(" S ", Integer(5)), Integer(2))", 5, 5},
    {"CeilDiv(" S ", Integer(5))", 1, 2},
    {"ModularIndexing(" S ", Integer(2), Integer(3))", 2, 0},
    {"TruncToInt(Mul(Float('1.5', precision=53), ToFloat(" S ")))", 7, 9},
    {"CeilToInt(IntTrueDiv(Integer(11), " S "))", 3, 2},
    {"floor(Mul(Rational(1, 2), " S "))", 2, 3},
    {"GreaterThan(" S ", Integer(6))", 0, 1},
    {"And(LessThan(" S ", Integer(5)), Not(false))", 1, 0},
    {"Where(Equality(" S ", Integer(5)), Integer(7), " S ")", 7, 6},
    {"2*s0 + 1", 11, 13},
    {"s0 - 2 - 1", 2, 3},
    {"-s0**2", -25, -36},
    {"2**3**2 >> 8 << 1", 4, 4},
    {"s0*7 // 2 % 5", 2, 1},
    {"(" X " % 2) == 0", 0, 1},
    {"((-1) + " X ") != 4", 0, 1},
    {"2 <= " X " <= 5", 1, 0},
    {"not " X " == 5 or False and True", 0, 1},
    {"min(64*" X ", 330) == (64*" X ")", 1, 0},
    {"10 if " X " > 5 else 20", 20, 10},
    {"math.trunc(-0.5*torch.sym_float(" X "))", -2, -3},
    {"round(" X " / 2) + round(" X " / 4)", 3, 5},
    {X " / 2 > 2.5", 0, 1},
    {"8 / " X " > 1.3333333333333333", 1, 0},
    {"math.trunc(0.69999999999999996*torch.sym_float(18*" X "))", 62, 75},
    {"2 ** math.ceil(math.log2(" X " - 1))", 4, 8},
    {"TruncToInt(OpaqueUnaryFn_sqrt(ToFloat(Mul(Integer(7), " S "))))", 5, 6},
    {"round(" X " / 7, 2) == 0.71", 1, 0},
    {X " & 3 | 8 ^ 1", 9, 11},
    {"(1.5 if " X " > 5 else 1 / (" X " - 6)) > 0", 0, 1},
    {"math.floor(abs(4 - " X ")*2.5e+1)", 25, 50},
    {X " - 1 <= 9223372036854775808 + (-1)*" X, 1, 1},
    {"9223372036854775807 + " X " <= 9223372036854775812", 1, 0},
    {"min(9223372036854775807, " X ")", 5, 6},
};

START_TEST(agrees_with_python) {
    Symbol *s0 = new_s0(test_arena);
    Size size;
    ck_assert_msg(parse(test_arena, s0, cases[_i].text, &size), "%s", cases[_i].text);
    ck_assert_int_eq(size_replace(size, s0, size_of(5)).constant, cases[_i].at_five);
    ck_assert_int_eq(size_replace(size, s0, size_of(6)).constant, cases[_i].at_six);
}
END_TEST

START_TEST(does_not_guess) {
    char deep[5000] = {0};
    memset(deep, '(', sizeof deep - 1);
    const char *texts[] = {"",          "s1",       "s0 s0",    "s0 +",    "s0 / 2",
                           "s0 // 0",   "2.0**s0",  "s0 & 1.0", "(s0",     "math.erf(s0) > 2",
                           "L['y'][0]", "Max(s0,)", deep,       "s0 is 1", "99999999999999999999"};
    Symbol *s0 = new_s0(test_arena);
    for (int i = 0; i < COUNT_OF(texts); i++) {
        Size size;
        ck_assert_msg(!parse(test_arena, s0, texts[i], &size), "%.80s", texts[i]);
    }
}
END_TEST

typedef struct Trial {
    Arena *arena;
    const char *text;
    int understood;
} Trial;

static void try_parsing(void *data) {
    Trial *trial = data;
    Size size;
    trial->understood += parse(trial->arena, new_s0(trial->arena), trial->text, &size);
}

START_TEST(survives_mutation) {
    uint64_t seed = 1;
    Trial trial = {arena_new(test_arena)};
    for (int round = 0; round < 8000; round++) {
        Bytes text = bytes_of_string(cases[round % COUNT_OF(cases)].text);
        trial.text = bytes_string(trial.arena, mutated(trial.arena, text, &seed));
        survives(try_parsing, &trial);
        arena_clear(trial.arena);
    }
    ck_assert_int_gt(trial.understood, 200);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, agrees_with_python, 0, COUNT_OF(cases));
    tcase_add_test(tests, does_not_guess);
    tcase_add_test(tests, survives_mutation);
}
