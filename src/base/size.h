/* Integer expressions with ranges: tensor sizes, conditions on them, and kernels' index arithmetic.
 *
 * A Size is a constant plus an interned polynomial over atoms, always in simplified form, so equal
 * fields mean equal values. Conditions are sizes that are 0 or 1. Division rounds down, and a
 * remainder has the divisor's sign, as in Python. Overflow and division by zero fail(). */
#ifndef BASE_SIZE_H
#define BASE_SIZE_H

#include "base/text.h"
#include "base/trie.h"

typedef struct SizePool SizePool; /* owns symbols and expressions; not for concurrent use */
typedef struct SizeSum SizeSum;

typedef struct Size {
    int64_t constant;
    const SizeSum *sum; /* NULL for a constant */
} Size;

/* Inclusive. INT64_MIN and INT64_MAX stand for no bound. */
typedef struct Range {
    int64_t min, max;
} Range;

typedef enum AtomKind {
    ATOM_SYMBOL,
    ATOM_DIV,      /* a // b */
    ATOM_MOD,      /* a % b */
    ATOM_MIN,      /* of a and b */
    ATOM_MAX,      /* of a and b */
    ATOM_NEGATIVE, /* a < 0 */
    ATOM_ZERO,     /* a == 0 */
#define FUNCTION(id, ...) ATOM_##id,
#include "base/size_functions.def"
    ATOM_KINDS
} AtomKind;

/* A row of size_functions.def. base/number.h is the way to use them. */
typedef struct SizeFunction {
    const char *name, *python, *sympy, *node;
    enum { TAKES_ONE_INT, TAKES_TWO_INTS, TAKES_ONE_FLOAT, TAKES_TWO_FLOATS } operands;
    enum { GIVES_INT, GIVES_BOOL, GIVES_FLOAT } result;
} SizeFunction;

extern const SizeFunction size_functions[ATOM_KINDS];

typedef struct Atom {
    TrieNode node;
    Size a, b;
    AtomKind kind;
    int id; /* counts up from 0 within the pool */
    Range range;
    Size limit;       /* unless 0, the atom is below it */
    const char *name; /* of a symbol */
    bool has_hint;
    int64_t hint;  /* a symbol's value in the archive's sample */
    int64_t guess; /* unless 0, the value that the kernel being scheduled is made for */
    SizePool *pool;
    const SizeSum *alone;              /* the sum of just this atom */
    TrieNode *atoms, *products, *sums; /* those in which this is the newest atom */
} Atom;

typedef Atom Symbol;

typedef struct Product {
    TrieNode node;
    int count;
    const Atom *atoms[]; /* by ascending id */
} Product;

typedef struct SizeTerm {
    int64_t coefficient;
    const Product *product;
} SizeTerm;

struct SizeSum {
    TrieNode node;
    SizePool *pool;
    int id;            /* counts up from 0 within the pool */
    int weight, depth; /* of its tree of atoms */
    int count;
    SizeTerm items[];
};

SizePool *size_pool_new(Arena *arena);
/* A new symbol, distinct from any other of that name. */
Symbol *symbol_new(SizePool *pool, const char *name, Range range);
/* A new symbol that runs from 0 to below `extent`. */
Symbol *symbol_below(SizePool *pool, const char *name, Size extent);

static inline Size size_of(int64_t value) {
    return (Size){value, NULL};
}
static inline bool size_is_constant(Size size) {
    return !size.sum;
}
static inline bool size_is(Size size, int64_t value) {
    return !size.sum && size.constant == value;
}
/* Known to be equal; false also when that cannot be told. */
static inline bool size_same(Size a, Size b) {
    return a.sum == b.sum && a.constant == b.constant;
}
Size size_of_atom(const Atom *atom);
Size size_of_term(SizeTerm term);
/* NULL unless the size is exactly one atom, or one symbol. */
const Atom *size_as_atom(Size size);
const Symbol *size_as_symbol(Size size);

Size size_add(Size a, Size b);
Size size_sub(Size a, Size b);
Size size_mul(Size a, Size b);
Size size_plus(Size a, int64_t b);
Size size_times(Size a, int64_t b);
Size size_div(Size a, Size b);
Size size_ceil_div(Size a, Size b); /* b > 0 */
Size size_mod(Size a, Size b);
Size size_min(Size a, Size b);
Size size_max(Size a, Size b);

Size size_lt(Size a, Size b);
Size size_le(Size a, Size b);
Size size_eq(Size a, Size b);
Size size_not(Size condition);
Size size_and(Size a, Size b);
Size size_or(Size a, Size b);
Size size_select(Size condition, Size then, Size otherwise);

/* Any kind but ATOM_SYMBOL. An operand that the kind lacks is 0. */
Size size_apply(AtomKind kind, Size a, Size b);
/* A float is held as its bits, in a constant or a single atom. Only size_apply computes with it. */
Size size_of_float(double value);
double size_as_float(Size constant);

Range size_range(Size size);
/* True only if that can be proved. */
bool size_known_le(Size a, Size b);
/* Joins quotients and remainders again, as in x / 4 * 4 + x % 4. */
Size size_tidy(Size size);
int size_division_count(Size size);

/* Returns false to leave the symbol as it is. */
typedef bool (*SymbolLookup)(void *data, const Symbol *symbol, Size *value);

/* Replaces symbols, all at once. With constants for all of them this evaluates the size without
 * touching its pool; with symbols of another pool it moves the size there. */
Size size_map(Size size, SymbolLookup lookup, void *data);
Size size_replace(Size size, const Symbol *symbol, Size value);
/* Whether found() is true for any symbol in the size. */
bool size_any_symbol(Size size, bool (*found)(void *data, const Symbol *symbol), void *data);
bool size_uses(Size size, const Symbol *symbol);
/* True if size is stride * symbol + a rest, where neither uses the symbol. */
bool size_stride(Size size, const Symbol *symbol, Size *stride);

/* In Python's syntax, such as "2*s0 + 1". */
void size_print(Text *text, Size size);
const char *size_string(Arena *arena, Size size);

#endif
