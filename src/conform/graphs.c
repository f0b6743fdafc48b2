/* Takes each example through the whole compiler, and compares its result with the reference. */
#include "conform/examples.h"
#include "conform/guarded.h"
#include "conform/plan_check.h"
#include "runtime/weights.h"

#include <math.h>
#include <string.h>

/* Gives the operand its values, as the tensor's dtype rounds them. */
static Tensor random_tensor(Arena *arena, const Example *example, Operand *operand, uint64_t seed) {
    int rank = 0;
    while (rank < EXAMPLE_RANK && operand->sizes[rank]) {
        rank++;
    }
    const bool indexes = operand->kind == OPERAND_INDEX;
    const DType dtype = indexes ? PF_INT64 : example->dtype;
    const Tensor tensor = tensor_new(arena, dtype, rank, operand->sizes);
    const int64_t count = tensor_count(&tensor);
    double *values = NEW_ARRAY(arena, double, count);
    for (int64_t i = 0; i < count; i++) {
        const double share = (double)next_random(&seed) * 0x1p-53;
        void *element = (uint8_t *)tensor.data + i * dtype_bytes(dtype);
        element_set_real(dtype, element,
                         indexes ? share * (double)example->operands[0].sizes[0] : 2 * share - 1);
        values[i] = element_real(dtype, element);
    }
    operand->values = values;
    return tensor;
}

/* A kernel that reads what nothing has written reads NaN. */
static void **first_contents(Arena *arena, const Plan *plan) {
    void **data = NEW_ARRAY(arena, void *, plan->buffers.count);
    for (int i = 0; i < plan->buffers.count; i++) {
        const PlanBuffer *buffer = &plan->buffers.items[i];
        const size_t bytes = (size_t)(buffer->count.constant * dtype_bytes(buffer->dtype));
        data[i] = arena_alloc(arena, bytes + 1, 1);
        if (buffer->role == BUFFER_TEMPORARY || buffer->role == BUFFER_OUTPUT) {
            poison(data[i], bytes, i);
        } else {
            weight_pack(buffer, data[i]);
        }
    }
    return data;
}

static void prepare(PlanCheck *check) {
    Arena *arena = check->suite->arena;
    Example *example = check->state = arena_copy(arena, check->variant, 1, sizeof(Example));
    Program *program = program_new(arena);
    Value *values[EXAMPLE_OPERANDS] = {0};
    VEC(Tensor) inputs = {0};
    for (int i = 0; i < EXAMPLE_OPERANDS && example->operands[i].sizes[0]; i++) {
        Tensor *tensor = NEW(arena, Tensor);
        *tensor = random_tensor(arena, example, &example->operands[i], (uint64_t)i);
        const char *name = string_printf(arena, "operand_%d", i);
        if (example->operands[i].kind == OPERAND_WEIGHT) {
            values[i] = graph_add_constant(program->graph, name, tensor);
            continue;
        }
        const Value type = {.dtype = tensor->dtype, .shape = shape_of_tensor(tensor)};
        values[i] = graph_add_input(program->graph, (Input){INPUT_USER, name}, &type);
        PUSH(arena, inputs, *tensor);
    }
    Builder b = builder_at_end(program->graph, NULL);
    graph_add_output(program->graph, ARG(example->build(&b, values)));

    const Subject *subject = check->suite->subject;
    pf_options quiet = *subject->options;
    quiet.listen = NULL;
    check->plan = subject->plan(program, check->suite->device, &quiet);
    check->data = first_contents(arena, check->plan);
    for (int i = 0; i < inputs.count; i++) {
        check->data[check->plan->inputs.items[i].buffer] = inputs.items[i].data;
    }
}

/* As a share of 1 plus the element. Halves are allowed two units in the last place. */
static double tolerance_of(DType dtype) {
    switch (dtype) {
    case PF_FLOAT32: return 2e-4;
    case PF_FLOAT16: return 0x1p-9;
    case PF_BFLOAT16: return 0x1p-6;
    default: return 0;
    }
}

static void verify(const PlanCheck *check) {
    const Example *example = check->state;
    const Port *port = &check->plan->outputs.items[0];
    const uint8_t *result = check->data[port->buffer];
    const int64_t count = shape_count(&port->shape).constant;
    for (int64_t position = 0; position < count; position++) {
        int64_t at[EXAMPLE_RANK] = {0}, rest = position;
        Shape index = port->shape;
        for (int dim = index.rank - 1; dim >= 0; dim--) {
            at[dim] = index.dims[dim].constant = rest % port->shape.dims[dim].constant;
            rest /= port->shape.dims[dim].constant;
        }
        const double want = example->expect(example->operands, at);
        const double got = element_real(port->dtype, result + position * dtype_bytes(port->dtype));
        if (!(fabs(got - want) <= tolerance_of(port->dtype) * (1 + fabs(want)))) {
            fail(PF_MISMATCH, "the result at %s is %.9g, not %.9g",
                 shape_string(check->suite->arena, &index), got, want);
        }
    }
}

void check_graphs(Suite *suite) {
    PlanCheck *checks = NEW_ARRAY(suite->arena, PlanCheck, example_count);
    for (int i = 0; i < example_count; i++) {
        const Example *example = &examples[i];
        checks[i] = (PlanCheck){
            string_printf(suite->arena, "%s, %s", example->name, dtype_name(example->dtype)), NULL,
            prepare, verify, example};
    }
    suite_start_group(suite, "graphs");
    run_plan_checks(suite, checks, example_count);
}
