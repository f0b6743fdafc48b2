/* The fixtures' model is in tests/fixtures/archives/make.py. */
#include "files.h"
#include "frontend/archive.h"
#include "frontend/cursor.h"
#include "ir/builder.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "support.h"

#include <math.h>
#include <string.h>

enum { NEWEST = FIXTURE_COUNT - 1 };

static const Input *find_input(const Program *program, const char *name) {
    EACH(input, program->graph->inputs) {
        if (string_equal(input->target ? input->target : input->name, name)) {
            return input;
        }
    }
    ck_abort_msg("there is no input %s", name);
}

static const Node *find_node(const Graph *graph, const char *prefix) {
    EACH_NODE(node, graph) {
        if (string_starts_with(node->op->name, prefix)) {
            return node;
        }
        for (int i = 0; i < node->arg_count; i++) {
            const Node *inner =
                node->args[i].kind == ARG_GRAPH ? find_node(node->args[i].graph, prefix) : NULL;
            if (inner) {
                return inner;
            }
        }
    }
    return NULL;
}

static double last_element(const Tensor *tensor) {
    Tensor dense = tensor_densify(test_arena, tensor);
    return element_real(dense.dtype,
                        (char *)dense.data + tensor_bytes(&dense) - dtype_bytes(dense.dtype));
}

static void assert_weights(const Program *program) {
    const Tensor *first = find_input(program, "first.weight")->value->data;
    ck_assert(first->mapped && last_element(first) == 1);
    ck_assert_ptr_eq(find_input(program, "tied.weight")->value->data->data, first->data);
    const Tensor *strided = find_input(program, "strided")->value->data;
    ck_assert(last_element(strided) == 13 / 8.0);
    ck_assert(find_input(program, "calls")->persistent && !find_input(program, "mask")->persistent);
    ck_assert_mem_eq(find_input(program, "mask")->value->data->data, "\0\1\0", 3);
    const Tensor *constant = find_input(program, "constant")->value->data;
    ck_assert(constant->dtype == PF_BFLOAT16 && last_element(constant) == 0.25);
}

static void assert_is_the_model(Program *program) {
    program_verify(program, PF_BAD_INPUT);
    assert_weights(program);
    ck_assert_int_eq(program->symbols.count, 1);
    Size rows = size_of_atom(program->symbols.items[0]);
    ck_assert_int_eq(size_range(rows).max, 64);
    ck_assert(
        size_same(find_input(program, "extra_pairs")->value->shape.dims[0], size_times(rows, 2)));
    ck_assert(size_is(find_input(program, "scale")->literal.size, 2));

    ck_assert_str_eq(program->custom, "{\"graph\": [1, null]}");
    ck_assert_str_eq(find_node(program->graph, "aten.linear")->meta->custom,
                     "{\"tag\": \"\\u00e9\"}");
    ck_assert_ptr_nonnull(find_node(program->graph, "aten.cos"));
    ck_assert(get_float(find_node(program->graph, "aten.masked_fill"), "value") == -INFINITY);

    NamedTensors samples = archive_sample_inputs(test_arena, program);
    ck_assert_int_eq(samples.count, 2);
    ck_assert_str_eq(samples.items[1].name, "extra_pairs");
    ck_assert(last_element(&samples.items[1].tensor) == 7 / 8.0);
}

START_TEST(reads_every_layout) {
    assert_is_the_model(archive_parse(test_arena, fixture(_i), true));
}
END_TEST

static Bytes rewritten(const Program *program) {
    const char *path = temporary_path("again.pt2");
    archive_write(test_arena, program, path);
    return file_read(test_arena, path);
}

START_TEST(reads_what_it_writes) {
    Bytes again = rewritten(archive_parse(test_arena, fixture(_i), true));
    assert_is_the_model(archive_parse(test_arena, again, true));
    ck_assert_str_eq(bytes_string(test_arena, member_contents(again, "extra/note.txt")), "kept");
}
END_TEST

static bool at_seven(void *data, const Symbol *symbol, Size *value) {
    (void)data, (void)symbol;
    *value = size_of(7);
    return true;
}

