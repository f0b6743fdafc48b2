/* Interning, and the ring operations. */
#include "base/size_internal.h"

#include <string.h>

/* Bounds the work and the recursion that any one expression can cause. */
enum { MAX_WEIGHT = 20000, MAX_DEPTH = 100 };

struct SizePool {
    Arena *arena;
    int atom_count, sum_count;
};

SizePool *size_pool_new(Arena *arena) {
    SizePool *pool = NEW(arena, SizePool);
    pool->arena = arena;
    return pool;
}

static _Noreturn void fail_too_complex(void) {
    fail(PF_UNSUPPORTED, "a size expression is too complex");
}

static int64_t checked_add(int64_t a, int64_t b) {
    int64_t sum = 0;
    if (__builtin_add_overflow(a, b, &sum)) {
        fail(PF_BAD_INPUT, "a size overflows 64 bits");
    }
    return sum;
}

static int64_t checked_mul(int64_t a, int64_t b) {
    int64_t product = 0;
    if (__builtin_mul_overflow(a, b, &product)) {
        fail(PF_BAD_INPUT, "a size overflows 64 bits");
    }
    return product;
}

static Atom *atom_new(SizePool *pool, Atom fields) {
    Atom *atom = NEW(pool->arena, Atom);
    *atom = fields;
    atom->pool = pool;
    atom->id = pool->atom_count++;
    return atom;
}

Symbol *symbol_new(SizePool *pool, const char *name, Range range) {
    return atom_new(
        pool, (Atom){.kind = ATOM_SYMBOL, .name = string_copy(pool->arena, name), .range = range});
}

Symbol *symbol_below(SizePool *pool, const char *name, Size extent) {
    int64_t most = size_range(extent).max;
    Symbol *symbol =
        symbol_new(pool, name, (Range){0, most == INT64_MAX ? most : (most > 0 ? most - 1 : 0)});
    symbol->limit = extent;
    return symbol;
}

static const Product *product_intern(const Atom *const *atoms, int count) {
    Atom *newest = (Atom *)atoms[count - 1];
    const size_t bytes = (size_t)count * sizeof(Atom *);
    TrieNode fresh;
    TrieNode **link =
        trie_find(&newest->products, (const void *)atoms, bytes, offsetof(Product, atoms), &fresh);
    if (!*link) {
        Product *product = arena_alloc(newest->pool->arena, 1, sizeof(Product) + bytes);
        *product = (Product){fresh, count};
        memcpy(product->atoms, atoms, bytes);
        *link = &product->node;
    }
    return (const Product *)*link;
}

/* Among the terms' atoms and `newest`, which may be NULL. */
static Atom *newest_atom(const SizeTerm *terms, int count, const Atom *newest) {
    for (int i = 0; i < count; i++) {
        const Atom *last = terms[i].product->atoms[terms[i].product->count - 1];
        newest = !newest || last->id > newest->id ? last : newest;
    }
    return (Atom *)newest;
}

static void weigh(SizeSum *sum) {
    EACH(term, *sum) {
        for (int i = 0; i < term->product->count; i++) {
            const SizeSum *operands[] = {term->product->atoms[i]->a.sum,
                                         term->product->atoms[i]->b.sum};
            sum->weight++;
            for (int k = 0; k < 2; k++) {
                if (operands[k]) {
                    sum->weight += operands[k]->weight;
                    sum->depth =
                        operands[k]->depth < sum->depth ? sum->depth : operands[k]->depth + 1;
                }
            }
        }
    }
    if (sum->weight > MAX_WEIGHT || sum->depth > MAX_DEPTH) {
        fail_too_complex();
    }
}

/* The terms are in order, and none is zero. */
static Size sum_intern(int64_t constant, const SizeTerm *terms, int count) {
    if (!count) {
        return size_of(constant);
    }
    Atom *newest = newest_atom(terms, count, NULL);
    SizePool *pool = newest->pool;
    const size_t bytes = (size_t)count * sizeof(SizeTerm);
    TrieNode fresh;
    TrieNode **link = trie_find(&newest->sums, terms, bytes, offsetof(SizeSum, items), &fresh);
    if (!*link) {
        SizeSum *sum = arena_alloc(pool->arena, 1, sizeof(SizeSum) + bytes);
        *sum = (SizeSum){.node = fresh, .pool = pool, .id = pool->sum_count++, .count = count};
        memcpy(sum->items, terms, bytes);
        weigh(sum);
        *link = &sum->node;
    }
    return (Size){constant, (const SizeSum *)*link};
}

Size size_of_term(SizeTerm term) {
    return sum_intern(0, &term, term.coefficient != 0);
}

Size size_of_atom(const Atom *atom) {
    if (!atom->alone) {
        ((Atom *)atom)->alone = size_of_term((SizeTerm){1, product_intern(&atom, 1)}).sum;
    }
    return (Size){0, atom->alone};
}

Size term_without(SizeTerm term, int factor) {
    const Atom *atoms[MAX_FACTORS];
    int count = 0;
    for (int i = 0; i < term.product->count; i++) {
        if (i != factor) {
            atoms[count++] = term.product->atoms[i];
        }
    }
    return count ? size_of_term((SizeTerm){term.coefficient, product_intern(atoms, count)})
                 : size_of(term.coefficient);
}

