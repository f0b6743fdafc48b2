/* A custom operator becomes one launch of the user's text, behind declarations of what it may use:
 * see portfire/operator.h. */
#include "ir/custom.h"

#include "codegen/lower/lowering.h"

#include <math.h>
#include <string.h>

enum { ITEMS, RUN, GROUP_SIZE = 256, RUNS_FOR_EACH_CORE = 4 };

typedef struct CustomLaunch {
    Lowering *l;
    Text text;
    Step *step;
    VEC(pf_memory) memories;
    VEC(const Term *) loads; /* one for each memory, the results' first */
    const char *real;        /* the type of float arguments */
} CustomLaunch;

static const char *c_type(Arena *arena, DType dtype) {
    const char *kind = dtype_is_float(dtype) ? "f" : dtype_is_signed(dtype) ? "i" : "u";
    return string_printf(arena, "%s%d", kind, 8 * dtype_bytes(dtype));
}

/* Sizes are always arguments, so that all calls of an operator share one kernel. */
static int add_scalar(CustomLaunch *c, Size value) {
    PUSH(c->l->g->plan_arena, c->step->scalars, value);
    return c->step->scalars.count - 1;
}

static void declare_list(CustomLaunch *c, const char *name, const char *suffix, Ints items) {
    text_printf(&c->text, "const i64 %s%s[] = {", name, suffix);
    EACH(item, items) {
        text_printf(&c->text, "n%d, ", add_scalar(c, *item));
    }
    text_printf(&c->text, "0};\n");
}

/* `dense` is NULL for None. */
static void declare_tensor(CustomLaunch *c, const char *name, const Value *value, const View *dense,
                           bool written) {
    Arena *arena = c->l->g->arena;
    const DType dtype = !dense ? PF_FLOAT32 : dense->dtype == PF_BOOL ? PF_UINT8 : dense->dtype;
    const Shape shape = value ? value->shape : (Shape){0};
    text_printf(&c->text, "typedef %s %s_type;\n$S%s%s_type *const %s = %s;\n",
                c_type(arena, dtype), name, written ? "" : "const ", name, name,
                dense ? string_printf(arena, "m%d", c->memories.count) : "0");
    declare_list(c, name, "_size", (Ints){shape.dims, shape.rank});
    text_printf(&c->text, "const i64 %s_rank = %d, %s_count = n%d;\n", name, shape.rank, name,
                add_scalar(c, value ? shape_count(&shape) : size_of(0)));
    if (dense) {
        Buffer *buffer = dense->term->buffer;
        buffer->pinned = true;
        PUSH(arena, c->memories, (pf_memory){PF_SPACE_GLOBAL, dtype, written});
        PUSH(arena, c->loads, term_load(c->l->g->terms, buffer, size_of(0)));
    }
}

static View new_memory(Lowering *l, const Value *like) {
    const Shape shape = device_shape(like);
    const DType dtype = dtype_compute(device_dtype(l, like));
    return view_of_buffer(l->g, buffer_new(l->g, BUFFER_TEMPORARY, dtype, shape_count(&shape)),
                          &shape);
}

static View dense_operand(Lowering *l, const Value *value) {
    const View *view = view_of(l, value);
    const Term *term = view->term;
    if (term->kind == TERM_LOAD && term->buffer->plan.dtype == view->dtype &&
        view->dtype == dtype_compute(view->dtype) && !term->buffer->packed &&
        size_same(term->size, flat_position(&view->index, &view->shape))) {
        return *view;
    }
    const View copy = new_memory(l, value);
    View rounded = *view;
    rounded.term = term_cast(term, view->dtype);
    copy_view(l, &copy, &rounded);
    return copy;
}

static void declare_real(CustomLaunch *c, const char *name, double value) {
    text_printf(&c->text, "const %s %s = ", c->real, name);
    if (!isfinite(value)) {
        text_printf(&c->text, "%d / 0.0f;\n", isnan(value) ? 0 : value < 0 ? -1 : 1);
        return;
    }
    /* As a hexadecimal float with no point, which is exact and which no locale changes. */
    int exponent = 0;
    const double digits = ldexp(frexp(fabs(value), &exponent), 53);
    text_printf(&c->text, "%s0x%llxp%d%s;\n", signbit(value) ? "-" : "", (unsigned long long)digits,
                exponent - 53, string_equal(c->real, "f32") ? "f" : "");
}

static void declare_argument(CustomLaunch *c, const Param *param) {
    const Node *node = c->l->node;
    const Arg *arg = get_arg(node, param->name);
    if (param->type == PARAM_TENSOR) {
        const Value *value = get_optional_tensor(node, param->name);
        const View dense = value ? dense_operand(c->l, value) : (View){0};
        declare_tensor(c, param->name, value, value ? &dense : NULL, false);
    } else if (param->type == PARAM_FLOAT || param->type == PARAM_SCALAR) {
        declare_real(c, param->name, get_float(node, param->name));
    } else if (arg->kind == ARG_INTS) {
        declare_list(c, param->name, "", arg->ints);
        text_printf(&c->text, "const i64 %s_count = %d;\n", param->name, arg->ints.count);
    } else if (param->type != PARAM_ANY) {
        text_printf(&c->text, "const i64 %s = n%d;\n", param->name, add_scalar(c, arg->size));
    }
}

