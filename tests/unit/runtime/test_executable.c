/* Each looped test runs on a device with memory of its own, then on one that shares the host's. */
#include "runtime/executable.h"
#include "runtime/profile.h"
#include "support.h"
#include "toy_backend.h"

#include <string.h>

enum { X, BIAS, CALLS, SHIFTED, SUM, COUNT, FAULT, KEPT };

static const pf_backend *const backends[] = {&toy_backend, NULL};
static const Listener nobody = {0};

static void add_buffer(Plan *plan, BufferRole role, Size count, const char *name, int64_t initial) {
    PlanBuffer buffer = {role, name, role == BUFFER_FAULT ? PF_INT32 : PF_INT64, count};
    if (initial) {
        /* int32, so that packing has to convert. */
        Tensor source = tensor_new(test_arena, PF_INT32, 0, &initial);
        element_set_integer(PF_INT32, source.data, initial);
        PUSH(test_arena, buffer.parts, (WeightPart){source});
    }
    PUSH(test_arena, plan->buffers, buffer);
}

static void add_launch(Plan *plan, ToyKernel kernel, Size groups, Size count, const int *buffers) {
    Step step = {.kind = STEP_LAUNCH, .kernel = (int)kernel, .groups = groups, .flops = count};
    for (; *buffers >= 0; buffers++) {
        PUSH(test_arena, step.buffers, *buffers);
    }
    PUSH(test_arena, step.scalars, count);
    PUSH(test_arena, plan->steps, step);
}

static Port vector_port(const char *name, Size count, int buffer) {
    return (Port){PORT_TENSOR, name, PF_INT64, {1, {count}}, buffer};
}

/* calls += 1; return x + 100 + calls, x[x != 0], None, len(x[x != 0]). `calls` starts at 10. */
static Plan *make_plan(void) {
    static const pf_kernel kernel = {.name = "toy", .group_size = 1};
    SizePool *pool = size_pool_new(test_arena);
    Plan *plan = NEW(test_arena, Plan);
    PUSH(test_arena, plan->symbols, symbol_new(pool, "n", (Range){0, 1000}));
    const Symbol *found = symbol_new(pool, "u", (Range){0, 500});
    Size n = size_of_atom(plan->symbols.items[0]);
    Size u = size_of_atom(found);
    Size one = size_of(1);
    for (int i = 0; i < TOY_KERNEL_COUNT; i++) {
        PUSH(test_arena, plan->kernels, &kernel);
    }
    add_buffer(plan, BUFFER_INPUT, n, NULL, 0);
    add_buffer(plan, BUFFER_CONSTANT, one, NULL, 100);
    add_buffer(plan, BUFFER_STATE, one, "calls", 10);
    add_buffer(plan, BUFFER_TEMPORARY, n, NULL, 0);
    add_buffer(plan, BUFFER_OUTPUT, n, NULL, 0);
    add_buffer(plan, BUFFER_TEMPORARY, one, NULL, 0);
    add_buffer(plan, BUFFER_FAULT, one, NULL, 0);
    add_buffer(plan, BUFFER_OUTPUT, u, NULL, 0);
    PUSH(test_arena, plan->faults, "node keep: an element is negative");
    PUSH(test_arena, plan->steps,
         (Step){STEP_CHECK, .condition = size_not(size_eq(n, size_of(13))), .message = "unlucky"});
    add_launch(plan, TOY_COUNT_NONZERO, one, n, (int[]){X, COUNT, FAULT, -1});
    Step read = {.kind = STEP_READ_SIZE, .symbol = found};
    PUSH(test_arena, read.buffers, COUNT);
    PUSH(test_arena, plan->steps, read);
    add_launch(plan, TOY_INCREMENT, one, one, (int[]){CALLS, -1});
    add_launch(plan, TOY_ADD, n, n, (int[]){X, BIAS, SHIFTED, -1});
    add_launch(plan, TOY_KEEP_NONZERO, u, n, (int[]){X, KEPT, -1});
    add_launch(plan, TOY_ADD, n, n, (int[]){SHIFTED, CALLS, SUM, -1});
    PUSH(test_arena, plan->inputs, vector_port("x", n, X));
    PUSH(test_arena, plan->inputs, (Port){PORT_INT, "k", .size = size_of(3)});
    PUSH(test_arena, plan->inputs, (Port){PORT_FLOAT, "scale", .real = 0.1});
    PUSH(test_arena, plan->inputs, (Port){PORT_STRING, "mode", .string = "sum"});
    PUSH(test_arena, plan->outputs, vector_port("output_0", n, SUM));
    PUSH(test_arena, plan->outputs, vector_port("output_1", u, KEPT));
    PUSH(test_arena, plan->outputs, (Port){PORT_NONE, "output_2"});
    PUSH(test_arena, plan->outputs, (Port){PORT_INT, "output_3", .size = u});
    return plan;
}

