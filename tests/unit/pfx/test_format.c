/* The reader, on files that are damaged, malformed, or from a later release. */
#include "api/runtime/model.h"
#include "backends/opencl/opencl.h"
#include "inspect/plan/reports.h"
#include "pfx/layout.h"
#include "pfx/serializers.h"
#include "plan/copy.h"
#include "plan/source.h"
#include "plan/symbols.h"
#include "plan/verify.h"
#include "sample.h"
#include "support.h"

#include <string.h>

typedef struct Reading {
    Arena *arena;
    Bytes file;
} Reading;

static void read_all(void *data) {
    const Reading *reading = data;
    pfx_check_blocks(reading->arena, pfx_read(reading->arena, reading->file), NULL);
}

/* All that the host does with a plan before it needs a device. */
static void parse_and_use(void *data) {
    const Reading *reading = data;
    const Pfx *pfx = pfx_parse(reading->arena, reading->file, false);
    Text text = {.arena = reading->arena};
    report_pfx(&text, pfx, PF_VIEW_KERNELS);
    const Plan *plan = &pfx->targets.items[FOR_CPU].plan;
    solver_new(reading->arena, plan_copy(reading->arena, plan));
    print_kernels(reading->arena, plan, &pocl_dialect);
}

static pf_status status_of(void (*body)(void *data), Bytes file) {
    Reading reading = {arena_new(test_arena), file};
    pf_error *error = guard(body, &reading);
    pf_status status = error ? pf_error_status(error) : PF_OK;
    pf_error_free(error);
    arena_free(reading.arena);
    return status;
}

static void expect_noticed(Bytes file, int64_t at) {
    uint8_t *byte = (uint8_t *)file.data + at;
    *byte ^= 4;
    bool is_version = at >= MAGIC_BYTES && at < HEADER_BYTES;
    ck_assert_int_eq(status_of(read_all, file), is_version ? PF_UNSUPPORTED : PF_BAD_INPUT);
    *byte ^= 4;
}

START_TEST(a_changed_bit_is_noticed_wherever_it_is) {
    const Pfx *pfx = version_1();
    Bytes file = pfx->file;
    ck_assert_int_eq(status_of(read_all, file), PF_OK);
    for (int64_t at = 0; at < TRAILER_BYTES; at++) {
        expect_noticed(file, at);
        expect_noticed(file, (int64_t)file.size - 1 - at);
    }
    EACH(block, pfx->blocks) {
        expect_noticed(file, block->offset - 1);
        expect_noticed(file, block->offset);
        expect_noticed(file, block->offset + block->size - 1);
        expect_noticed(file, block->offset + block->size);
    }
    expect_noticed(file, pfx->index_offset);
}
END_TEST

START_TEST(a_file_that_is_cut_short_is_refused) {
    Bytes file = version_1_bytes();
    for (size_t size = 0; size < file.size; size += size < 64 ? 1 : 997) {
        ck_assert_int_eq(status_of(read_all, (Bytes){file.data, size}), PF_BAD_INPUT);
    }
}
END_TEST

START_TEST(a_changed_index_is_parsed_safely) {
    const Pfx *pfx = version_1();
    uint64_t seed = 1;
    int refused = 0;
    for (int round = 0; round < 200; round++) {
        int64_t at = random_between(&seed, pfx->index_offset, (int64_t)pfx->file.size - 1);
        uint8_t *byte = (uint8_t *)pfx->file.data + at, before = *byte;
        *byte = (uint8_t)random_between(&seed, 0, round % 2 ? 255 : 16);
        refused += status_of(parse_and_use, pfx->file) != PF_OK;
        *byte = before;
    }
    ck_assert(refused > 20 && refused < 200);
}
END_TEST

/* The file, with the index written anew. */
static Pfx *reparsed(const Pfx *pfx) {
    Bytes index = record_write(test_arena, &index_serializer, pfx);
    Text file = {.arena = test_arena};
    text_append(&file, pfx->file.data, (size_t)pfx->index_offset);
    text_append(&file, index.data, index.size);
    text_append(&file, pfx->file.data + pfx->file.size - TRAILER_BYTES, TRAILER_BYTES);
    return pfx_parse(test_arena, (Bytes){(const uint8_t *)file.data, file.length}, false);
}