static void note_float64(void *found, Arg *operand) {
    *(bool *)found |= dtype_real(operand->value->dtype) == PF_FLOAT64;
}

static const char *real_type(const Node *node) {
    bool wide = false;
    node_each_operand(node, note_float64, &wide);
    EACH(result, node->results) {
        wide |= dtype_real((*result)->dtype) == PF_FLOAT64;
    }
    return wide ? "f64" : "f32";
}

/* A source is divided at its empty lines. */
static void append_without_empty_lines(Text *text, const char *source) {
    while (*(source += strspn(source, "\n"))) {
        const size_t length = strcspn(source, "\n");
        text_printf(text, "%.*s\n", (int)length, source);
        source += length;
    }
}

/* Each GPU thread takes one index, and each CPU core a few runs of them. Returns the group's size.
 */
static int open_loop(CustomLaunch *c, Size items) {
    const pf_device_info *device = c->l->g->device;
    const bool on_cpu = device->kind == PF_DEVICE_CPU;
    const int threads = on_cpu                                ? 1
                        : device->max_group_size < GROUP_SIZE ? device->max_group_size
                                                              : GROUP_SIZE;
    const Size runs = size_of((int64_t)device->compute_units * RUNS_FOR_EACH_CORE);
    const Size run = on_cpu ? size_max(size_ceil_div(items, runs), size_of(1)) : size_of(1);
    c->step->groups = size_ceil_div(items, size_times(run, threads));
    add_scalar(c, items);
    add_scalar(c, run);
    text_printf(&c->text,
                "const i64 first_ = ($a * %d + $b) * n%d;\n"
                "const i64 end_ = first_ + n%d < n%d ? first_ + n%d : n%d;\n"
                "for (i64 at_ = first_; at_ < end_; at_++) {\n"
                "const i64 index = at_;\n",
                threads, RUN, RUN, ITEMS, RUN, ITEMS);
    return threads;
}

static int add_kernel(CustomLaunch *c, int group_size) {
    static const pf_instruction whole = {PF_OP_SOURCE, .a = -1, .b = -1, .c = -1};
    Codegen *g = c->l->g;
    void **slot = map_slot(&g->kernels, c->text.data, c->text.length);
    if (!*slot) {
        *slot = arena_copy(g->arena, &g->plan->kernels.count, 1, sizeof(int));
        pf_kernel *kernel = NEW(g->plan_arena, pf_kernel);
        *kernel =
            (pf_kernel){.size = sizeof *kernel,
                        .name = string_printf(g->plan_arena, "custom_%d", g->plan->kernels.count),
                        .group_size = group_size,
                        .scalar_count = c->step->scalars.count,
                        .memory_count = c->memories.count,
                        .instruction_count = 1,
                        .memories = arena_copy(g->plan_arena, c->memories.items,
                                               (size_t)c->memories.count, sizeof(pf_memory)),
                        .instructions = &whole,
                        .source = string_copy(g->plan_arena, text_string(&c->text))};
        PUSH(g->plan_arena, g->plan->kernels, kernel);
    }
    return *(int *)*slot;
}

bool lower_custom(Lowering *l, const Node *node) {
    const CustomOp *custom = custom_op_of(node->op);
    if (!custom) {
        return false;
    }
    Codegen *g = l->g;
    CustomLaunch c = {l, {.arena = g->arena}, NEW(g->arena, Step), .real = real_type(node)};
    const Shape *first = &node->results.items[0]->shape;
    const int group_size = open_loop(&c, shape_product(first, 0, first->rank - custom->row_dims));
    View *results = NEW_ARRAY(g->arena, View, node->results.count);
    for (int i = 0; i < node->results.count; i++) {
        results[i] = new_memory(l, node->results.items[i]);
        declare_tensor(&c, string_printf(g->arena, "out%d", i), node->results.items[i], &results[i],
                       true);
    }
    EACH(param, *custom->schema) {
        declare_argument(&c, param);
    }
    text_printf(&c.text, "#define return goto next_\n{\n");
    append_without_empty_lines(&c.text, custom->kernel);
    text_printf(&c.text, "}\n#undef return\nnext_:;\n}\n");
    c.step->kind = STEP_LAUNCH;
    c.step->kernel = add_kernel(&c, group_size);

    for (int i = 0; i < c.loads.count; i++) {
        const Term *load = c.loads.items[i];
        const bool written = i < node->results.count;
        add_stage(l, &(Stage){.kind = STAGE_CUSTOM,
                              .start = c.step,
                              .target = written ? load->buffer : NULL,
                              .operands = {written ? NULL : load}});
    }
    for (int i = 0; i < node->results.count; i++) {
        results[i].dtype = device_dtype(l, node->results.items[i]);
        results[i].term = term_cast(results[i].term, results[i].dtype);
        set_result(l, i, &results[i]);
    }
    return true;
}