static Executable *open_in(Arena *arena) {
    return executable_new(device_open(arena, backends, "toy", &nobody), make_plan(), &(Cache){0},
                          &nobody);
}

static Executable *open_toy(bool host_memory) {
    toy = (Toy){.host_memory = host_memory};
    return open_in(test_arena);
}

/* 0, 1, 2, 0, 1, 2, ... */
static int64_t *bind_pattern(Executable *executable, int64_t count) {
    Tensor x = tensor_new(test_arena, PF_INT64, 1, &count);
    for (int64_t i = 0; i < count; i++) {
        ((int64_t *)x.data)[i] = i % 3;
    }
    executable_bind(executable, "x", &x);
    return x.data;
}

static void run(void *executable) {
    executable_run(executable, NULL);
}

static int64_t result(const Executable *executable, int output, int64_t element) {
    return ((const int64_t *)executable->results[output].tensor.data)[element];
}

static void check_pattern_results(const Executable *executable, int64_t count, int64_t calls) {
    int64_t kept = count - (count + 2) / 3;
    ck_assert_int_eq(executable->results[0].tensor.sizes[0], count);
    ck_assert_int_eq(executable->results[1].tensor.sizes[0], kept);
    ck_assert_int_eq(executable->results[2].tensor.dtype, NO_DTYPE);
    ck_assert_int_eq(result(executable, 3, 0), kept);
    for (int64_t i = 0; i < count; i++) {
        ck_assert_int_eq(result(executable, 0, i), i % 3 + 100 + calls);
    }
    for (int64_t i = 0; i < kept; i++) {
        ck_assert_int_eq(result(executable, 1, i), 1 + i % 2);
    }
}

START_TEST(sizes_may_grow_shrink_and_vanish) {
    Executable *executable = open_toy(_i);
    const int64_t counts[] = {5, 700, 0, 1, 64, 64, 3};
    for (int i = 0; i < COUNT_OF(counts); i++) {
        bind_pattern(executable, counts[i]);
        run(executable);
        check_pattern_results(executable, counts[i], 11 + i);
    }
}
END_TEST

START_TEST(a_repeated_run_allocates_and_binds_nothing) {
    Executable *executable = open_toy(_i);
    int64_t *x = bind_pattern(executable, 40);
    run(executable);
    Toy before = toy;
    x[1] = 7;
    run(executable);
    ck_assert_int_eq(result(executable, 1, 0), 7);
    ck_assert_int_eq(toy.allocations, before.allocations);
    ck_assert_int_eq(toy.binds, before.binds);
    ck_assert_int_eq(executable->launches, 5);
}
END_TEST

