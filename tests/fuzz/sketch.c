#include "sketch.h"

#include "frontend/expression.h"
#include "frontend/storage.h"
#include "ir/builder.h"

#include <stdlib.h>
#include <string.h>

enum { STORAGE_ELEMENTS = 2048, MAX_NESTING = 4 };

typedef struct Parser {
    Program *program;
    Arena *arena;
    const char *at;
    int branch_count, depth;
} Parser;

typedef struct Scope {
    Graph *graph;
    Values values;
    VEC(Graph *) subgraphs;
    int subgraphs_used;
} Scope;

static _Noreturn void fail_sketch(void) {
    fail(PF_BAD_INPUT, "this is no sketch");
}

/* "" at the end of a line. */
static const char *next_word(Parser *p) {
    p->at += strspn(p->at, " ");
    const size_t length = strcspn(p->at, " \n");
    char *word = arena_alloc(p->arena, length + 1, 1);
    memcpy(word, p->at, length);
    p->at += length;
    return word;
}

static bool find_symbol(void *data, const char *name, Size *value) {
    const Program *program = data;
    EACH(symbol, program->symbols) {
        if (string_equal((*symbol)->name, name)) {
            *value = size_of_atom(*symbol);
            return true;
        }
    }
    return false;
}

static Arg refer(const Scope *scope, const char *number) {
    if (!scope->values.count) {
        fail_sketch();
    }
    const Value *value = scope->values.items[strtoull(number, NULL, 10) % scope->values.count];
    switch (value->kind) {
    case VALUE_INT: return arg_size(value->size);
    case VALUE_BOOL: return arg_condition(value->size);
    default: return arg_value(value);
    }
}

static Arg parse_literal(Parser *p, const char *word) {
    char *end = NULL;
    const int64_t integer = strtoll(word, &end, 10);
    if (!*end) {
        return arg_int(integer);
    }
    const double real = strtod(word, &end);
    if (!*end) {
        return arg_float(real);
    }
    if (string_equal(word, "None")) {
        return arg_none();
    }
    if (string_equal(word, "True") || string_equal(word, "False")) {
        return arg_bool(*word == 'T');
    }
    for (DType dtype = PF_BOOL; dtype <= LAST_DTYPE; dtype++) {
        if (string_equal(word, dtype_name(dtype))) {
            return arg_dtype(dtype);
        }
    }
    Size size;
    if (!expression_parse(p->arena, word, &(Vocabulary){find_symbol, NULL, p->program}, &size)) {
        fail_sketch();
    }
    return arg_size(size);
}

static Arg parse_item(Parser *p, const Scope *scope, const char *word) {
    if (*word == '%') {
        return refer(scope, word + 1);
    }
    if (*word == '\'') {
        return arg_string(string_printf(p->arena, "%.*s", (int)strcspn(word + 1, "'"), word + 1));
    }
    return parse_literal(p, word);
}

static Arg parse_list(Parser *p, const Scope *scope) {
    VEC(Arg) items = {0};
    VEC(Size) sizes = {0};
    for (const char *word; *(word = next_word(p)) && *word != ']';) {
        const Arg item = parse_item(p, scope, word);
        PUSH(p->arena, items, item);
        if (item.kind == ARG_INT) {
            PUSH(p->arena, sizes, item.size);
        }
    }
    return sizes.count == items.count ? arg_ints((Ints){sizes.items, sizes.count})
                                      : arg_list(items.items, items.count);
}

typedef VEC(Arg) Args;

static Args parse_arguments(Parser *p, Scope *scope) {
    Args args = {0};
    for (const char *word; *(word = next_word(p));) {
        if (*word == '@' && scope->subgraphs_used < scope->subgraphs.count) {
            PUSH(p->arena, args, arg_graph(scope->subgraphs.items[scope->subgraphs_used++]));
        } else {
            PUSH(p->arena, args, *word == '[' ? parse_list(p, scope) : parse_item(p, scope, word));
        }
    }
    return args;
}

static const Arg *argument(Args args, int index, ArgKind kind) {
    if (index >= args.count || args.items[index].kind != kind) {
        fail_sketch();
    }
    return &args.items[index];
}

static Shape shape_argument(Args args, int index) {
    Shape shape = {0};
    EACH(size, argument(args, index, ARG_INTS)->ints) {
        shape_push(&shape, *size);
    }
    return shape;
}

