/* Every operator gets arguments of the right types and any values. It may refuse them, or run. */
#include "base/text.h"
#include "frontend/cursor.h"
#include "ir/graph.h"
#include "support.h"
#include "targets.h"

#include <stdlib.h>

typedef struct Dice {
    uint64_t seed;
    int rank, side;    /* what most tensors and lists of one sketch agree on */
    const char *dtype; /* likewise */
    Text inputs, call;
    int input_count;
} Dice;

static bool one_in(Dice *dice, int count) {
    return !random_between(&dice->seed, 0, count - 1);
}

#define PICK(dice, words) (words)[random_between(&(dice)->seed, 0, COUNT_OF(words) - 1)]

static const char *any_integer(Dice *dice) {
    static const char *const tame[] = {"0", "1", "1", "1", "2", "3", "-1"};
    static const char *const wild[] = {"-2",
                                       "9",
                                       "-9",
                                       "100",
                                       "s0",
                                       "-s0",
                                       "2147483647",
                                       "4294967297",
                                       "-4294967296",
                                       "4611686018427387904",
                                       "9223372036854775807",
                                       "-9223372036854775807",
                                       "-9223372036854775808"};
    return one_in(dice, 4) ? PICK(dice, wild) : PICK(dice, tame);
}

static const char *any_dtype(Dice *dice) {
    static const char *const dtypes[] = {"int64", "int64",  "bool",    "bool",     "uint8",
                                         "int32", "uint64", "float16", "bfloat16", "float64"};
    return PICK(dice, dtypes);
}

static void add_tensor(Dice *dice, const char *name) {
    static const char *const sizes[] = {"0", "1", "2", "5", "s0", "36028797018963968"};
    const bool indexes = string_starts_with(name, "ind") || string_equal(name, "target");
    text_printf(&dice->inputs, "input %s [",
                one_in(dice, 8) ? any_dtype(dice)
                : indexes       ? "int64"
                                : dice->dtype);
    const int64_t rank = one_in(dice, 4) ? random_between(&dice->seed, 0, 2) : dice->rank;
    for (int d = 0; d < rank; d++) {
        if (one_in(dice, 10)) {
            text_printf(&dice->inputs, " %s", PICK(dice, sizes));
        } else {
            text_printf(&dice->inputs, " %d", dice->side);
        }
    }
    text_printf(&dice->inputs, " ]\n");
    text_printf(&dice->call, " %%%d", dice->input_count++);
}

static void add_item(Dice *dice, const Param *param) {
    static const char *const reals[] = {"0.5", "2.0", "0.0", "-1.5", "1e30", "nan", "-inf"};
    static const char *const truths[] = {"True", "False"};
    static const char *const strings[] = {"'sum'", "'mean'", "'floor'", "'ij,jk'", "'same'", "''"};
    static const char *const dtypes[] = {"float32", "int64", "bool", "bfloat16", "int8"};
    const char *word = "None";
    switch (param->type) {
    case PARAM_TENSOR:
        if (!one_in(dice, 16)) {
            add_tensor(dice, param->name);
            return;
        }
        /* PyTorch lets a number stand for a tensor. */
        __attribute__((fallthrough));
    case PARAM_ANY:
    case PARAM_SCALAR: word = one_in(dice, 2) ? PICK(dice, reals) : any_integer(dice); break;
    case PARAM_INT: word = any_integer(dice); break;
    case PARAM_FLOAT: word = PICK(dice, reals); break;
    case PARAM_BOOL: word = PICK(dice, truths); break;
    case PARAM_STRING: word = PICK(dice, strings); break;
    case PARAM_DTYPE: word = PICK(dice, dtypes); break;
    default: break;
    }
    text_printf(&dice->call, " %s", word);
}

static void add_argument(Dice *dice, const Param *param) {
    if (param->optional && one_in(dice, 2)) {
        text_printf(&dice->call, " None");
    } else if (param->list) {
        const int usual = param->list_length ? param->list_length : dice->rank;
        text_printf(&dice->call, " [");
        for (int64_t i = one_in(dice, 3) ? random_between(&dice->seed, 0, 4) : usual; i; i--) {
            add_item(dice, param);
        }
        text_printf(&dice->call, " ]");
    } else {
        add_item(dice, param);
    }
}

static const char *draw_sketch(Arena *arena, const Op *op, const Schema *schema, uint64_t seed) {
    Dice dice = {seed, .inputs = {arena}, .call = {arena}};
    dice.rank = (int)random_between(&dice.seed, 1, 5);
    dice.side = (int)random_between(&dice.seed, 1, dice.rank > 3 ? 2 : 3);
    dice.dtype = one_in(&dice, 2) ? "float32" : any_dtype(&dice);
    for (int i = 0; i < schema->count && !(schema->items[i].fallback && one_in(&dice, 4)); i++) {
        add_argument(&dice, &schema->items[i]);
    }
    return string_printf(arena, "size 0 9\n%sinput bool [ s0 ]\n%s%s", text_string(&dice.inputs),
                         op->name, text_string(&dice.call));
}

static void try_operators(int first_round, int rounds) {
    Program *program = program_new(test_arena);
    const Target *graph = target_find("graph");
    Text findings = {.arena = test_arena};
    Arena *scratch = arena_new(test_arena);
    int accepted = 0;
    setenv("PORTFIRE_MEMORY_MB", "20", 1);
    for (int i = first_round * OP_COUNT; i < (first_round + rounds) * OP_COUNT; i++) {
        const Op *op = &op_table[i % OP_COUNT];
        const char *sketch =
            draw_sketch(scratch, op, program_schema(program, op), (uint64_t)i * 0x9e3779b97f4a7c15);
        pf_error *error = target_try(graph, bytes_of_string(sketch));
        accepted += !error;
        if (is_finding(error)) {
            text_printf(&findings, "\n%s\n%s\n", sketch, pf_error_message(error));
        }
        pf_error_free(error);
        arena_clear(scratch);
    }
    ck_assert_msg(!findings.length, "%.3000s", text_string(&findings));
    ck_assert_int_gt(accepted, rounds * OP_COUNT / 4);
}

START_TEST(any_arguments_are_refused_or_run) {
    try_operators(0, 1);
}
END_TEST

START_TEST(full_so_are_many_more) {
    try_operators(1 + _i, 1);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, any_arguments_are_refused_or_run);
    tcase_add_loop_test(tests, full_so_are_many_more, 0, 12);
}