START_TEST(the_data_can_change_a_size_while_the_inputs_keep_theirs) {
    Executable *executable = open_toy(_i);
    int64_t *x = bind_pattern(executable, 300);
    memset(x, 0, 300 * sizeof *x);
    for (int64_t count = 0; count <= 300; count += 60) {
        for (int64_t i = 0; i < count; i++) {
            x[i] = i + 1;
        }
        run(executable);
        ck_assert_int_eq(executable->results[1].tensor.sizes[0], count);
        ck_assert(count == 0 || result(executable, 1, count - 1) == count);
    }
}
END_TEST

START_TEST(a_result_can_be_the_next_input) {
    Executable *executable = open_toy(_i);
    bind_pattern(executable, 30);
    run(executable);
    executable_bind(executable, "x", &executable->results[0].tensor);
    run(executable);
    run(executable);
    ck_assert_int_eq(result(executable, 0, 29), (2 + 111) + 113);
}
END_TEST

START_TEST(state_can_be_read_and_reset) {
    Executable *executable = open_toy(_i);
    const Weights *weights = executable->weights;
    bind_pattern(executable, 4);
    run(executable);
    run(executable);
    Tensor calls = state_read(test_arena, weights, &weights->state.items[0]);
    ck_assert_int_eq(calls.rank, 0);
    ck_assert_int_eq(*(int64_t *)calls.data, 12);
    state_reset(test_arena, weights);
    run(executable);
    check_pattern_results(executable, 4, 11);
}
END_TEST

START_TEST(a_refused_run_leaves_the_program_usable) {
    Executable *executable = open_toy(_i);
    expect_failure(run, executable, PF_BAD_INPUT, "give it 'x' (int64[n])");
    bind_pattern(executable, 13);
    expect_failure(run, executable, PF_BAD_INPUT,
                   "unlucky (n is 13, from dimension 0 of input 'x')");
    bind_pattern(executable, 900);
    expect_failure(run, executable, PF_BAD_INPUT,
                   "u 600, but the model needs it to be at most 500");
    bind_pattern(executable, 6)[4] = -1;
    expect_failure(run, executable, PF_BAD_INPUT, "node keep: an element is negative");
    ck_assert(!executable->has_results);
    bind_pattern(executable, 6);
    run(executable);
    check_pattern_results(executable, 6, 11);
}
END_TEST

START_TEST(int32_data_is_converted) {
    Executable *executable = open_toy(_i);
    Tensor x = tensor_dense(PF_INT32, 1, &(int64_t){4}, (int32_t[]){0, 1, 2, 0});
    executable_bind(executable, "x", &x);
    run(executable);
    check_pattern_results(executable, 4, 11);
}
END_TEST

typedef struct Attempt {
    const char *name;
    Tensor tensor;
    const char *words; /* NULL if it is accepted */
} Attempt;

static void try_binding(void *data) {
    const Attempt *attempt = data;
    executable_bind(open_toy(false), attempt->name, &attempt->tensor);
}

START_TEST(bindings_are_checked) {
    const int64_t sizes[] = {3, 1};
    double zeros[3] = {0};
    char *letters = arena_alloc(test_arena, 1000, 1); /* with no end that a reader could find */
    Attempt attempts[] = {
        {"y", tensor_dense(PF_INT64, 1, sizes, zeros),
         "no input named 'y'; it takes 'x' (int64[n])"},
        {"x", tensor_dense(PF_FLOAT64, 1, sizes, zeros), "is float64, but the model takes int64"},
        {"x", tensor_dense(PF_INT64, 2, sizes, zeros),
         "is int64[3, 1], but the model takes int64[n]"},
        {"k", tensor_dense(PF_INT64, 0, sizes, zeros), "'k' is 0, but export fixed it to 3"},
        {"k", tensor_dense(PF_INT64, 1, sizes, zeros), "the model takes one int"},
        {"k", tensor_dense(PF_UINT64, 0, sizes, &(uint64_t){UINT64_MAX}), "must fit in int64"},
        {"k", tensor_dense(PF_INT32, 0, sizes, &(int32_t){3}), NULL},
        {"scale", tensor_dense(PF_FLOAT64, 0, sizes, &(double){0.5}),
         "0.5, but export fixed it to 0.1"},
        {"scale", tensor_dense(PF_FLOAT32, 0, sizes, &(float){0.1F}), NULL},
        {"mode", tensor_dense(PF_UINT8, 1, sizes, "max"), "'max', but export fixed it to 'sum'"},
        {"mode", tensor_dense(PF_UINT8, 1, &(int64_t){1LL << 31}, memset(letters, 'a', 1000)),
         "a', but export fixed it"},
        {"mode", tensor_dense(PF_UINT8, 1, sizes, "sum"), NULL},
    };
    for (Attempt *attempt = attempts; attempt < attempts + COUNT_OF(attempts); attempt++) {
        if (attempt->words) {
            expect_failure(try_binding, attempt, PF_BAD_INPUT, attempt->words);
        } else {
            ck_assert_ptr_null(guard(try_binding, attempt));
        }
    }
}
END_TEST

