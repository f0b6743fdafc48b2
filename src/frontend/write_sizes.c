/* Our arguments hold sizes as expressions; PyTorch's are the results of scalar nodes. */
#include "frontend/writer.h"

#include <inttypes.h>

/* scale * sum + shift is a dimension of the tensor, or is the scalar itself. */
typedef struct SizeSource {
    const Value *value;
    int dim;
    Size size; /* that dimension or scalar */
    int64_t scale;
} SizeSource;

/* A number while a size is being put together. */
typedef struct SizeOperand {
    const char *expression;
    const char *name; /* of its node; NULL for a constant, and when no nodes are wanted */
    int64_t constant; /* of a float, its bits */
    bool is_float;
} SizeOperand;

/* Without a GraphText it only builds expressions. */
typedef struct Composer {
    Writer *writer;
    GraphText *out;
} Composer;

typedef struct Operator {
    const char *function, *target, *stem;
} Operator;

static const Operator add = {"Add", "_operator.add", "add"};
static const Operator multiply = {"Mul", "_operator.mul", "mul"};
static const Operator of_atoms[] = {
    [ATOM_DIV] = {"FloorDiv", "_operator.floordiv", "floordiv"},
    [ATOM_MOD] = {"PythonMod", "_operator.mod", "mod"},
    [ATOM_MIN] = {"Min", "torch.sym_min", "sym_min"},
    [ATOM_MAX] = {"Max", "torch.sym_max", "sym_max"},
};
/* By atom, then by whether it is negated. */
static const Operator comparisons[][2] = {
    [ATOM_NEGATIVE] = {{"StrictLessThan", "_operator.lt", "lt"},
                       {"GreaterThan", "_operator.ge", "ge"}},
    [ATOM_ZERO] = {{"Equality", "_operator.eq", "eq"}, {"Unequality", "_operator.ne", "ne"}},
};

static const char *lookup(const Map *map, Size size) {
    return map_get(map, &size, sizeof size);
}

static const char *store(Map *map, Size size, const char *string) {
    *map_slot(map, &size, sizeof size) = (void *)string;
    return string;
}

static SizeOperand constant(const Composer *c, int64_t value) {
    return (SizeOperand){string_printf(c->writer->arena, "Integer(%" PRId64 ")", value), NULL,
                         value};
}

static void write_expression(Text *text, const char *expression, const char *hint) {
    text_printf(text, "{\"as_expr\":{\"expr_str\":\"%s\",\"hint\":%s}}", expression, hint);
}

static const char *term_argument(Arena *arena, SizeOperand term) {
    Arg literal =
        term.is_float ? arg_float(size_as_float(size_of(term.constant))) : arg_int(term.constant);
    return term.name ? name_argument(arena, term.is_float ? VALUE_FLOAT : VALUE_INT, term.name)
                     : literal_argument(arena, &literal);
}

static const char *add_scalar_node(GraphText *out, const Operator *op, ValueKind kind,
                                   const char *expression, const Text *inputs) {
    const char *name = new_name(out, op->stem);
    json_print_key(&out->types[kind], name);
    write_expression(&out->types[kind], expression, "null");
    const char *output = name_argument(out->writer->arena, kind, name);
    add_node(out, op->target, name, text_string(inputs), output, false);
    return name;
}

static SizeOperand apply_as(const Composer *c, ValueKind kind, const Operator *op, SizeOperand a,
                            SizeOperand b) {
    Arena *arena = c->writer->arena;
    SizeOperand result = {
        string_printf(arena, "%s(%s, %s)", op->function, a.expression, b.expression)};
    if (c->out) {
        Text inputs = {.arena = arena};
        write_input(&inputs, "a", term_argument(arena, a), false);
        write_input(&inputs, "b", term_argument(arena, b), false);
        result.name = add_scalar_node(c->out, op, kind, result.expression, &inputs);
    }
    return result;
}

static SizeOperand apply(const Composer *c, const Operator *op, SizeOperand a, SizeOperand b) {
    return apply_as(c, VALUE_INT, op, a, b);
}

static SizeOperand compose(const Composer *c, Size size);

static SizeOperand clamp_to_one(const Composer *c, SizeOperand a, SizeOperand b) {
    return apply(c, &of_atoms[ATOM_MIN], apply(c, &of_atoms[ATOM_MAX], a, b), constant(c, 1));
}

static SizeOperand compose_call(const Composer *c, const Atom *atom);

