#include "frontend/expression.h"

#include "base/number.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 200, MAX_PATH = 40 };

#define DIGITS "0123456789"
#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

typedef enum Precedence {
    OF_OR = 1,
    OF_AND,
    OF_NOT,
    OF_COMPARISON,
    OF_BIT_OR,
    OF_BIT_XOR,
    OF_BIT_AND,
    OF_SHIFT,
    OF_SUM,
    OF_PRODUCT,
    OF_SIGN,
    OF_POWER
} Precedence;

/* A token precedes those that it starts with. */
static const struct Infix {
    const char *token;
    NumberOp operation;
    Precedence precedence;
} infixes[] = {
    {"or", NUMBER_OR, OF_OR},
    {"and", NUMBER_AND, OF_AND},
    {"<<", NUMBER_SHIFT_LEFT, OF_SHIFT},
    {">>", NUMBER_SHIFT_RIGHT, OF_SHIFT},
    {"==", NUMBER_EQUAL, OF_COMPARISON},
    {"!=", NUMBER_UNEQUAL, OF_COMPARISON},
    {"<=", NUMBER_AT_MOST, OF_COMPARISON},
    {">=", NUMBER_AT_LEAST, OF_COMPARISON},
    {"<", NUMBER_LESS, OF_COMPARISON},
    {">", NUMBER_GREATER, OF_COMPARISON},
    {"|", NUMBER_BIT_OR, OF_BIT_OR},
    {"^", NUMBER_BIT_XOR, OF_BIT_XOR},
    {"&", NUMBER_BIT_AND, OF_BIT_AND},
    {"+", NUMBER_ADD, OF_SUM},
    {"-", NUMBER_SUBTRACT, OF_SUM},
    {"**", NUMBER_POWER, OF_POWER},
    {"*", NUMBER_MULTIPLY, OF_PRODUCT},
    {"//", NUMBER_FLOOR_DIVIDE, OF_PRODUCT},
    {"/", NUMBER_DIVIDE, OF_PRODUCT},
    {"%", NUMBER_MODULO, OF_PRODUCT},
};

/* Each name stands between spaces. Those of two operands are folded over any more. */
static const char *const function_names[] = {
    [NUMBER_ADD] = " Add ",
    [NUMBER_MULTIPLY] = " Mul ",
    [NUMBER_DIVIDE] = " Rational FloatTrueDiv IntTrueDiv ",
    [NUMBER_FLOOR_DIVIDE] = " FloorDiv CleanDiv ",
    [NUMBER_MODULO] = " Mod PythonMod ",
    [NUMBER_POWER] = " Pow PowByNatural pow ",
    [NUMBER_MIN] = " Min min torch.sym_min ",
    [NUMBER_MAX] = " Max max torch.sym_max ",
    [NUMBER_SHIFT_LEFT] = " LShift ",
    [NUMBER_SHIFT_RIGHT] = " RShift ",
    [NUMBER_BIT_AND] = " BitwiseFn_bitwise_and ",
    [NUMBER_BIT_OR] = " BitwiseFn_bitwise_or ",
    [NUMBER_BIT_XOR] = " BitwiseFn_bitwise_xor ",
    [NUMBER_EQUAL] = " Equality Eq ",
    [NUMBER_UNEQUAL] = " Unequality Ne ",
    [NUMBER_LESS] = " StrictLessThan Lt ",
    [NUMBER_AT_MOST] = " LessThan Le ",
    [NUMBER_GREATER] = " StrictGreaterThan Gt ",
    [NUMBER_AT_LEAST] = " GreaterThan Ge ",
    [NUMBER_AND] = " And ",
    [NUMBER_OR] = " Or ",
    [NUMBER_IDENTITY] = " Integer Identity ",
    [NUMBER_ABSOLUTE] = " Abs abs ",
    [NUMBER_NOT] = " Not torch.sym_not ",
    [NUMBER_FLOAT] = " ToFloat float torch.sym_float ",
    [NUMBER_TRUNCATE] = " TruncToInt int math.trunc torch.sym_int ",
    [NUMBER_FLOOR] = " floor FloorToInt math.floor ",
    [NUMBER_CEIL] = " ceiling CeilToInt math.ceil ",
    [NUMBER_ROUND] = " RoundToInt RoundDecimal round ",
};

typedef struct ExpressionParser {
    Arena *arena;
    const Vocabulary *vocabulary;
    const char *at;
    int depth;
    bool lost;
} ExpressionParser;

static Number integer(int64_t value) {
    return number_of_size(size_of(value));
}

/* Leaves nothing to read, so that every loop ends. */
static Number give_up(ExpressionParser *p) {
    p->lost = true;
    p->at = "";
    return integer(1);
}

static Number apply_binary(ExpressionParser *p, NumberOp operation, Number a, Number b) {
    bool divides = operation >= NUMBER_DIVIDE && operation <= NUMBER_MODULO;
    bool of_bits = operation >= NUMBER_SHIFT_LEFT && operation <= NUMBER_BIT_XOR;
    if ((divides && size_is(b.size, 0)) || (of_bits && (a.is_float || b.is_float))) {
        return give_up(p);
    }
    return number_binary(operation, a, b);
}

