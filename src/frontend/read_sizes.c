/* Symbols, their ranges, and the guards on them. */
#include "frontend/expression.h"
#include "frontend/reader.h"

#include "frontend/damage.h"
#include "ir/infer.h"

#include <inttypes.h>

typedef struct NameScope {
    Reader *reader;
    Unknowns unknowns;
    const char *missing; /* the symbol that was not found */
} NameScope;

static void name_size(Reader *reader, const char *name, Size size) {
    map_put_name(&reader->symbols, name, arena_copy(reader->scratch, &size, 1, sizeof size));
    PUSH(reader->scratch, reader->symbol_names, name);
}

void enter_branch(Reader *reader) {
    reader->expressions = reader->types = (Map){.arena = reader->scratch};
}

void leave_branch(Reader *reader, const Reader *outside) {
    while (reader->symbol_names.count > outside->symbol_names.count) {
        map_put_name(&reader->symbols, reader->symbol_names.items[--reader->symbol_names.count],
                     NULL);
    }
    reader->expressions = outside->expressions;
    reader->types = outside->types;
}

static int64_t read_bound(const Json *bound, int64_t unbounded) {
    int64_t value;
    return bound && json_fits_int(bound, &value) ? value : unbounded;
}

static Range read_range(const Json *json) {
    Range range = {read_bound(json_find(json, "min_val"), INT64_MIN),
                   read_bound(json_find(json, "max_val"), INT64_MAX)};
    if (range.min > range.max) {
        fail_damaged("a size's range is empty");
    }
    /* Export traces as if sizes were at least 2, but PyTorch then accepts 1 and 0. */
    if (range.min == 2) {
        range.min = 0;
    }
    return range;
}

static Size new_symbol(Reader *reader, const char *name, Unknowns unknowns) {
    Program *program = reader->program;
    if (unknowns == UNKNOWNS_OF_SUBGRAPH) {
        reader->carried_count++;
        name = string_printf(program->arena, "carried_%s", name);
        return size_of_atom(symbol_new(program->sizes, name, (Range){INT64_MIN, INT64_MAX}));
    }
    name = string_copy(program->arena, name);
    const Json *json = map_get_name(&reader->ranges, name);
    Range range = json ? read_range(json) : (Range){0, INT64_MAX};

    Symbol *symbol = symbol_new(program->sizes, name, range);
    PUSH(program->arena, program->symbols, symbol);
    return size_of_atom(symbol);
}

static bool find_symbol(void *data, const char *name, Size *value) {
    NameScope *lookup = data;
    Reader *reader = lookup->reader;
    const Size *known = map_get_name(&reader->symbols, name);
    if (!known && lookup->unknowns == UNKNOWNS_FAIL) {
        lookup->missing = name;
        return false;
    }
    *value = known ? *known : new_symbol(reader, name, lookup->unknowns);
    if (!known) {
        name_size(reader, name, *value);
    }
    return true;
}

static Size respell(void *data, Size size) {
    const Size *ours = map_get(&((NameScope *)data)->reader->spellings, &size, sizeof size);
    return ours ? *ours : size;
}

void adopt_spelling(Reader *reader, Size recorded, Size ours) {
    *map_slot(&reader->spellings, &recorded, sizeof recorded) =
        arena_copy(reader->scratch, &ours, 1, sizeof ours);
    reader->expressions = (Map){.arena = reader->scratch};
}

static bool parse_size(NameScope *lookup, const char *text, Size *size) {
    return expression_parse(
        lookup->reader->scratch, text,
        &(Vocabulary){.symbol = find_symbol, .data = lookup, .respell = respell}, size);
}

/* An input's size is a * symbol + b, and `hint` is its value in the sample. Solves for the symbol.
 */
static void keep_hint(Size size, const Json *hint) {
    if (!hint || size_is_constant(size) || size.sum->count != 1) {
        return;
    }
    SizeTerm term = size.sum->items[0];
    Symbol *symbol = (Symbol *)size_as_symbol(size_of_term((SizeTerm){1, term.product}));
    if (!symbol) {
        return;
    }
    Size value = size_div(size_sub(size_of(json_int(hint)), size_of(size.constant)),
                          size_of(term.coefficient));
    symbol->has_hint = true;
    symbol->hint = value.constant;
}