static SizeOperand compose_float(const Composer *c, Size bits) {
    if (bits.sum) {
        return compose_call(c, size_as_atom(bits));
    }
    Text text = {.arena = c->writer->arena};
    text_printf(&text, "Float('");
    text_print_float(&text, size_as_float(bits));
    text_printf(&text, "', precision=53)");
    return (SizeOperand){text_string(&text), NULL, bits.constant, true};
}

/* PyTorch's symbolic bools do no arithmetic. */
static SizeOperand as_integer(const Composer *c, SizeOperand condition) {
    static const Operator choice = {NULL, "torch.sym_ite", "sym_ite"};
    Arena *arena = c->writer->arena;
    SizeOperand result = {
        string_printf(arena, "Where(%s, Integer(1), Integer(0))", condition.expression)};
    if (c->out) {
        Text inputs = {.arena = arena};
        write_input(&inputs, "b", name_argument(arena, VALUE_BOOL, condition.name), false);
        write_input(&inputs, "t", term_argument(arena, constant(c, 1)), false);
        write_input(&inputs, "f", term_argument(arena, constant(c, 0)), false);
        result.name = add_scalar_node(c->out, &choice, VALUE_INT, result.expression, &inputs);
    }
    return result;
}

static SizeOperand compose_call(const Composer *c, const Atom *atom) {
    static const ValueKind kinds[] = {
        [GIVES_INT] = VALUE_INT, [GIVES_BOOL] = VALUE_BOOL, [GIVES_FLOAT] = VALUE_FLOAT};
    Arena *arena = c->writer->arena;
    const SizeFunction *function = &size_functions[atom->kind];
    if (!function->node) {
        fail(PF_UNSUPPORTED, "an archive cannot compute %s",
             size_string(arena, size_of_atom(atom)));
    }
    const Operator op = {function->sympy, function->node, function->name};
    const ValueKind kind = kinds[function->result];
    SizeOperand (*const operand)(const Composer *, Size) =
        function->operands >= TAKES_ONE_FLOAT ? compose_float : compose;
    const SizeOperand a = operand(c, atom->a);
    SizeOperand result;
    if (function->operands == TAKES_TWO_INTS || function->operands == TAKES_TWO_FLOATS) {
        result = apply_as(c, kind, &op, a, operand(c, atom->b));
    } else {
        /* PyTorch cannot load its own name for a square root, so that is recorded as a power. */
        const char *exponent = atom->kind == ATOM_SQRT ? ", Float('0.5', precision=53)" : "";
        result =
            (SizeOperand){string_printf(arena, "%s(%s%s)", op.function, a.expression, exponent)};
        if (c->out) {
            Text inputs = {.arena = arena};
            write_input(&inputs, atom->kind == ATOM_TRUNC ? "x" : "a", term_argument(arena, a),
                        false);
            result.name = add_scalar_node(c->out, &op, kind, result.expression, &inputs);
        }
    }
    result.is_float = kind == VALUE_FLOAT;
    return kind == VALUE_BOOL ? as_integer(c, result) : result;
}

static SizeOperand compose_atom(const Composer *c, const Atom *atom) {
    if (atom->kind >= ATOM_FLOAT) {
        return compose_call(c, atom);
    }
    if (atom->kind == ATOM_SYMBOL) {
        fail(PF_UNSUPPORTED,
             "the size %s cannot be computed from the values of the graph that uses it",
             atom->name);
    }
    SizeOperand a = compose(c, atom->a);
    if (atom->kind != ATOM_NEGATIVE && atom->kind != ATOM_ZERO) {
        return apply(c, &of_atoms[atom->kind], a, compose(c, atom->b));
    }
    /* PyTorch's symbolic bools do no arithmetic. */
    SizeOperand negated = apply(c, &multiply, a, constant(c, -1));
    if (atom->kind == ATOM_NEGATIVE) {
        return clamp_to_one(c, negated, constant(c, 0));
    }
    return apply(c, &add, apply(c, &multiply, clamp_to_one(c, a, negated), constant(c, -1)),
                 constant(c, 1));
}

static SizeOperand compose_product(const Composer *c, const Product *product) {
    SizeOperand result = compose(c, size_of_atom(product->atoms[0]));
    for (int i = 1; i < product->count; i++) {
        result = apply(c, &multiply, result, compose(c, size_of_atom(product->atoms[i])));
    }
    return result;
}