START_TEST(buffers_spread_over_small_allocations) {
    toy = (Toy){.host_memory = _i, .max_buffer_bytes = 1024};
    Executable *executable = open_in(test_arena);
    bind_pattern(executable, 128);
    run(executable);
    check_pattern_results(executable, 128, 11);
    bind_pattern(executable, 129);
    expect_failure(run, executable, PF_UNSUPPORTED, "larger than the device's largest buffer");
}
END_TEST

static void whole_life(void *arena) {
    Executable *executable = open_in(arena);
    for (int64_t count = 5; count < 200; count *= 6) {
        bind_pattern(executable, count);
        run(executable);
    }
    state_read(arena, executable->weights, &executable->weights->state.items[0]);
    state_reset(arena, executable->weights);
}

START_TEST(any_device_call_may_fail_without_a_leak) {
    for (int call = 1;; call++) {
        toy = (Toy){.host_memory = _i, .fail_at = call};
        Arena *arena = arena_new(test_arena);
        pf_error *error = guard(whole_life, arena);
        const bool struck = toy.calls >= call;
        arena_free(arena);
        ck_assert_int_eq(toy.held, 0);
        if (!struck) {
            ck_assert(!error && call > 50);
            break;
        }
        ck_assert_ptr_nonnull(strstr(pf_error_message(error), "planted failure"));
        pf_error_free(error);
    }
}
END_TEST

static Executable *open_plan(const Plan *plan, bool host_memory) {
    toy = (Toy){.host_memory = host_memory};
    return executable_new(device_open(test_arena, backends, "toy", &nobody), plan, &(Cache){0},
                          &nobody);
}

START_TEST(a_loop_binds_its_launches_once) {
    Plan *plan = make_plan();
    const Symbol *n = plan->symbols.items[0];
    const Symbol *round = symbol_new(n->pool, "round", (Range){0, INT64_MAX});
    Size done = size_of_atom(round);
    PUSH(test_arena, plan->steps, (Step){STEP_SET_SIZE, .symbol = round});
    int start = plan->steps.count;
    add_launch(plan, TOY_INCREMENT, size_of(1), size_of(1), (int[]){SUM, -1});
    PUSH(test_arena, plan->steps,
         (Step){STEP_SET_SIZE, .symbol = round, .value = size_plus(done, 1)});
    PUSH(test_arena, plan->steps,
         (Step){STEP_JUMP, .condition = size_lt(done, size_of_atom(n)), .destination = start});
    Executable *executable = open_plan(plan, _i);
    bind_pattern(executable, 9);
    for (int calls = 11; calls < 14; calls++) {
        run(executable);
        ck_assert_int_eq(result(executable, 0, 0), 100 + calls + 9);
        ck_assert_int_eq(toy.binds, 6);
    }
}
END_TEST