bool read_size(Reader *reader, const Json *extent, Unknowns unknowns, Size *size) {
    const Json *variant = json_variant(extent);
    if (!json_has_key(variant, "as_expr")) {
        *size = size_of(json_has_key(variant, "as_bool") ? json_bool(variant) : json_int(variant));
        return true;
    }
    const Json *text = json_get(variant, "expr_str");
    const Size *known = map_get(&reader->expressions, text->text, text->length);
    if (known) {
        *size = *known;
        return true;
    }
    if (!parse_size(&(NameScope){reader, unknowns}, json_string(reader->scratch, text), size)) {
        return false;
    }
    if (unknowns == UNKNOWNS_OF_PROGRAM) {
        keep_hint(*size, json_find(json_find(variant, "hint"), "as_int"));
    }
    *map_slot(&reader->expressions, text->text, text->length) =
        arena_copy(reader->scratch, size, 1, sizeof *size);
    return true;
}

void adopt_symbol(Reader *reader, const Json *extent, Size size) {
    const Json *json = json_get(json_variant(extent), "expr_str");
    const char *text = json_string(reader->scratch, json);
    NameScope lookup = {reader, UNKNOWNS_FAIL};
    Size ignored;
    if (!string_starts_with(text, "Symbol(") || parse_size(&lookup, text, &ignored) ||
        !lookup.missing) {
        return;
    }
    name_size(reader, lookup.missing, size);
    const Symbol *ours = size_as_symbol(size);
    if (ours) {
        map_put_name(&reader->extras->found_ranges, ours->name,
                     (void *)json_source(reader->program->arena,
                                         map_get_name(&reader->ranges, lookup.missing)));
    }
}

static void require_bound(Reader *reader, const char *key, Size condition, const char *relation,
                          int64_t bound) {
    program_require(reader->program, condition,
                    string_printf(reader->program->arena,
                                  "the model was exported for sizes with %s %s %" PRId64, key,
                                  relation, bound));
}

/* Export records a Dim's minimum of 1 as 2, which read_range takes for 0. But if a derived size
 * such as 2*n + 1 has a recorded minimum that n = 0 would break, n must be at least 1. */
static void exclude_zero(Size size, int64_t least) {
    const bool is_linear = size.sum && size.sum->count == 1 && size.sum->items[0].coefficient > 0;
    Symbol *symbol =
        is_linear
            ? (Symbol *)size_as_symbol(size_of_term((SizeTerm){1, size.sum->items[0].product}))
            : NULL;
    if (symbol && symbol->range.min == 0 && symbol->range.max > 0 && size.constant < least) {
        symbol->range.min = 1;
    }
}

static bool as_traced(void *data, const Symbol *symbol, Size *value) {
    const Reader *reader = data;
    const Json *json = map_get_name(&reader->ranges, symbol->name);
    const Range range = {read_bound(json ? json_find(json, "min_val") : NULL, symbol->range.min),
                         symbol->range.max};
    *value = size_of_atom(symbol_new(reader->program->sizes, symbol->name, range));
    return true;
}

static bool is_automatic_from_0(const Reader *reader, const Symbol *symbol) {
    const Json *json = map_get_name(&reader->ranges, symbol->name);
    const Size *named = map_get_name(&reader->symbols, symbol->name);
    return json && named && size_as_symbol(*named) == symbol && symbol->range.min == 0 &&
           read_bound(json_find(json, "min_val"), 0) == 2;
}

bool assume_nonempty(Reader *reader, Size size) {
    Symbol *symbol = (Symbol *)size_as_symbol(size);
    if (!symbol || !is_automatic_from_0(reader, symbol)) {
        return false;
    }
    symbol->range.min = 1;
    forget_inferred_types(reader->program);
    reader->expressions = reader->types = (Map){.arena = reader->scratch};
    return true;
}

static bool as_nonempty(void *reader, const Symbol *symbol, Size *value) {
    *value = size_plus(size_of_atom(symbol), is_automatic_from_0(reader, symbol));
    return true;
}

bool is_one_unless_empty(Reader *reader, Size size) {
    return !size_is_constant(size) && size_is(size_map(size, as_nonempty, reader), 1);
}