static SizeOperand compose_from_parts(const Composer *c, Size size) {
    const SizeSum *sum = size.sum;
    if (size.constant) {
        return apply(c, &add, compose(c, (Size){0, sum}), constant(c, size.constant));
    }
    if (sum->count > 1) {
        SizeOperand result = compose(c, size_of_term(sum->items[0]));
        for (int i = 1; i < sum->count; i++) {
            result = apply(c, &add, result, compose(c, size_of_term(sum->items[i])));
        }
        return result;
    }
    SizeTerm term = sum->items[0];
    if (term.coefficient != 1) {
        return apply(c, &multiply, compose(c, size_of_term((SizeTerm){1, term.product})),
                     constant(c, term.coefficient));
    }
    return term.product->count > 1 ? compose_product(c, term.product)
                                   : compose_atom(c, term.product->atoms[0]);
}

static const char *expression_of(Writer *writer, Size size) {
    return compose(&(Composer){writer}, size).expression;
}

static const char *read_source(GraphText *out, const SizeSource *source) {
    static const Operator dimension = {NULL, "torch.ops.aten.sym_size.int", "sym_size_int"};
    static const Operator choice = {NULL, "torch.sym_ite", "sym_ite"};
    Writer *writer = out->writer;
    Text inputs = {.arena = writer->arena};
    bool is_bool = source->value->kind == VALUE_BOOL;
    write_input(&inputs, is_bool ? "b" : "self", value_argument(writer, source->value), false);
    write_input(&inputs, is_bool ? "t" : "dim",
                term_argument(writer->arena, (SizeOperand){.constant = is_bool ? 1 : source->dim}),
                false);
    if (is_bool) {
        write_input(&inputs, "f", term_argument(writer->arena, (SizeOperand){0}), false);
    }
    return add_scalar_node(out, is_bool ? &choice : &dimension, VALUE_INT,
                           expression_of(writer, source->size), &inputs);
}

static const char *compute(const Composer *c, Size size) {
    const SizeSource *source = map_get(&c->out->sources, &size.sum, sizeof size.sum);
    if (source && size_same(source->size, size)) {
        return read_source(c->out, source);
    }
    if (!source || size.constant) {
        return compose_from_parts(c, size).name;
    }
    SizeOperand term = compose(c, source->size);
    if (source->size.constant) {
        term = apply(c, &add, term, compose(c, size_times(size_of(source->size.constant), -1)));
    }
    if (source->scale != 1) {
        term = apply(c, &of_atoms[ATOM_DIV], term, constant(c, source->scale));
    }
    return term.name;
}

static SizeOperand compose(const Composer *c, Size size) {
    if (size_is_constant(size)) {
        return constant(c, size.constant);
    }
    Writer *writer = c->writer;
    SizeOperand term = {lookup(&writer->expressions, size)};
    if (!term.expression) {
        term.expression = store(&writer->expressions, size,
                                compose_from_parts(&(Composer){writer}, size).expression);
    }
    if (c->out && !(term.name = lookup(&c->out->ints, size))) {
        term.name = store(&c->out->ints, size, compute(c, size));
    }
    return term;
}

const char *name_int(GraphText *out, Size size) {
    const Composer c = {out->writer, out};
    SizeOperand term = compose(&c, size);
    return term.name ? term.name : apply(&c, &add, term, constant(&c, 0)).name;
}

static SizeOperand compose_condition(const Composer *c, Size condition) {
    for (int negated = 0; negated < 2; negated++) {
        const Atom *atom = size_as_atom(negated ? size_sub(size_of(1), condition) : condition);
        if (atom && (atom->kind == ATOM_NEGATIVE || atom->kind == ATOM_ZERO)) {
            return apply_as(c, VALUE_BOOL, &comparisons[atom->kind][negated], compose(c, atom->a),
                            constant(c, 0));
        }
    }
    return apply_as(c, VALUE_BOOL, &comparisons[ATOM_ZERO][0], compose(c, condition),
                    constant(c, 1));
}

const char *name_condition(GraphText *out, Size condition) {
    const char *name = lookup(&out->conditions, condition);
    return name ? name
                : store(&out->conditions, condition,
                        compose_condition(&(Composer){out->writer, out}, condition).name);
}

static bool is_unnamed(void *data, const Symbol *symbol) {
    const Writer *writer = data;
    return !lookup(&writer->expressions, size_of_atom(symbol));
}

static void write_bound(Text *text, const char *key, int64_t bound) {
    json_print_key(text, key);
    if (bound == INT64_MIN || bound == INT64_MAX) {
        text_printf(text, "null");
    } else {
        text_printf(text, "%" PRId64, bound);
    }
}