static Number apply_unary(const ExpressionParser *p, NumberOp operation, Number a) {
    const Vocabulary *known = p->vocabulary;
    Number result = number_unary(operation, a);
    if (a.is_float && !result.is_float && known->respell) {
        result.size = known->respell(known->data, result.size);
    }
    return result;
}

static bool sees(ExpressionParser *p, const char *token) {
    p->at += strspn(p->at, " \n");
    size_t length = strlen(token);
    return !strncmp(p->at, token, length) &&
           (!strchr(WORD_CHARACTERS, *token) || strspn(p->at, WORD_CHARACTERS) == length);
}

static bool accept(ExpressionParser *p, const char *token) {
    bool found = sees(p, token);
    p->at += found ? strlen(token) : 0;
    return found;
}

static void expect(ExpressionParser *p, const char *token) {
    if (!accept(p, token)) {
        give_up(p);
    }
}

static const char *take(ExpressionParser *p, size_t length) {
    const char *taken = string_printf(p->arena, "%.*s", (int)length, p->at);
    p->at += length;
    return taken;
}

static const char *parse_quoted(ExpressionParser *p) {
    const char *quote = sees(p, "\"") ? "\"" : "'";
    expect(p, quote);
    const char *string = take(p, strcspn(p->at, quote));
    expect(p, quote);
    return string;
}

static Number parse_number(ExpressionParser *p) {
    const size_t digits = strspn(p->at, DIGITS);
    if (p->at[digits] == '.' || p->at[digits] == 'e') {
        return number_of_float(parse_float(p->at, &p->at));
    }
    int64_t value = 0;
    for (size_t i = 0; i < digits; i++) {
        if (__builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, *p->at++ - '0', &value)) {
            return give_up(p);
        }
    }
    return integer(value);
}

static Number parse_expression(ExpressionParser *p);

static Number find_symbol(ExpressionParser *p, const char *name) {
    const Vocabulary *known = p->vocabulary;
    Size size;
    return !p->lost && known->symbol && known->symbol(known->data, name, &size)
               ? number_of_size(size)
               : give_up(p);
}

static Subscript parse_subscript(ExpressionParser *p) {
    if (accept(p, ".")) {
        size_t length = strspn(p->at, WORD_CHARACTERS);
        return (Subscript){take(p, length + (string_starts_with(p->at + length, "()") ? 2 : 0))};
    }
    expect(p, "[");
    Subscript subscript = {0};
    if (sees(p, "'") || sees(p, "\"")) {
        subscript.name = parse_quoted(p);
    } else {
        char *end;
        subscript.index = strtoll(p->at, &end, 10);
        p->at = end;
    }
    expect(p, "]");
    return subscript;
}

static Number parse_source(ExpressionParser *p) {
    Subscript path[MAX_PATH];
    int length = 0;
    while (length < MAX_PATH && (sees(p, "[") || sees(p, "."))) {
        path[length++] = parse_subscript(p);
    }
    const Vocabulary *known = p->vocabulary;
    Size size;
    return length && known->source && known->source(known->data, path, length, &size)
               ? number_of_size(size)
               : give_up(p);
}

static Number next_argument(ExpressionParser *p) {
    expect(p, ",");
    return parse_expression(p);
}

static bool is_among(const ExpressionParser *p, const char *name, const char *names) {
    return names && strstr(names, string_printf(p->arena, " %s ", name));
}

static Number parse_operation(ExpressionParser *p, NumberOp operation, Number first) {
    if (operation == NUMBER_ROUND && sees(p, ",")) {
        Number rounded = number_call(ATOM_FROUND, first, next_argument(p));
        return first.is_float ? rounded : number_unary(NUMBER_TRUNCATE, rounded);
    }
    if (operation >= NUMBER_IDENTITY) {
        return apply_unary(p, operation, first);
    }
    while (sees(p, ",")) {
        first = apply_binary(p, operation, first, next_argument(p));
    }
    return first;
}

static Number parse_function(ExpressionParser *p, const char *name) {
    const Number first = parse_expression(p);
    for (int i = 0; i < COUNT_OF(function_names); i++) {
        if (is_among(p, name, function_names[i])) {
            return parse_operation(p, (NumberOp)i, first);
        }
    }
    for (AtomKind kind = ATOM_SQRT; kind <= ATOM_TANH; kind++) {
        const char *stem = size_functions[kind].name;
        if (is_among(p, name,
                     string_printf(p->arena, " math.%s torch._sym_%s OpaqueUnaryFn_%s ", stem, stem,
                                   stem))) {
            return number_call(kind, first, first);
        }
    }
    if (string_equal(name, "TruncToFloat")) {
        return number_unary(NUMBER_FLOAT, number_unary(NUMBER_TRUNCATE, first));
    }
    const Number second = next_argument(p);
    if (is_among(p, name, " FloatPow math.pow ")) {
        return number_call(ATOM_FPOW, first, second);
    }
    if (string_equal(name, "CeilDiv")) {
        Number negated = number_unary(NUMBER_NEGATE, first);
        return number_unary(NUMBER_NEGATE, apply_binary(p, NUMBER_FLOOR_DIVIDE, negated, second));
    }
    const Number third = next_argument(p);
    if (string_equal(name, "ModularIndexing")) {
        return apply_binary(p, NUMBER_MODULO, apply_binary(p, NUMBER_FLOOR_DIVIDE, first, second),
                            third);
    }
    return is_among(p, name, " Where torch.sym_ite ")
               ? number_select(number_truth(first), second, third)
               : give_up(p);
}