START_TEST(a_size_that_is_set_is_held_to_its_range_and_then_forgotten) {
    Plan *plan = make_plan();
    const Symbol *n = plan->symbols.items[0];
    const Symbol *chosen = symbol_new(n->pool, "chosen", (Range){0, 8});
    PUSH(test_arena, plan->steps,
         (Step){STEP_JUMP, .condition = size_lt(size_of_atom(n), size_of(5)),
                .destination = plan->steps.count + 2});
    PUSH(test_arena, plan->steps,
         (Step){STEP_SET_SIZE, .symbol = chosen, .value = size_of_atom(n)});
    PUSH(test_arena, plan->outputs, (Port){PORT_INT, "output_4", .size = size_of_atom(chosen)});
    Executable *executable = open_plan(plan, _i);
    bind_pattern(executable, 9);
    expect_failure(run, executable, PF_BAD_INPUT, "chosen 9, but the model needs it to be at most");
    for (int64_t count = 8; count > 0; count -= 5) {
        bind_pattern(executable, count);
        run(executable);
        ck_assert_int_eq(result(executable, 4, 0), count < 5 ? 0 : count);
    }
}
END_TEST

START_TEST(a_port_never_reaches_past_its_buffer) {
    for (int buffer = X; buffer <= KEPT; buffer += KEPT - X) {
        Plan *plan = make_plan();
        Port *port = buffer == X ? &plan->inputs.items[0] : &plan->outputs.items[1];
        shape_push(&port->shape, size_of(100));
        Executable *executable = open_plan(plan, _i);
        Tensor x = tensor_new(test_arena, PF_INT64, buffer == X ? 2 : 1, (int64_t[]){3, 100});
        *(int64_t *)x.data = 1;
        executable_bind(executable, "x", &x);
        expect_failure(run, executable, PF_BAD_INPUT, "larger than its buffer");
        arena_free(executable->device->arena);
    }
}
END_TEST

START_TEST(a_profile_lists_the_launches) {
    Executable *executable = open_toy(false);
    bind_pattern(executable, 9);
    Timeline timeline = profile_runs(test_arena, executable, 3);
    ck_assert_int_eq(timeline.launches.count, 5);
    const Timing *last = &timeline.launches.items[4];
    ck_assert(last->step == 6 && last->seconds == 9 && last->flops == 9);
}
END_TEST

/* return x + 100, for any length. */
static Plan *make_shift(void) {
    Plan *plan = make_plan();
    const Size n = size_of_atom(symbol_new(size_pool_new(test_arena), "n", (Range){0, 1 << 20}));
    plan->symbols.items[0] = size_as_symbol(n);
    plan->buffers.count = plan->steps.count = plan->inputs.count = plan->outputs.count = 0;
    add_buffer(plan, BUFFER_INPUT, n, NULL, 0);
    add_buffer(plan, BUFFER_CONSTANT, size_of(1), NULL, 100);
    add_buffer(plan, BUFFER_STATE, size_of(1), "calls", 10);
    add_buffer(plan, BUFFER_OUTPUT, n, NULL, 0);
    add_launch(plan, TOY_INCREMENT, size_of(1), size_of(1), (int[]){CALLS, -1});
    add_launch(plan, TOY_ADD, n, n, (int[]){X, BIAS, SHIFTED, -1});
    PUSH(test_arena, plan->inputs, vector_port("x", n, X));
    PUSH(test_arena, plan->outputs, vector_port("output_0", n, SHIFTED));
    return plan;
}

static void run_shift(Executable *executable, int64_t count) {
    bind_pattern(executable, count);
    run(executable);
    ck_assert_int_eq(result(executable, 0, count - 1), (count - 1) % 3 + 100);
}

START_TEST(sizes_that_alternate_bind_nothing) {
    Executable *executable = open_plan(make_shift(), _i);
    Toy settled = toy;
    for (int round = 0; round < 5; round++) {
        settled = round == 3 ? toy : settled;
        for (int64_t count = 1; count < 2000; count *= 4) {
            run_shift(executable, count);
        }
    }
    ck_assert_int_eq(toy.binds, settled.binds);
    ck_assert_int_eq(toy.allocations, settled.allocations);
}
END_TEST