START_TEST(the_writer_gives_back_the_index_that_was_read) {
    Pfx *pfx = version_1();
    Bytes index = record_write(test_arena, &index_serializer, pfx);
    ck_assert_uint_eq(index.size, pfx->file.size - TRAILER_BYTES - (size_t)pfx->index_offset);
    Bytes second = record_write(test_arena, &index_serializer, reparsed(pfx));
    ck_assert_uint_eq(second.size, index.size);
    ck_assert_mem_eq(second.data, index.data, index.size);
}
END_TEST

static void use_later_operation(const PfxTarget *target) {
    ((pf_instruction *)target->plan.kernels.items[0]->instructions)->op = 250;
}

static void reparse(void *pfx) {
    reparsed(pfx);
}

START_TEST(a_target_from_a_later_release_is_skipped) {
    Pfx *pfx = version_1();
    use_later_operation(&pfx->targets.items[0]);
    const Pfx *read = reparsed(pfx);
    ck_assert_int_eq(read->targets.count, pfx->targets.count - 1);
    ck_assert_str_eq(read->targets.items[0].name, pfx->targets.items[1].name);
    ck_assert_str_eq(read->skipped.items[0].name, pfx->targets.items[0].name);
    ck_assert_ptr_nonnull(strstr(read->skipped.items[0].reason, "operation 250"));
    EACH(target, pfx->targets)
        use_later_operation(target);
    expect_failure(reparse, pfx, PF_UNSUPPORTED, "operation 250");
}
END_TEST

static void read_plan(void *fields) {
    record_read(test_arena, &plan_serializer, *(Bytes *)fields, NEW(test_arena, Plan));
}

#define FIELDS(text) (&(Bytes){(const uint8_t *)(text), sizeof(text) - 1})

/* A key is 4 * tag + 2 if optional + 1 for bytes. Step, tag 8 of a plan, is \041. */
START_TEST(only_optional_news_is_passed_over) {
    read_plan(FIELDS("\172\002"
                     "\373\177\002hi"));
    expect_failure(read_plan, FIELDS("\170\002"), PF_UNSUPPORTED, "a plan has field 30");
    expect_failure(read_plan, FIELDS("\041\005\005\003fly"), PF_UNSUPPORTED, "a step has 'fly'");
}
END_TEST

START_TEST(malformed_fields_are_named) {
    expect_failure(read_plan, FIELDS("\041\005\005"), PF_BAD_INPUT, "cut short");
    expect_failure(read_plan, FIELDS("\040\002"), PF_BAD_INPUT, "wrong type");
    expect_failure(read_plan, FIELDS("\010\000\010\000"), PF_BAD_INPUT, "twice");
    expect_failure(read_plan, FIELDS("\010\002"), PF_BAD_INPUT, "too few symbols");
    expect_failure(read_plan, FIELDS("\010\377\377\377\377\377\377\377\377\377\177"), PF_BAD_INPUT,
                   "more than 64 bits");
}
END_TEST

static Bytes as_field(int tag, Bytes inside) {
    Record record = {.arena = test_arena, .written = {.arena = test_arena}};
    code_bytes(&record, tag, inside);
    return (Bytes){(const uint8_t *)record.written.data, record.written.length};
}

static void read_size(void *record) {
    code_record(record, 1, &size_serializer, NEW(test_arena, Size));
}

START_TEST(nesting_is_bounded) {
    Bytes size = *FIELDS("");
    for (int level = 0; level < 200; level++) {
        size = as_field(2, as_field(2, as_field(3, size)));
    }
    Record record = {test_arena, true, .scope = &(SymbolTable){0}, .fields = as_field(1, size)};
    expect_failure(read_size, &record, PF_BAD_INPUT, "nested too deeply");
}
END_TEST

static Step *step_of_kind(Plan *plan, StepKind kind, bool backwards) {
    EACH(step, plan->steps)
        if (step->kind == kind && (!backwards || step->destination < step - plan->steps.items)) {
            return step;
        }
    ck_abort();
}

static int buffer_with_role(const Plan *plan, BufferRole role) {
    int position = 0;
    while (plan->buffers.items[position].role != role) {
        position++;
    }
    return position;
}