static void write_range(Text *text, const char *name, Range range) {
    json_print_key(text, name);
    text_printf(text, "{");
    write_bound(text, "min_val", range.min);
    write_bound(text, "max_val", range.max);
    text_printf(text, "}");
}

void name_input_symbols(Writer *writer) {
    EACH(symbol, writer->program->symbols) {
        store(&writer->expressions, size_of_atom(*symbol),
              string_printf(writer->arena, "Symbol('%s', positive=True, integer=True)",
                            (*symbol)->name));
        if (writer->extras != writer->program->extras) {
            write_range(&writer->ranges, (*symbol)->name, (*symbol)->range);
        }
    }
}

/* PyTorch wants each data-dependent symbol to be the whole of some size. */
static void name_found_size(Writer *writer, Size size) {
    const char *name = string_printf(writer->arena, "u%d", writer->found_ints++);
    store(&writer->expressions, size,
          string_printf(writer->arena, "Symbol('%s', integer=True)", name));
    const Symbol *symbol = size_as_symbol(size);
    const char *recorded =
        symbol ? map_get_name(&writer->extras->found_ranges, symbol->name) : NULL;
    if (recorded) {
        json_print_key(&writer->ranges, name);
        text_printf(&writer->ranges, "%s", recorded);
    } else {
        write_range(&writer->ranges, name, size_range(size));
    }
}

static void add_source(GraphText *out, const SizeSum *sum, SizeSource source) {
    void **slot = map_slot(&out->sources, &sum, sizeof sum);
    if (!*slot) {
        *slot = arena_copy(out->writer->arena, &source, 1, sizeof source);
    }
}

static void offer_size(GraphText *out, const Value *value, int dim, Size size) {
    Writer *writer = out->writer;
    if (size_is_constant(size)) {
        return;
    }
    if (!lookup(&writer->expressions, size) && size_any_symbol(size, is_unnamed, writer)) {
        name_found_size(writer, size);
    }
    if (value->kind == VALUE_BOOL && !size_as_symbol(size)) {
        return;
    }
    add_source(out, size.sum, (SizeSource){value, dim, size, 1});
    SizeTerm term = size.sum->items[0];
    if (size.sum->count == 1 && term.coefficient != 1) {
        add_source(out, size_of_term((SizeTerm){1, term.product}).sum,
                   (SizeSource){value, dim, size, term.coefficient});
    }
}

void offer_sizes(GraphText *out, const Value *value) {
    for (int d = 0; d < value->shape.rank; d++) {
        offer_size(out, value, d, value->shape.dims[d]);
    }
    if (value->kind != VALUE_INT && value->kind != VALUE_BOOL) {
        return;
    }
    offer_size(out, value, 0, value->size);
    Map *names = value->kind == VALUE_INT ? &out->ints : &out->conditions;
    if (!lookup(names, value->size)) {
        store(names, value->size, out->writer->names[value->id]);
    }
}

static bool sample_value(void *data, const Symbol *symbol, Size *value) {
    (void)data;
    *value = size_of(symbol->hint);
    return true;
}

static bool has_no_sample(void *data, const Symbol *symbol) {
    (void)data;
    return !symbol->has_hint;
}

void write_extent(Writer *writer, Text *text, Size size) {
    if (size_is_constant(size)) {
        text_printf(text, "{\"as_int\":%" PRId64 "}", size.constant);
        return;
    }
    const char *hint = "null";
    if (!size_any_symbol(size, has_no_sample, NULL)) {
        hint = string_printf(writer->arena, "{\"as_int\":%" PRId64 "}",
                             size_map(size, sample_value, NULL).constant);
    }
    write_expression(text, expression_of(writer, size), hint);
}

void write_scalar_type(Writer *writer, Text *text, const Value *value) {
    if (value->kind == VALUE_INT) {
        write_extent(writer, text, value->size);
    } else if (value->on_host) {
        write_expression(text, compose_float(&(Composer){writer}, value->size).expression, "null");
    } else if (value->kind == VALUE_FLOAT) {
        const char *name = string_printf(writer->arena, "zuf%d", writer->found_floats++);
        write_range(&writer->ranges, name, (Range){INT64_MIN, INT64_MAX});
        write_expression(text, string_printf(writer->arena, "Symbol('%s', real=True)", name),
                         "null");
    } else if (size_is_constant(value->size)) {
        text_printf(text, "{\"as_bool\":%s}", value->size.constant ? "true" : "false");
    } else {
        write_expression(text, compose_condition(&(Composer){writer}, value->size).expression,
                         "null");
    }
}