START_TEST(computes_sizes_that_no_value_has) {
    Program *program = program_new(test_arena);
    Symbol *symbol = symbol_new(program->sizes, "s0", (Range){1, 100});
    PUSH(test_arena, program->symbols, symbol);
    Size s = size_of_atom(symbol), five = size_of(5);
    Value type = {.dtype = PF_FLOAT32, .shape = {1, {size_plus(size_times(s, 3), 1)}}};
    graph_add_input(program->graph, (Input){INPUT_USER, "x"}, &type);
    const Size sizes[] = {s,
                          size_mul(s, size_plus(s, 2)),
                          size_add(size_div(s, size_of(2)), size_mod(s, five)),
                          size_mul(size_min(s, five), size_max(s, five)),
                          size_select(size_lt(s, five), s, size_of(3)),
                          size_select(size_lt(five, s), s, size_of(3)),
                          size_plus(size_eq(s, size_of(7)), 1),
                          size_plus(size_eq(s, five), 1)};
    Builder b = builder_at_end(program->graph, NULL);
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        graph_add_output(program->graph, arg_value(CALL(&b, OP_FULL, INTS(sizes[i]), 1.0)));
    }
    const Program *again = archive_parse(test_arena, rewritten(program), true);
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        Size size = again->graph->outputs.items[i].arg->value->shape.dims[0];
        ck_assert_int_eq(size_map(size, at_seven, NULL).constant,
                         size_map(sizes[i], at_seven, NULL).constant);
    }
}
END_TEST

static void parse(void *bytes) {
    archive_parse(test_arena, *(Bytes *)bytes, true);
}

/* The newest fixture, with the first `from` in a member replaced. */
static Bytes edited(const char *member, const char *from, const char *to) {
    const char *text = bytes_string(test_arena, member_contents(fixture(NEWEST), member));
    const char *at = strstr(text, from);
    ck_assert_msg(at, "%s lacks %s", member, from);
    Bytes contents = bytes_of_string(
        string_printf(test_arena, "%.*s%s%s", (int)(at - text), text, to, at + strlen(from)));
    return with_member(fixture(NEWEST), member, &contents);
}

#define GUARDS "\"guards_code\": ["

static const struct {
    const char *member, *from, *to;
    pf_status status;
    const char *words;
} edits[] = {
    {"model.json", "\"major\": 8", "\"major\": 9", PF_UNSUPPORTED, "version 9"},
    {"model.json", "\"major\": 8", "\"major\": 7", PF_UNSUPPORTED, "PyTorch 2.6 or later"},
    {"model.json", "aten.cos", "mine.op", PF_UNSUPPORTED, "mine.op.default"},
    {"model.json", "aten.linear.default", "aten.mul.Tensor", PF_UNSUPPORTED, "`weight` is unknown"},
    {"model.json", "aten.sum.default", "aten.neg.default", PF_BAD_INPUT, "its operator gives"},
    {"model.json", "\"dtype\": 7", "\"dtype\": 9", PF_UNSUPPORTED, "complex32"},
    {"model.json", "\"layout\": 7", "\"layout\": 2", PF_UNSUPPORTED, "sparse_csr"},
    {"model.json", "\"inputs\": [", "\"inputs\": [{\"as_float\": 1e-06}, ", PF_BAD_INPUT,
     "input 0 of the graph (1e-06) has no place in the signature"},
    {"model.json", GUARDS, GUARDS "\"math.gamma(L['x'].size()[0]) > 2\"], \"old\": [",
     PF_UNSUPPORTED, "the guard `math.gamma("},
    {"model.json", GUARDS, GUARDS "\"L['y'].size()[0] > 2\"], \"old\": [", PF_UNSUPPORTED,
     "L['y']"},
    {"weights_config.json", "\"storage_offset\": {\"as_int\": 0}",
     "\"storage_offset\": {\"as_int\": 1}", PF_BAD_INPUT,
     "first.weight: a tensor reaches element 9"},
    {"weights_config.json", "\"dtype\": 7", "\"dtype\": 4", PF_BAD_INPUT, "stored as int32[3, 3]"},
    {"weights_config.json", "\"weight_0\"", "\"../../../x\"", PF_BAD_INPUT, "x is missing"},
};

