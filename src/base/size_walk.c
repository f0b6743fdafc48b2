/* Substituting into a size, searching it, and printing it. */
#include "base/size_internal.h"

#include <inttypes.h>
#include <math.h>

static Size atom_map(const Atom *atom, SymbolLookup lookup, void *data) {
    Size a = size_of(0);
    if (atom->kind == ATOM_SYMBOL) {
        return lookup(data, atom, &a) ? a : size_of_atom(atom);
    }
    a = size_map(atom->a, lookup, data);
    Size b = size_map(atom->b, lookup, data);
    if (size_same(a, atom->a) && size_same(b, atom->b)) {
        return size_of_atom(atom);
    }
    return size_apply(atom->kind, a, b);
}

Size size_map(Size size, SymbolLookup lookup, void *data) {
    Size result = size_of(size.constant);
    for (int t = 0; size.sum && t < size.sum->count; t++) {
        SizeTerm term = size.sum->items[t];
        Size product = size_of(term.coefficient);
        for (int i = 0; i < term.product->count; i++) {
            product = size_mul(product, atom_map(term.product->atoms[i], lookup, data));
        }
        result = size_add(result, product);
    }
    return result;
}

typedef struct Replacement {
    const Symbol *symbol;
    Size value;
} Replacement;

static bool look_up_replacement(void *data, const Symbol *symbol, Size *value) {
    const Replacement *replacement = data;
    *value = replacement->value;
    return symbol == replacement->symbol;
}

Size size_replace(Size size, const Symbol *symbol, Size value) {
    Replacement replacement = {symbol, value};
    return size_uses(size, symbol) ? size_map(size, look_up_replacement, &replacement) : size;
}

bool size_any_symbol(Size size, bool (*found)(void *data, const Symbol *symbol), void *data) {
    for (int t = 0; size.sum && t < size.sum->count; t++) {
        const Product *product = size.sum->items[t].product;
        for (int i = 0; i < product->count; i++) {
            const Atom *atom = product->atoms[i];
            if (atom->kind == ATOM_SYMBOL ? found(data, atom)
                                          : size_any_symbol(atom->a, found, data) ||
                                                size_any_symbol(atom->b, found, data)) {
                return true;
            }
        }
    }
    return false;
}

static bool is_this_symbol(void *data, const Symbol *symbol) {
    return data == symbol;
}

bool size_uses(Size size, const Symbol *symbol) {
    return size_any_symbol(size, is_this_symbol, (void *)symbol);
}

bool size_stride(Size size, const Symbol *symbol, Size *stride) {
    *stride = size_of(0);
    for (int t = 0; size.sum && t < size.sum->count; t++) {
        SizeTerm term = size.sum->items[t];
        int found = 0;
        for (int i = 0; i < term.product->count; i++) {
            const Atom *atom = term.product->atoms[i];
            if (size_uses(atom->a, symbol) || size_uses(atom->b, symbol) ||
                (atom == symbol && found++)) {
                return false;
            }
            if (atom == symbol) {
                *stride = size_add(*stride, term_without(term, i));
            }
        }
    }
    return true;
}

static void print_operand(Text *text, Size size) {
    bool bare = size_as_atom(size) || (!size.sum && size.constant >= 0);
    text_printf(text, "%s", bare ? "" : "(");
    size_print(text, size);
    text_printf(text, "%s", bare ? "" : ")");
}

static void print_float(Text *text, Size size) {
    double value = size_as_float(size);
    if (size.sum) {
        size_print(text, size);
    } else if (!isfinite(value)) {
        text_printf(text, "float('%s')", isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
    } else {
        text_printf(text, "%s", signbit(value) ? "(" : "");
        text_print_float(text, value);
        text_printf(text, "%s", signbit(value) ? ")" : "");
    }
}

static void print_call(Text *text, const Atom *atom) {
    const SizeFunction *function = &size_functions[atom->kind];
    const Size *operand = &atom->a;
    for (const char *c = function->python; *c; c++) {
        if (*c != '#') {
            text_append(text, c, 1);
            continue;
        }
        (function->operands >= TAKES_ONE_FLOAT ? print_float : print_operand)(text, *operand);
        operand = &atom->b;
    }
}

static void print_atom(Text *text, const Atom *atom) {
    static const char *const signs[] = {
        [ATOM_DIV] = "//", [ATOM_MOD] = "%", [ATOM_NEGATIVE] = "<", [ATOM_ZERO] = "=="};
    if (atom->kind == ATOM_SYMBOL) {
        text_printf(text, "%s", atom->name);
        return;
    }
    if (atom->kind >= ATOM_FLOAT) {
        print_call(text, atom);
        return;
    }
    if (atom->kind == ATOM_MIN || atom->kind == ATOM_MAX) {
        text_printf(text, "%s(", atom->kind == ATOM_MIN ? "min" : "max");
        size_print(text, atom->a);
        text_printf(text, ", ");
        size_print(text, atom->b);
    } else {
        text_printf(text, "(");
        print_operand(text, atom->a);
        text_printf(text, " %s ", signs[atom->kind]);
        print_operand(text, atom->b);
    }
    text_printf(text, ")");
}

/* Prints the sign, and returns the magnitude. */
static uint64_t print_sign(Text *text, int64_t value, bool first) {
    text_printf(text, "%s", value < 0 ? (first ? "-" : " - ") : (first ? "" : " + "));
    return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

void size_print(Text *text, Size size) {
    for (int t = 0; size.sum && t < size.sum->count; t++) {
        SizeTerm term = size.sum->items[t];
        uint64_t magnitude = print_sign(text, term.coefficient, !t);
        if (magnitude != 1) {
            text_printf(text, "%" PRIu64 "*", magnitude);
        }
        for (int i = 0; i < term.product->count; i++) {
            text_printf(text, "%s", i ? "*" : "");
            print_atom(text, term.product->atoms[i]);
        }
    }
    if (size.constant || !size.sum) {
        text_printf(text, "%" PRIu64, print_sign(text, size.constant, !size.sum));
    }
}

const char *size_string(Arena *arena, Size size) {
    Text text = {.arena = arena};
    size_print(&text, size);
    return text_string(&text);
}