static const Tensor *make_weight(Parser *p, const Value *type, Args args) {
    const int width = dtype_bytes(type->dtype);
    uint8_t *storage = arena_alloc(p->arena, STORAGE_ELEMENTS, (size_t)width);
    for (int i = 0; i < STORAGE_ELEMENTS; i++) {
        element_set_integer(type->dtype, storage + i * width,
                            args.count > 4 ? argument(args, 4, ARG_INT)->size.constant : i % 2);
    }
    Tensor tensor = {type->dtype, type->shape.rank};
    for (int d = 0; d < tensor.rank; d++) {
        tensor.sizes[d] = type->shape.dims[d].constant;
        tensor.strides[d] = type->layout->strides.dims[d].constant;
    }
    tensor = stored_tensor(tensor, (Bytes){storage, (size_t)STORAGE_ELEMENTS * (size_t)width},
                           type->layout->offset.constant)
                 .tensor;
    return arena_copy(p->arena, &tensor, 1, sizeof tensor);
}

static void add_input(Parser *p, Scope *scope, InputKind kind, Args args) {
    Value type = {.dtype = argument(args, 0, ARG_DTYPE)->dtype, .shape = shape_argument(args, 1)};
    const EagerLayout layout = {args.count > 2 ? shape_argument(args, 2)
                                               : shape_strides(&type.shape),
                                args.count > 3 ? argument(args, 3, ARG_INT)->size : size_of(0)};
    type.layout = &layout;
    Input input = {kind, string_printf(p->arena, "x%d", scope->values.count)};
    if (layout.strides.rank != type.shape.rank || scope->graph->first) {
        fail_sketch();
    }
    if (kind != INPUT_USER) {
        if (p->depth || !shape_is_constant(&type.shape) || !shape_is_constant(&layout.strides)) {
            fail_sketch();
        }
        type.data = make_weight(p, &type, args);
        input.target = input.name;
        input.persistent = kind == INPUT_BUFFER;
    }
    PUSH(p->arena, scope->values, graph_add_input(scope->graph, input, &type));
}

static void add_symbol(Parser *p, Args args) {
    Program *program = p->program;
    const Range range = {argument(args, 0, ARG_INT)->size.constant,
                         argument(args, 1, ARG_INT)->size.constant};
    if (range.min > range.max || program->graph->inputs.count) {
        fail_sketch();
    }
    PUSH(p->arena, program->symbols,
         symbol_new(program->sizes, string_printf(p->arena, "s%d", program->symbols.count), range));
}

static void add_node(Parser *p, Scope *scope, const char *target, Args args) {
    bool in_place = false;
    const Op *op = program_find_op(p->program, target, &in_place);
    if (!op) {
        fail_sketch();
    }
    Builder b = builder_at_end(scope->graph, NULL);
    const Node *node = (in_place ? build_in_place : build_node)(&b, op, args.items, args.count);
    EACH(result, node->results) {
        PUSH(p->arena, scope->values, *result);
    }
}

static void parse_lines(Parser *p, Scope *scope);

static void add_subgraph(Parser *p, Scope *outer) {
    if (++p->depth > MAX_NESTING) {
        fail_sketch();
    }
    Scope scope = {graph_new(p->program, string_printf(p->arena, "graph_%d", ++p->branch_count))};
    scope.graph->branch = p->branch_count;
    parse_lines(p, &scope);
    const Args outputs = parse_arguments(p, &scope);
    EACH(output, outputs) {
        graph_add_output(scope.graph, *output);
    }
    PUSH(p->arena, outer->subgraphs, scope.graph);
    p->depth--;
}

static void parse_lines(Parser *p, Scope *scope) {
    for (const char *word; p->at += strspn(p->at, "\n "), *(word = next_word(p)) && *word != '}';) {
        if (*word == '#') {
            p->at += strcspn(p->at, "\n");
        } else if (*word == '{') {
            add_subgraph(p, scope);
        } else if (string_equal(word, "size")) {
            add_symbol(p, parse_arguments(p, scope));
        } else if (string_equal(word, "input")) {
            add_input(p, scope, INPUT_USER, parse_arguments(p, scope));
        } else if (string_equal(word, "weight") || string_equal(word, "buffer")) {
            add_input(p, scope, *word == 'w' ? INPUT_PARAMETER : INPUT_BUFFER,
                      parse_arguments(p, scope));
        } else {
            add_node(p, scope, word, parse_arguments(p, scope));
        }
    }
    if (scope->subgraphs_used < scope->subgraphs.count) {
        fail_sketch();
    }
}

Program *sketch_parse(Arena *arena, const char *text) {
    Parser p = {program_new(arena), arena, text};
    Scope scope = {p.program->graph};
    parse_lines(&p, &scope);
    EACH(value, scope.values) {
        if ((*value)->node && !(*value)->uses && (*value)->kind == VALUE_TENSOR) {
            graph_add_output(scope.graph, arg_value(*value));
        }
    }
    return p.program;
}