/* A minimum such as `past + new >= 4` only repeats that export traced with sizes from 2, and would
 * refuse an empty cache. One such as `2*rows >= 4` may be the user's own, so it stays. */
static bool follows_from_symbols(Reader *reader, Size size, int64_t least) {
    for (int i = 0; size.sum && i < size.sum->count; i++) {
        if (size.sum->items[i].coefficient != 1) {
            return false;
        }
    }
    return size_range(size_map(size, as_traced, reader)).min == least;
}

/* Only the inputs' symbols are known yet. The graph has assertions for the others' ranges. */
void read_ranges(Reader *reader, const Json *ranges) {
    EACH_JSON(json, ranges) {
        const char *key = json_key(reader->scratch, json);
        NameScope lookup = {reader, UNKNOWNS_FAIL};
        Size size;
        if (!parse_size(&lookup, key, &size)) {
            if (lookup.missing) {
                continue;
            }
            fail(PF_UNSUPPORTED,
                 "the range of `%.200s` cannot be enforced, as that expression is not understood; "
                 "export the model with simpler dynamic shapes",
                 key);
        }
        Arena *arena = reader->program->arena;
        PUSH(arena, reader->extras->ranges, {string_copy(arena, key), json_source(arena, json)});
        Range range = read_range(json);
        if (range.min != INT64_MIN && !follows_from_symbols(reader, size, range.min)) {
            exclude_zero(size, range.min);
            require_bound(reader, key, size_le(size_of(range.min), size), ">=", range.min);
        }
        if (range.max != INT64_MAX) {
            require_bound(reader, key, size_le(size, size_of(range.max)), "<=", range.max);
        }
    }
}

static bool pick_dimension(const Shape *shape, Subscript step, Size *value) {
    if (step.name || step.index < -shape->rank || step.index >= shape->rank) {
        return false;
    }
    *value = shape->dims[step.index < 0 ? step.index + shape->rank : step.index];
    return true;
}

/* Inputs are taken to be laid out as the archive recorded, whatever their addresses. */
static bool tensor_property(const Value *tensor, const Subscript *path, int length, Size *value) {
    if (length == 1 && string_equal(path[0].name, "storage_offset()")) {
        *value = tensor->layout ? tensor->layout->offset : size_of(0);
        return true;
    }
    if (length != 2) {
        return false;
    }
    if (string_equal(path[0].name, "stride()")) {
        Shape strides = tensor->layout ? tensor->layout->strides : shape_strides(&tensor->shape);
        return pick_dimension(&strides, path[1], value);
    }
    return (string_equal(path[0].name, "size()") || string_equal(path[0].name, "shape")) &&
           pick_dimension(&tensor->shape, path[1], value);
}

static bool find_source(void *data, const Subscript *path, int length, Size *value) {
    const Reader *reader = data;
    int used;
    int leaf = input_tree_find(reader->scratch, reader->extras->inputs, path, length, &used);
    if (leaf < 0 || leaf >= reader->user_inputs.count) {
        return false;
    }
    const Input *input = &reader->program->graph->inputs.items[reader->user_inputs.items[leaf]];
    if (input->value && input->value->kind == VALUE_TENSOR) {
        return tensor_property(input->value, path + used, length - used, value);
    }
    if (!input->value && input->literal.kind != ARG_INT && input->literal.kind != ARG_BOOL) {
        return false;
    }
    *value = input->value ? input->value->size : input->literal.size;
    return used == length;
}

void read_guards(Reader *reader, const Json *guards) {
    const Vocabulary vocabulary = {.source = find_source, .data = reader};
    EACH_JSON(json, guards) {
        const char *text = json_string(reader->scratch, json);
        Size holds;
        if (!expression_parse(reader->scratch, text, &vocabulary, &holds)) {
            fail(PF_UNSUPPORTED,
                 "the guard `%.400s` cannot be enforced, as it is not understood; "
                 "export the model with those sizes static",
                 text);
        }
        Range range = size_range(holds);
        if (range.min < 0 || range.max > 1) {
            holds = size_not(size_eq(holds, size_of(0)));
        }
        program_require(reader->program, holds,
                        string_printf(reader->program->arena,
                                      "the model was exported under the guard %s", text));
    }
}
