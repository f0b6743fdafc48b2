/* The values that schedules assume for sizes that vary. They affect only speed. */
#include "codegen/stages/fuse.h"

enum { USUAL_SIZE = 64, MAX_GUESSED_SYMBOLS = 8 };

static int64_t clamp(int64_t value, Range range) {
    return value < range.min ? range.min : value > range.max ? range.max : value;
}

/* Samples are often tiny, to make the export quick, so only a large one is believed. */
static bool guess_symbol(void *data, const Symbol *symbol, Size *value) {
    (void)data;
    int64_t usual = symbol->has_hint && symbol->hint > USUAL_SIZE ? symbol->hint : USUAL_SIZE;
    *value = size_of(clamp(symbol->guess ? symbol->guess : usual, symbol->range));
    return true;
}

typedef struct Guess {
    Size size;
    int64_t value;
} Guess;

static void evaluate_guess(void *data) {
    Guess *guess = data;
    guess->value = size_map(guess->size, guess_symbol, NULL).constant;
}

int64_t size_guess(Size size) {
    Guess guess = {size, size.constant};
    if (size.sum) {
        guess.value = 1; /* in case the guesses divide by zero or overflow */
        pf_error_free(guard(evaluate_guess, &guess));
        return guess.value > 1 ? guess.value : 1;
    }
    return guess.value;
}

typedef struct GuessedSymbols {
    int count;
    Symbol *items[MAX_GUESSED_SYMBOLS];
} GuessedSymbols;

static bool note_symbol(void *data, const Symbol *symbol) {
    GuessedSymbols *found = data;
    EACH(known, *found) {
        if (*known == symbol) {
            return false;
        }
    }
    found->items[found->count++] = (Symbol *)symbol;
    return found->count == MAX_GUESSED_SYMBOLS;
}

static GuessedSymbols symbols_of(Size size) {
    GuessedSymbols found = {0};
    size_any_symbol(size, note_symbol, &found);
    return found;
}

/* Gives the symbol the least guess with which the size reaches `wanted`, by bisection. */
static void steer(Symbol *symbol, Size size, int64_t wanted) {
    int64_t low = 1;
    int64_t high = (int64_t)1 << 24;
    while (low < high) {
        symbol->guess = (low + high) / 2;
        if (size_guess(size) < wanted) {
            low = symbol->guess + 1;
        } else {
            high = symbol->guess;
        }
    }
    symbol->guess = low;
}

void guess_within(Size size, Range range, int64_t typical) {
    GuessedSymbols symbols = symbols_of(size);
    EACH(symbol, symbols) {
        (*symbol)->guess = (*symbol)->has_hint ? (*symbol)->hint : 0;
    }
    const int64_t sample = size_guess(size);
    const int64_t wanted = clamp(typical, range);
    if (sample >= wanted && sample <= range.max) {
        return;
    }
    EACH(symbol, symbols) {
        const int64_t now = size_guess(size);
        if (now < wanted || now > range.max) {
            steer(*symbol, size, wanted);
        }
    }
}

void guess_as_usual(Size size) {
    GuessedSymbols symbols = symbols_of(size);
    EACH(symbol, symbols) {
        (*symbol)->guess = 0;
    }
}
