/* A size is a constant plus terms, each a coefficient times factors, which may hold sizes. */
#include "pfx/serializers.h"

typedef struct Factor {
    AtomKind kind;
    const Symbol *symbol;
    Size a, b;
} Factor;

typedef struct StoredMonomial {
    int64_t coefficient;
    VEC(Factor) factors;
} StoredMonomial;

static const char *const factor_names[] = {
    [ATOM_SYMBOL] = "", [ATOM_DIV] = "div",       [ATOM_MOD] = "mod",    [ATOM_MIN] = "min",
    [ATOM_MAX] = "max", [ATOM_NEGATIVE] = "less", [ATOM_ZERO] = "equal",
#define FUNCTION(id, name, ...) [ATOM_##id] = (name),
#include "base/size_functions.def"
};

int symbol_position(SymbolTable *table, const Symbol *symbol) {
    Arena *arena = table->positions.arena;
    void **slot = map_slot(&table->positions, &symbol->id, sizeof symbol->id);
    if (!*slot) {
        PUSH(arena, table->all, symbol);
        *slot = arena_copy(arena, &table->all.count, 1, sizeof table->all.count);
    }
    return *(int *)*slot;
}

const Symbol *code_symbol(Record *record, int tag, const Symbol *symbol) {
    SymbolTable *table = record->scope;
    int position = code_count(record, tag, symbol ? symbol_position(table, symbol) : 0);
    if (position > table->all.count) {
        fail_malformed(record->what, "names a symbol that is not there");
    }
    return position ? table->all.items[position - 1] : NULL;
}

static void code_symbol_entry(Record *record, void *item) {
    const Symbol **symbol = item;
    const Symbol *given = record->reading ? &(Symbol){0} : *symbol;
    const char *name = code_string(record, 1, given->name);
    Range range = {0};
    range.min = code_integer(record, 2, given->range.min);
    range.max = code_integer(record, 3, given->range.max);
    if (range.min > range.max) {
        fail_malformed(record->what, "has an empty range");
    }
    if (record->reading) {
        *symbol = symbol_new(((SymbolTable *)record->scope)->pool, name, range);
    }
}

const Serializer symbol_serializer = {"a symbol", code_symbol_entry};

static void code_factor(Record *record, void *item) {
    Factor *factor = item;
    factor->kind = CODE_CHOICE(record, 1, factor->kind, factor_names);
    factor->symbol = code_symbol(record, 2, factor->symbol);
    code_record(record, 3, &size_serializer, &factor->a);
    code_record(record, 4, &size_serializer, &factor->b);
    if (factor->kind == ATOM_SYMBOL && !factor->symbol) {
        fail_malformed(record->what, "has no symbol");
    }
}

static void code_term(Record *record, void *item) {
    static const Serializer factor_serializer = {"a size's factor", code_factor};
    StoredMonomial *term = item;
    term->coefficient = code_integer(record, 1, term->coefficient);
    CODE_LIST(record, 2, &factor_serializer, term->factors);
}

static StoredMonomial spelled_out(Arena *arena, SizeTerm given) {
    StoredMonomial term = {given.coefficient};
    for (int i = 0; i < given.product->count; i++) {
        const Atom *atom = given.product->atoms[i];
        PUSH(arena, term.factors,
             (Factor){atom->kind, atom->kind == ATOM_SYMBOL ? atom : NULL, atom->a, atom->b});
    }
    return term;
}

static Size multiplied_out(const StoredMonomial *term) {
    Size product = size_of(term->coefficient);
    EACH(factor, term->factors)
        product = size_mul(product, factor->kind == ATOM_SYMBOL
                                        ? size_of_atom(factor->symbol)
                                        : size_apply(factor->kind, factor->a, factor->b));
    return product;
}

static void code_size(Record *record, void *item) {
    static const Serializer term_serializer = {"a size's term", code_term};
    Size *size = item;
    VEC(StoredMonomial) terms = {0};
    for (int i = 0; size->sum && i < size->sum->count; i++) {
        PUSH(record->arena, terms, spelled_out(record->arena, size->sum->items[i]));
    }
    size->constant = code_integer(record, 1, size->constant);
    CODE_LIST(record, 2, &term_serializer, terms);
    for (int i = 0; record->reading && i < terms.count; i++) {
        *size = size_add(*size, multiplied_out(&terms.items[i]));
    }
}

const Serializer size_serializer = {"a size", code_size};
