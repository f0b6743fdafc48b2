/* Rewriting and searching terms. */
#include "codegen/stages/term_internal.h"

void substitution_add(Substitution *substitution, const Symbol *from, Size to) {
    ENSURE(substitution->count < COUNT_OF(substitution->from));
    substitution->from[substitution->count] = from;
    substitution->to[substitution->count++] = to;
}

static bool look_up(void *data, const Symbol *symbol, Size *value) {
    const Substitution *substitution = data;
    for (int i = 0; i < substitution->count; i++) {
        if (substitution->from[i] == symbol) {
            *value = substitution->to[i];
            return true;
        }
    }
    return false;
}

Size substitute_size(Size size, const Substitution *substitution) {
    return size_tidy(size_map(size, look_up, (void *)substitution));
}

typedef struct Rewrite {
    int walk;
    const Substitution *substitution;
    const Term *old, *replacement;
    const Term *const *loads;
} Rewrite;

static const Term *rewrite(const Term *term, const Rewrite *how) {
    if (!term || term == how->old) {
        return term ? how->replacement : NULL;
    }
    if (how->loads && term->kind == TERM_LOAD && how->loads[term->buffer->id]) {
        return rewrite(how->loads[term->buffer->id], how);
    }
    StoredTerm *stored = (StoredTerm *)term;
    if (stored->last_walk != how->walk) {
        const Term *a = rewrite(term->a, how);
        const Term *b = rewrite(term->b, how);
        const Term *c = rewrite(term->c, how);
        Size size = how->substitution ? substitute_size(term->size, how->substitution) : term->size;
        bool same = a == term->a && b == term->b && c == term->c && size_same(size, term->size);
        stored->rewritten = same ? term : term_remake(term, a, b, c, size);
        stored->last_walk = how->walk;
    }
    return stored->rewritten;
}

const Term *substitute(const Term *term, const Substitution *substitution) {
    return term ? rewrite(term, &(Rewrite){++term->pool->walks, substitution, NULL, NULL}) : NULL;
}

const Term *term_replace(const Term *term, const Term *old, const Term *replacement) {
    return term ? rewrite(term, &(Rewrite){++term->pool->walks, NULL, old, replacement}) : NULL;
}

const Term *term_replace_loads(const Term *term, const Term *const *by_buffer_id) {
    return rewrite(term, &(Rewrite){++term->pool->walks, .loads = by_buffer_id});
}

const Term *term_with(const Term *term, const Symbol *symbol, Size value) {
    Substitution one;
    one.count = 0;
    substitution_add(&one, symbol, value);
    return substitute(term, &one);
}

static bool first_visit(const Term *term, int walk) {
    StoredTerm *stored = (StoredTerm *)term;
    if (!term || stored->last_walk == walk) {
        return false;
    }
    stored->last_walk = walk;
    return true;
}

static void collect(const Term *term, int walk) {
    if (first_visit(term, walk)) {
        collect(term->a, walk);
        collect(term->b, walk);
        collect(term->c, walk);
        PUSH(term->pool->interned.arena, term->pool->collected, term);
    }
}

Terms terms_within(TermPool *pool, const Term *const *roots, int count) {
    int walk = ++pool->walks;
    pool->collected.count = 0;
    for (int i = 0; i < count; i++) {
        collect(roots[i], walk);
    }
    const int found = pool->collected.count;
    return (Terms){
        arena_copy(pool->lists, (const void *)pool->collected.items, (size_t)found, sizeof(Term *)),
        found, found};
}

Terms term_parts(const Term *term) {
    return terms_within(term->pool, &term, 1);
}

static bool uses(const Term *term, const Symbol *symbol, int walk) {
    return first_visit(term, walk) &&
           (size_uses(term->size, symbol) || uses(term->a, symbol, walk) ||
            uses(term->b, symbol, walk) || uses(term->c, symbol, walk));
}

bool term_uses(const Term *term, const Symbol *symbol) {
    return uses(term, symbol, ++term->pool->walks);
}

static int count_kind(const Term *term, TermKind kind, int walk) {
    if (!first_visit(term, walk)) {
        return 0;
    }
    return (term->kind == kind) + count_kind(term->a, kind, walk) +
           count_kind(term->b, kind, walk) + count_kind(term->c, kind, walk);
}

bool term_is_function(const Term *term) {
    return term->kind == TERM_OP && term->op >= PF_OP_EXP && term->op <= PF_OP_HYPOT;
}

int term_count(const Term *term, TermKind kind) {
    return count_kind(term, kind, ++term->pool->walks);
}