/* Gives the words of the refusal, or NULL when there are no more ways. */
static const char *spoil_plan(Plan *plan, int way) {
    Step *launch = step_of_kind(plan, STEP_LAUNCH, false);
    switch (way) {
    case 0: launch->kernel = plan->kernels.count; return "kernel is not there";
    case 1: launch->buffers.items[0] = plan->buffers.count; return "buffer is not there";
    case 2: launch->buffers.count--; return "number of arguments";
    case 3: launch->origins.items[0] = plan->origins.count; return "origin is not there";
    case 4:
        EACH(buffer, launch->buffers)
            *buffer = buffer_with_role(plan, BUFFER_CONSTANT);
        return "writes to a constant";
    case 5: step_of_kind(plan, STEP_JUMP, false)->destination = 999; return "leaves the plan";
    case 6: step_of_kind(plan, STEP_READ_SIZE, false)->buffers.count = 0; return "read from";
    case 7: step_of_kind(plan, STEP_CHECK, false)->message = NULL; return "no message";
    case 8: plan->symbols.count = 0; return "nothing gives a value";
    case 9: plan->inputs.items[0].buffer = plan->outputs.items[0].buffer; return "does not suit";
    case 10: plan->kernels.items[1] = plan->kernels.items[0]; return "one name";
    case 11:
        plan->buffers.items[buffer_with_role(plan, BUFFER_FAULT)].dtype = PF_INT8;
        return "one int32";
    case 12:
        PUSH(
            test_arena, plan->steps,
            (Step){STEP_JUMP, .destination = step_of_kind(plan, STEP_JUMP, true)->destination + 1});
        return "loops cross";
    default: return NULL;
    }
}

static void verify(void *plan) {
    plan_verify(test_arena, plan);
}

START_TEST(a_plans_structure_is_verified) {
    for (int way = 0;; way++) {
        Plan *plan = &version_1()->targets.items[FOR_CPU].plan;
        const char *words = spoil_plan(plan, way);
        if (!words) {
            break;
        }
        expect_failure(verify, plan, PF_BAD_INPUT, words);
    }
}
END_TEST

static void verify_kernel(void *kernel) {
    kernel_verify(test_arena, kernel);
}

START_TEST(kernels_are_verified) {
    const pf_instruction zero = {PF_OP_CONST, PF_INT32, 1, 0, -1, -1, -1};
    const pf_instruction loop = {PF_OP_LOOP, PF_INT32, 1, 0, 0, 0, 0};
    const pf_instruction end = {PF_OP_END, 0, 0, 0, -1, -1, -1};
    const struct {
        pf_instruction last;
        const char *words;
    } cases[] = {{{PF_OP_NEG, PF_INT32, 1, 0, 1, -1, -1}, "no value in scope"},
                 {{PF_OP_NEG, PF_INT32, 1, 0, 2, -1, -1}, "no value in scope"},
                 {{PF_OP_ADD, PF_INT32, 1, 0, 0, -1, -1}, "number of operands"},
                 {{PF_OP_NEG, PF_INT32, 32, 0, 0, -1, -1}, "no valid type"},
                 {{PF_OP_NEG, PF_INT64, 1, 0, 0, -1, -1}, "do not suit"},
                 {{PF_OP_LOAD, PF_INT32, 1, 0, 0, -1, -1}, "do not suit"},
                 {{PF_OP_SCALAR, PF_INT64, 1, 0, -1, -1, -1}, "do not suit"},
                 {{PF_OP_EXTRACT, PF_INT32, 1, 0, 0, -1, -1, {1}}, "do not suit"},
                 {end, "did not start"},
                 {loop, "does not end"}};
    pf_instruction code[] = {zero, loop, end, zero};
    pf_kernel kernel = {sizeof kernel, "k", 1, .instruction_count = 4, .instructions = code};
    verify_kernel(&kernel);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        code[3] = cases[i].last;
        expect_failure(verify_kernel, &kernel, PF_BAD_INPUT, cases[i].words);
    }
    code[3].op = 250;
    expect_failure(verify_kernel, &kernel, PF_UNSUPPORTED, "operation 250");
    kernel.name = "k(){}";
    expect_failure(verify_kernel, &kernel, PF_BAD_INPUT, "no identifier");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_changed_bit_is_noticed_wherever_it_is);
    tcase_add_test(tests, a_file_that_is_cut_short_is_refused);
    tcase_add_test(tests, a_changed_index_is_parsed_safely);
    tcase_add_test(tests, the_writer_gives_back_the_index_that_was_read);
    tcase_add_test(tests, a_target_from_a_later_release_is_skipped);
    tcase_add_test(tests, only_optional_news_is_passed_over);
    tcase_add_test(tests, malformed_fields_are_named);
    tcase_add_test(tests, nesting_is_bounded);
    tcase_add_test(tests, a_plans_structure_is_verified);
    tcase_add_test(tests, kernels_are_verified);
}