/* Up to the closing parenthesis. */
static Number parse_call(ExpressionParser *p, const char *name) {
    Number result;
    if (string_equal(name, "Symbol")) {
        const char *symbol = parse_quoted(p);
        result = symbol[strspn(symbol, WORD_CHARACTERS)] ? give_up(p) : find_symbol(p, symbol);
    } else if (string_equal(name, "Float")) {
        expect(p, "'");
        result = number_unary(NUMBER_FLOAT, parse_expression(p));
    } else {
        return parse_function(p, name);
    }
    p->at += strcspn(p->at, ")"); /* assumptions, or the precision */
    return result;
}

/* Guards against overflow, and those from slices with open ends, compare sizes with numbers around
 * 2^63, in Python's unbounded integers. No size comes near 2^60 either, so moving all such numbers
 * there keeps the answers, and leaves room to add to them. */
static Number parse_guard_number(ExpressionParser *p) {
    const uint64_t edge = (uint64_t)1 << 63, margin = (uint64_t)1 << 32;
    char *end;
    uint64_t number = strtoull(p->at, &end, 10);
    if (number < edge - margin || number > edge + margin || *end == '.') {
        return parse_number(p);
    }
    p->at = end;
    return number_of_size(size_of((int64_t)(number - edge + (edge >> 3))));
}

static Number parse_primary(ExpressionParser *p) {
    if (accept(p, "L")) {
        return parse_source(p);
    }
    if (accept(p, "True") || accept(p, "true")) {
        return integer(1);
    }
    if (accept(p, "False") || accept(p, "false")) {
        return integer(0);
    }
    if (accept(p, "math.inf") || accept(p, "inf")) {
        return number_of_float(INFINITY);
    }
    if (accept(p, "math.nan")) {
        return number_of_float(NAN);
    }
    if (strspn(p->at, DIGITS)) {
        return p->vocabulary->source ? parse_guard_number(p) : parse_number(p);
    }
    const char *name = take(p, strspn(p->at, WORD_CHARACTERS "."));
    if (!accept(p, "(")) {
        return *name ? find_symbol(p, name) : give_up(p);
    }
    Number result = *name ? parse_call(p, name) : parse_expression(p);
    expect(p, ")");
    return result;
}

static Number parse_operators(ExpressionParser *p, Precedence least);

static Number parse_operand(ExpressionParser *p) {
    if (accept(p, "not")) {
        return number_unary(NUMBER_NOT, parse_operators(p, OF_NOT));
    }
    if (accept(p, "-")) {
        return number_unary(NUMBER_NEGATE, parse_operators(p, OF_SIGN));
    }
    return parse_primary(p);
}

static const struct Infix *accept_infix(ExpressionParser *p, Precedence least) {
    for (int i = 0; i < COUNT_OF(infixes); i++) {
        if (sees(p, infixes[i].token)) {
            return infixes[i].precedence >= least && accept(p, infixes[i].token) ? &infixes[i]
                                                                                 : NULL;
        }
    }
    return NULL;
}

static Number parse_operators(ExpressionParser *p, Precedence least) {
    if (++p->depth > MAX_DEPTH) {
        return give_up(p);
    }
    Number left = parse_operand(p), compared = left;
    bool chained = false; /* as in a < b < c */
    for (const struct Infix *infix; (infix = accept_infix(p, least));) {
        Number right = parse_operators(p, infix->precedence + (infix->operation != NUMBER_POWER));
        if (chained && infix->precedence == OF_COMPARISON) {
            left = apply_binary(p, NUMBER_AND, left,
                                apply_binary(p, infix->operation, compared, right));
        } else {
            left = apply_binary(p, infix->operation, left, right);
        }
        chained = infix->precedence == OF_COMPARISON;
        compared = right;
    }
    p->depth--;
    return left;
}

static Number parse_expression(ExpressionParser *p) {
    Number result = parse_operators(p, OF_OR);
    if (!accept(p, "if")) {
        return result;
    }
    Number condition = parse_operators(p, OF_OR);
    expect(p, "else");
    p->depth++;
    result = number_select(number_truth(condition), result, parse_expression(p));
    p->depth--;
    return result;
}

bool expression_parse(Arena *scratch, const char *text, const Vocabulary *vocabulary, Size *value) {
    ExpressionParser p = {scratch, vocabulary, text};
    Number result = parse_expression(&p);
    *value = result.size;
    return !p.lost && !p.at[strspn(p.at, " \n")] && !result.is_float;
}
