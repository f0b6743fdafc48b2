/* The verifier of stages finds each broken rule. */
#include "codegen/stages/listing.h"
#include "support.h"

static void verify(void *g) {
    stages_verify(g);
}

/* Breaks one rule in a sum over the rows of a copy, and returns the words for it. */
static const char *spoil(Codegen *g, int rule) {
    Stage *copy = g->stages.items[0];
    Stage *sum = g->stages.items[1];
    switch (rule) {
    case 0: return NULL;
    case 1: sum->inner.count = 0; return "not one of its own";
    case 2: sum->value = sum->operands[0]; return "after its loop has ended";
    case 3: sum->value = term_cast(sum->value, PF_INT32); return "another dtype";
    case 4: sum->operands[0] = NULL; return "lacks an operand";
    case 5: sum->target = copy->value->buffer; return "writes to an input";
    case 6: copy->value = sum->value; return "a result that it does not make";
    case 7: loops_push(&copy->loops, copy->loops.items[0]); return "a loop twice";
    case 8: g->stages.items[0] = sum; return "no earlier stage writes";
    default: *sum = (Stage){.kind = STAGE_JUMP}; return "a label that is not there";
    }
}

START_TEST(a_broken_rule_is_an_internal_error) {
    Codegen g = {test_arena, test_arena, size_pool_new(test_arena), NEW(test_arena, TermPool),
                 .label_count = 1};
    g.terms->interned.arena = g.terms->lists = test_arena;
    Loops loops = {0};
    loops_add(&g, &loops, size_of(3));
    loops_add(&g, &loops, size_of(5));
    Buffer *input = buffer_new(&g, BUFFER_INPUT, PF_FLOAT32, size_of(15));
    Stage *copy =
        stage_filling(&g, PF_FLOAT32, &loops, term_load(g.terms, input, loops_flatten(&loops)));
    Stage *sum = stage_filling(&g, PF_FLOAT32, &(Loops){1, {loops.items[0]}},
                               term_result(g.terms, PF_FLOAT32));
    sum->kind = STAGE_REDUCE;
    sum->inner = (Loops){1, {loops.items[1]}};
    sum->operands[0] = stage_load(&g, copy);
    PUSH(test_arena, g.stages, copy);
    PUSH(test_arena, g.stages, sum);
    const char *words = spoil(&g, _i);
    pf_error *error = guard(verify, &g);
    ck_assert_int_eq(error ? pf_error_status(error) : PF_OK, words ? PF_SYSTEM : PF_OK);
    ck_assert(!words || strstr(pf_error_message(error), words));
    pf_error_free(error);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_broken_rule_is_an_internal_error, 0, 10);
}
