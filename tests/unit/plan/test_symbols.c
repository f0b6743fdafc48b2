#include "plan/copy.h"
#include "plan/symbols.h"
#include "support.h"

typedef struct Problem {
    Plan *plan;
    Size s, t;
    Solver *solver;
    Measure measures[3];
} Problem;

static void add_tensor(Plan *plan, Arena *arena, const char *name, Shape shape) {
    PUSH(arena, plan->inputs, (Port){.kind = PORT_TENSOR, .name = name, .shape = shape});
}

/* x: [s*t, 3]; y: [2*s + 1]; n: the int s + t. Neither symbol is ever a size by itself. */
static Problem make_problem(Arena *arena) {
    SizePool *pool = size_pool_new(arena);
    Plan *plan = NEW(arena, Plan);
    PUSH(arena, plan->symbols, symbol_new(pool, "t", (Range){1, INT64_MAX}));
    PUSH(arena, plan->symbols, symbol_new(pool, "s", (Range){2, 10}));
    Size t = size_of_atom(plan->symbols.items[0]);
    Size s = size_of_atom(plan->symbols.items[1]);
    add_tensor(plan, arena, "x", (Shape){2, {size_mul(s, t), size_of(3)}});
    add_tensor(plan, arena, "y", (Shape){1, {size_plus(size_times(s, 2), 1)}});
    PUSH(arena, plan->inputs, (Port){.kind = PORT_INT, .name = "n", .size = size_add(s, t)});
    return (Problem){plan, s, t, solver_new(arena, plan), {{{28, 3}}, {{9}}, {{11}}}};
}

static void solve(void *data) {
    Problem *problem = data;
    solver_solve(problem->solver, test_arena, problem->measures);
}

START_TEST(derived_sizes_tell_their_symbols) {
    Problem p = make_problem(test_arena);
    solve(&p);
    ck_assert_int_eq(solver_value(p.solver, p.s), 4);
    ck_assert_int_eq(solver_value(p.solver, p.t), 7);
    ck_assert_str_eq(solver_explain(p.solver, test_arena, size_plus(p.s, 5)),
                     "s is 4, from dimension 0 of input 'y'");
}
END_TEST

START_TEST(a_refusal_leaves_it_usable) {
    Problem p = make_problem(test_arena);
    const Measure larger[] = {{{32, 3}}, {{9}}, {{12}}};
    p.measures[0].dims[0] = 32;
    expect_failure(solve, &p, PF_BAD_INPUT, "input 'n' is 11");
    solver_solve(p.solver, test_arena, larger);
    ck_assert_int_eq(solver_value(p.solver, p.plan->inputs.items[2].size), 12);
}
END_TEST

START_TEST(misfits_name_the_input_and_dimension) {
    static const struct {
        int input, dim;
        int64_t size;
        const char *words;
    } cases[] = {
        {1, 0, 8, "dimension 0 of input 'y' is 8, but the model takes 2*s + 1"},
        {1, 0, 23, "from 2 up to 10"},
        {1, 0, 3, "dimension 0 of input 'y' is 3"},
        {0, 0, 29, "dimension 0 of input 'x' is 29"},
        {0, 1, 4, "dimension 1 of input 'x' is 4, but the model was exported with 3"},
        {2, 0, 12, "t is 7, from dimension 0 of input 'x'"},
        {1, 0, INT64_MIN, "input 'y'"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Problem p = make_problem(test_arena);
        p.measures[cases[i].input].dims[cases[i].dim] = cases[i].size;
        expect_failure(solve, &p, PF_BAD_INPUT, cases[i].words);
    }
}
END_TEST

static void make_solver(void *plan) {
    solver_new(test_arena, plan);
}

START_TEST(a_size_that_hides_its_symbol_is_refused) {
    Plan plan = {0};
    PUSH(test_arena, plan.symbols, symbol_new(size_pool_new(test_arena), "s", (Range){0, 100}));
    Size half = size_div(size_of_atom(plan.symbols.items[0]), size_of(2));
    add_tensor(&plan, test_arena, "x", (Shape){1, {half}});
    expect_failure(make_solver, &plan, PF_UNSUPPORTED, "dimension 0 of input 'x'");
}
END_TEST

START_TEST(a_copied_plan_outlives_its_original) {
    Arena *original = arena_new(test_arena);
    Problem p = make_problem(original);
    const Plan *copy = plan_copy(test_arena, p.plan);
    arena_free(original);
    p.solver = solver_new(test_arena, copy);
    solve(&p);
    ck_assert_int_eq(solver_value(p.solver, size_of_atom(copy->symbols.items[0])), 7);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, derived_sizes_tell_their_symbols);
    tcase_add_test(tests, a_refusal_leaves_it_usable);
    tcase_add_test(tests, misfits_name_the_input_and_dimension);
    tcase_add_test(tests, a_size_that_hides_its_symbol_is_refused);
    tcase_add_test(tests, a_copied_plan_outlives_its_original);
}