START_TEST(a_size_that_grows_binds_only_what_uses_it) {
    Executable *executable = open_plan(make_shift(), _i);
    for (int64_t count = 1000; count < 2000; count++) {
        run_shift(executable, count);
    }
    ck_assert_int_lt(toy.binds, 1000 + 10);
    ck_assert_int_lt(toy.allocations, 30);
}
END_TEST

START_TEST(aligned_host_memory_is_read_where_it_lies) {
    Executable *executable = open_plan(make_shift(), _i);
    int64_t count = 4096, *x = arena_pages(test_arena, (size_t)(count + 1) * sizeof *x);
    for (int start = 0; start < 2; start++) {
        const Tensor tensor = tensor_dense(PF_INT64, 1, &count, x + start);
        executable_bind(executable, "x", &tensor);
        for (int64_t value = 1; value < 4; value++) {
            x[count - 1 + start] = value;
            run(executable);
            ck_assert_int_eq(result(executable, 0, count - 1), 100 + value);
        }
        ck_assert_int_eq(toy.borrows, _i);
    }
}
END_TEST

typedef struct Kept {
    DeviceMemory *memory;
    int64_t count, shift;
} Kept;

static void check_kept(Device *device, const Kept *kept) {
    int64_t *values = NEW_ARRAY(test_arena, int64_t, kept->count);
    device_finish(device);
    region_read(device, &kept->memory->region, values, (size_t)kept->count * sizeof *values);
    device_finish(device);
    for (int64_t i = 0; i < kept->count; i += 1 + kept->count / 3) {
        ck_assert_int_eq(values[i], i % 3 + kept->shift);
    }
}

/* Each run takes a new tensor or an earlier result, and is waited for only by the next one. */
static void pass_results_around(void *arena) {
    Device *device = device_open(arena, backends, "toy", &nobody);
    Executable *programs[2];
    Arena *holders[4] = {0};
    Kept kept[4] = {0};
    uint64_t seed = 1;
    for (int i = 0; i < COUNT_OF(programs); i++) {
        programs[i] = executable_new(device, make_shift(), &(Cache){0}, &nobody);
    }
    for (int step = 0; step < (toy.fail_at ? 12 : 600); step++) {
        Executable *program = programs[random_between(&seed, 0, 1)];
        Kept made = kept[random_between(&seed, 0, 3)];
        if (made.memory && random_between(&seed, 0, 2)) {
            const Tensor like = tensor_dense(PF_INT64, 1, &made.count, NULL);
            executable_bind_device(program, "x", &like, made.memory);
        } else {
            made = (Kept){.count = 1 + 50 * random_between(&seed, 0, 30)};
            bind_pattern(program, made.count);
        }
        executable_submit(program, PF_RESULTS_ON_DEVICE, NULL);
        const int64_t place = random_between(&seed, 0, 3);
        arena_free(holders[place]);
        holders[place] = arena_new(device->arena);
        kept[place] = (Kept){executable_take(program, 0), made.count, made.shift + 100};
        memory_give(holders[place], kept[place].memory);
        const Kept *any = &kept[random_between(&seed, 0, 3)];
        if (any->memory && step % 5 == 0) {
            check_kept(device, any);
        }
    }
    ck_assert_int_le(device->pool->used_bytes + device->pool->idle_bytes,
                     2 * device->pool->most_used_bytes);
}

START_TEST(results_stay_on_the_device_and_pass_between_programs) {
    for (int call = 0; call == 0 || toy.calls >= call - 1; call++) {
        toy = (Toy){.host_memory = _i, .fail_at = call};
        Arena *arena = arena_new(test_arena);
        pf_error *error = guard(pass_results_around, arena);
        arena_free(arena);
        ck_assert_int_eq(toy.held, 0);
        ck_assert(!error || (call && pf_error_status(error) == PF_SYSTEM));
        pf_error_free(error);
    }
}
END_TEST