START_TEST(refuses_edits) {
    Bytes bytes = edited(edits[_i].member, edits[_i].from, edits[_i].to);
    expect_failure(parse, &bytes, edits[_i].status, edits[_i].words);
}
END_TEST

START_TEST(guards_become_requirements) {
    Bytes bytes =
        edited("model.json", GUARDS,
               GUARDS "\"L['extra']['pairs'].size()[0] + L['scale'] != 16\"], \"old\": [");
    const Program *program = archive_parse(test_arena, bytes, true);
    int broken = 0;
    EACH(requirement, program->requirements) {
        if (size_is(size_map(requirement->condition, at_seven, NULL), 0)) {
            ck_assert_ptr_nonnull(strstr(requirement->message, "L['extra']['pairs'].size()[0]"));
            broken++;
        }
    }
    ck_assert_int_eq(broken, 1);
}
END_TEST

static void read_samples(void *program) {
    archive_sample_inputs(test_arena, program);
}

START_TEST(odd_samples_do_not_stop_loading) {
    Bytes bytes = with_member(fixture(NEWEST), "sample_inputs/model.pt", &LITERAL_BYTES("odd"));
    expect_failure(read_samples, archive_parse(test_arena, bytes, true), PF_BAD_INPUT,
                   "sample inputs");
    bytes = with_member(fixture(NEWEST), "sample_inputs/model.pt", &(Bytes){0});
    ck_assert_int_eq(
        archive_sample_inputs(test_arena, archive_parse(test_arena, bytes, true)).count, 0);
}
END_TEST

/* Overwrites a few words with others from the same archive, which keeps its JSON well-formed. */
static Bytes with_words_swapped(Arena *arena, Bytes bytes, uint64_t *seed) {
    uint8_t *copy = arena_copy(arena, bytes.data, bytes.size, 1);
    for (int64_t swaps = random_between(seed, 1, 2); swaps;) {
        const char *words[2];
        size_t lengths[2];
        for (int i = 0; i < 2; i++) {
            do {
                words[i] = (char *)copy + random_between(seed, 2, (int64_t)bytes.size - 1000);
            } while (memcmp(words[i] - 2, ": ", 2) != 0);
            lengths[i] = strcspn(words[i], ",}] ");
        }
        if (lengths[0] <= lengths[1] && !strchr("[{", *words[0]) && !strchr("[{", *words[1])) {
            memmove((char *)words[1], words[0], lengths[0]);
            memset((char *)words[1] + lengths[0], ' ', lengths[1] - lengths[0]);
            swaps--;
        }
    }
    return (Bytes){copy, bytes.size};
}

typedef struct Trial {
    Arena *arena;
    Bytes bytes;
} Trial;

static void read_fully(void *data) {
    const Trial *trial = data;
    Program *program = archive_parse(trial->arena, trial->bytes, false);
    program_verify(program, PF_BAD_INPUT);
    program_print(&(Text){.arena = trial->arena}, program);
    archive_sample_inputs(trial->arena, program);
}

START_TEST(survives_mutation) {
    Bytes original = without_checksums(fixture(_i));
    uint64_t seed = 5;
    int read = 0, rounds = 400;
    Trial trial = {arena_new(test_arena)};
    for (int round = 0; round < rounds; round++) {
        trial.bytes = (round % 2 ? mutated : with_words_swapped)(trial.arena, original, &seed);
        read += survives(read_fully, &trial);
        arena_clear(trial.arena);
    }
    ck_assert(read > rounds / 10 && read < rounds * 9 / 10);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, reads_every_layout, 0, FIXTURE_COUNT);
    tcase_add_loop_test(tests, reads_what_it_writes, 0, FIXTURE_COUNT);
    tcase_add_test(tests, computes_sizes_that_no_value_has);
    tcase_add_loop_test(tests, refuses_edits, 0, COUNT_OF(edits));
    tcase_add_test(tests, guards_become_requirements);
    tcase_add_test(tests, odd_samples_do_not_stop_loading);
    tcase_add_loop_test(tests, survives_mutation, 0, FIXTURE_COUNT);
}