Size size_atom(AtomKind kind, Size a, Size b, Range range, Size limit) {
    if (range.min == range.max && range.min != INT64_MIN && range.max != INT64_MAX) {
        return size_of(range.min);
    }
    ENSURE(a.sum || b.sum);
    Atom *newest = a.sum ? newest_atom(a.sum->items, a.sum->count, NULL) : NULL;
    newest = b.sum ? newest_atom(b.sum->items, b.sum->count, newest) : newest;
    Atom fields = {.a = a, .b = b, .kind = kind, .range = range, .limit = limit};
    const size_t start = offsetof(Atom, a), end = offsetof(Atom, kind) + sizeof kind;
    TrieNode **link =
        trie_find(&newest->atoms, (char *)&fields + start, end - start, start, &fields.node);
    if (!*link) {
        *link = &atom_new(newest->pool, fields)->node;
    }
    return size_of_atom((const Atom *)*link);
}

const Atom *size_as_atom(Size size) {
    bool single = size.sum && !size.constant && size.sum->count == 1 &&
                  size.sum->items[0].coefficient == 1 && size.sum->items[0].product->count == 1;
    return single ? size.sum->items[0].product->atoms[0] : NULL;
}

const Symbol *size_as_symbol(Size size) {
    const Atom *atom = size_as_atom(size);
    return atom && atom->kind == ATOM_SYMBOL ? atom : NULL;
}

/* By degree, then by atoms: multiplying by a product keeps this order, as long division needs. */
static int product_order(const Product *a, const Product *b) {
    int order = a->count - b->count;
    for (int i = 0; !order && i < a->count; i++) {
        order = a->atoms[i]->id - b->atoms[i]->id;
    }
    return order;
}

Size size_add(Size a, Size b) {
    int64_t constant = checked_add(a.constant, b.constant);
    if (!a.sum || !b.sum) {
        return (Size){constant, a.sum ? a.sum : b.sum};
    }
    ENSURE(a.sum->pool == b.sum->pool);
    SizeTerm terms[MAX_TERMS];
    int count = 0;
    for (int i = 0, j = 0; i < a.sum->count || j < b.sum->count;) {
        int order = i == a.sum->count ? 1
                    : j == b.sum->count
                        ? -1
                        : product_order(a.sum->items[i].product, b.sum->items[j].product);
        SizeTerm term = order <= 0 ? a.sum->items[i++] : b.sum->items[j++];
        if (!order) {
            term.coefficient = checked_add(term.coefficient, b.sum->items[j++].coefficient);
        }
        if (count == MAX_TERMS) {
            fail_too_complex();
        }
        terms[count] = term;
        count += term.coefficient != 0;
    }
    return sum_intern(constant, terms, count);
}

Size size_plus(Size a, int64_t b) {
    return size_add(a, size_of(b));
}

Size size_times(Size a, int64_t b) {
    if (!a.sum || !b) {
        return size_of(checked_mul(a.constant, b));
    }
    if (b == 1) {
        return a;
    }
    SizeTerm terms[MAX_TERMS];
    for (int i = 0; i < a.sum->count; i++) {
        terms[i] = (SizeTerm){checked_mul(a.sum->items[i].coefficient, b), a.sum->items[i].product};
    }
    return sum_intern(checked_mul(a.constant, b), terms, a.sum->count);
}

Size size_sub(Size a, Size b) {
    return size_same(a, b) ? size_of(0) : size_add(a, size_times(b, -1));
}

static SizeTerm term_mul(SizeTerm a, SizeTerm b) {
    const Product *x = a.product;
    const Product *y = b.product;
    if (x->count + y->count > MAX_FACTORS) {
        fail_too_complex();
    }
    const Atom *atoms[MAX_FACTORS];
    int count = 0;
    for (int i = 0, j = 0; i < x->count || j < y->count;) {
        bool from_x = j == y->count || (i < x->count && x->atoms[i]->id < y->atoms[j]->id);
        const Atom *atom = from_x ? x->atoms[i++] : y->atoms[j++];
        bool is_condition = atom->kind == ATOM_NEGATIVE || atom->kind == ATOM_ZERO;
        if (!is_condition || !count || atoms[count - 1] != atom) {
            atoms[count++] = atom;
        }
    }
    ENSURE(count > 0);
    return (SizeTerm){checked_mul(a.coefficient, b.coefficient), product_intern(atoms, count)};
}

Size size_mul(Size a, Size b) {
    if (!a.sum || !b.sum) {
        return a.sum ? size_times(a, b.constant) : size_times(b, a.constant);
    }
    ENSURE(a.sum->pool == b.sum->pool);
    Size product = size_add(size_times(a, b.constant), size_times((Size){0, b.sum}, a.constant));
    EACH(x, *a.sum) {
        EACH(y, *b.sum) {
            product = size_add(product, size_of_term(term_mul(*x, *y)));
        }
    }
    return product;
}