static void wait_for(void *executable) {
    executable_wait(executable);
}

START_TEST(a_failure_reaches_every_run_that_was_pending) {
    Executable *first = open_plan(make_shift(), _i);
    Executable *second = executable_new(first->device, make_shift(), &(Cache){0}, &nobody);
    for (int i = 0; i < 4; i++) {
        bind_pattern(i % 2 ? second : first, 5);
        executable_submit(i % 2 ? second : first, PF_RESULTS_ON_HOST, NULL);
    }
    ck_assert(!first->has_results);
    toy.fail_at = toy.calls + 1;
    expect_failure(wait_for, second, PF_SYSTEM, "planted failure");
    expect_failure(wait_for, first, PF_SYSTEM, "failed while this run was pending");
    run_shift(first, 5);
}
END_TEST

/* The second submit ends the first run early, so waiting for that one leaves the second pending. */
START_TEST(waiting_for_an_ended_run_releases_nothing_under_another) {
    toy = (Toy){.host_memory = _i};
    Device *device = device_open(test_arena, backends, "toy", &nobody);
    pool_of(device)->shares_weights = true;
    Plan *undoing = make_plan();
    PUSH(test_arena, undoing->steps, (Step){STEP_UNDO});
    Executable *first = executable_new(device, undoing, &(Cache){0}, &nobody);
    Executable *second = executable_new(device, make_plan(), &(Cache){0}, &nobody);
    state_share(second->weights->state.items, first->weights->state.items);
    bind_pattern(first, 4);
    bind_pattern(second, 6);
    run(second);

    bind_pattern(second, 5);
    executable_submit(first, PF_RESULTS_ON_HOST, NULL);
    executable_submit(second, PF_RESULTS_ON_HOST, NULL);
    executable_wait(first);
    executable_wait(second);
    check_pattern_results(first, 4, 12);
    check_pattern_results(second, 5, 13);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, sizes_may_grow_shrink_and_vanish, 0, 2);
    tcase_add_loop_test(tests, a_repeated_run_allocates_and_binds_nothing, 0, 2);
    tcase_add_loop_test(tests, the_data_can_change_a_size_while_the_inputs_keep_theirs, 0, 2);
    tcase_add_loop_test(tests, a_result_can_be_the_next_input, 0, 2);
    tcase_add_loop_test(tests, state_can_be_read_and_reset, 0, 2);
    tcase_add_loop_test(tests, a_refused_run_leaves_the_program_usable, 0, 2);
    tcase_add_loop_test(tests, int32_data_is_converted, 0, 2);
    tcase_add_loop_test(tests, buffers_spread_over_small_allocations, 0, 2);
    tcase_add_loop_test(tests, any_device_call_may_fail_without_a_leak, 0, 2);
    tcase_add_loop_test(tests, a_loop_binds_its_launches_once, 0, 2);
    tcase_add_loop_test(tests, sizes_that_alternate_bind_nothing, 0, 2);
    tcase_add_loop_test(tests, a_size_that_grows_binds_only_what_uses_it, 0, 2);
    tcase_add_loop_test(tests, aligned_host_memory_is_read_where_it_lies, 0, 2);
    tcase_add_loop_test(tests, results_stay_on_the_device_and_pass_between_programs, 0, 2);
    tcase_add_loop_test(tests, a_failure_reaches_every_run_that_was_pending, 0, 2);
    tcase_add_loop_test(tests, waiting_for_an_ended_run_releases_nothing_under_another, 0, 2);
    tcase_add_test(tests, bindings_are_checked);
    tcase_add_test(tests, a_size_that_is_set_is_held_to_its_range_and_then_forgotten);
    tcase_add_test(tests, a_port_never_reaches_past_its_buffer);
    tcase_add_test(tests, a_profile_lists_the_launches);
}
