#include "frontend/expression.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 200, MAX_PATH = 40, MAX_EXPONENT = 62 };

#define DIGITS "0123456789"
#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

/* The denominator is positive. */
typedef struct Fraction {
    Size top, bottom;
} Fraction;

typedef enum Operation {
    /* of two operands, or folded over more */
    ADD,
    SUBTRACT,
    MULTIPLY,
    DIVIDE,
    FLOOR_DIVIDE,
    CEIL_DIVIDE,
    MODULO,
    POWER,
    SHIFT_LEFT,
    SHIFT_RIGHT,
    MINIMUM,
    MAXIMUM,
    EQUAL,
    UNEQUAL,
    LESS,
    AT_MOST,
    GREATER,
    AT_LEAST,
    AND,
    OR,
    /* of one */
    IDENTITY,
    FLOOR,
    CEIL,
    TRUNCATE,
    ROUND,
    ABSOLUTE,
    NOT,
    /* of three */
    SELECT,
    MODULAR_INDEX
} Operation;

typedef enum Precedence {
    OF_OR = 1,
    OF_AND,
    OF_NOT,
    OF_COMPARISON,
    OF_SHIFT,
    OF_SUM,
    OF_PRODUCT,
    OF_SIGN,
    OF_POWER
} Precedence;

/* A token precedes those that it starts with. */
static const struct Infix {
    const char *token;
    Operation operation;
    Precedence precedence;
} infixes[] = {
    {"or", OR, OF_OR},
    {"and", AND, OF_AND},
    {"<<", SHIFT_LEFT, OF_SHIFT},
    {">>", SHIFT_RIGHT, OF_SHIFT},
    {"==", EQUAL, OF_COMPARISON},
    {"!=", UNEQUAL, OF_COMPARISON},
    {"<=", AT_MOST, OF_COMPARISON},
    {">=", AT_LEAST, OF_COMPARISON},
    {"<", LESS, OF_COMPARISON},
    {">", GREATER, OF_COMPARISON},
    {"+", ADD, OF_SUM},
    {"-", SUBTRACT, OF_SUM},
    {"**", POWER, OF_POWER},
    {"*", MULTIPLY, OF_PRODUCT},
    {"//", FLOOR_DIVIDE, OF_PRODUCT},
    {"/", DIVIDE, OF_PRODUCT},
    {"%", MODULO, OF_PRODUCT},
};

/* Each name stands between spaces. */
static const char *const function_names[] = {
    [ADD] = " Add ",
    [MULTIPLY] = " Mul ",
    [DIVIDE] = " Rational FloatTrueDiv IntTrueDiv ",
    [FLOOR_DIVIDE] = " FloorDiv CleanDiv ",
    [CEIL_DIVIDE] = " CeilDiv ",
    [MODULO] = " Mod PythonMod ",
    [POWER] = " Pow PowByNatural FloatPow math.pow ",
    [SHIFT_LEFT] = " LShift ",
    [SHIFT_RIGHT] = " RShift ",
    [MINIMUM] = " Min min torch.sym_min ",
    [MAXIMUM] = " Max max torch.sym_max ",
    [EQUAL] = " Equality Eq ",
    [UNEQUAL] = " Unequality Ne ",
    [LESS] = " StrictLessThan Lt ",
    [AT_MOST] = " LessThan Le ",
    [GREATER] = " StrictGreaterThan Gt ",
    [AT_LEAST] = " GreaterThan Ge ",
    [AND] = " And ",
    [OR] = " Or ",
    [IDENTITY] = " Integer Identity ToFloat float torch.sym_float ",
    [FLOOR] = " floor FloorToInt math.floor ",
    [CEIL] = " ceiling CeilToInt math.ceil ",
    [TRUNCATE] = " TruncToInt TruncToFloat int math.trunc torch.sym_int ",
    [ROUND] = " RoundToInt round ",
    [ABSOLUTE] = " Abs abs ",
    [NOT] = " Not torch.sym_not ",
    [SELECT] = " Where torch.sym_ite ",
    [MODULAR_INDEX] = " ModularIndexing ",
};

typedef struct ExpressionParser {
    Arena *arena;
    const Vocabulary *vocabulary;
    const char *at;
    int depth;
    bool lost;
} ExpressionParser;

static Fraction whole(Size size) {
    return (Fraction){size, size_of(1)};
}

/* Leaves nothing to read, so that every loop ends. */
static Fraction give_up(ExpressionParser *p) {
    p->lost = true;
    p->at = "";
    return whole(size_of(1));
}

static Size truth(Fraction x) {
    Range range = size_range(x.top);
    return range.min >= 0 && range.max <= 1 ? x.top : size_not(size_eq(x.top, size_of(0)));
}

static Fraction divide(ExpressionParser *p, Fraction a, Fraction b) {
    Range range = size_range(b.top);
    if (size_is(b.top, 0) || (range.min < 0 && range.max > 0)) {
        return give_up(p);
    }
    int sign = range.min < 0 ? -1 : 1;
    return (Fraction){size_times(size_mul(a.top, b.bottom), sign),
                      size_times(size_mul(a.bottom, b.top), sign)};
}

static Fraction multiply(Fraction a, Fraction b) {
    return (Fraction){size_mul(a.top, b.top), size_mul(a.bottom, b.bottom)};
}

static Fraction power(ExpressionParser *p, Fraction base, Fraction exponent) {
    if (!size_is_constant(exponent.top) || !size_is_constant(exponent.bottom) ||
        exponent.top.constant % exponent.bottom.constant) {
        return give_up(p);
    }
    int64_t times = exponent.top.constant / exponent.bottom.constant;
    if (times < -MAX_EXPONENT || times > MAX_EXPONENT) {
        return give_up(p);
    }
    Fraction one = whole(size_of(1)), result = one;
    for (int64_t i = llabs(times); i; i--) {
        result = multiply(result, base);
    }
    return times < 0 ? divide(p, one, result) : result;
}

/* For operations that work on the numerators once the denominators are equal. */
static Fraction apply_to_numerators(ExpressionParser *p, Operation operation, Size a, Size b,
                                    Size bottom) {
    if (size_is(b, 0) && operation >= FLOOR_DIVIDE && operation <= MODULO) {
        return give_up(p);
    }
    switch (operation) {
    case ADD: return (Fraction){size_add(a, b), bottom};
    case SUBTRACT: return (Fraction){size_sub(a, b), bottom};
    case MODULO: return (Fraction){size_mod(a, b), bottom};
    case MINIMUM: return (Fraction){size_min(a, b), bottom};
    case MAXIMUM: return (Fraction){size_max(a, b), bottom};
    case FLOOR_DIVIDE: return whole(size_div(a, b));
    case CEIL_DIVIDE: return whole(size_times(size_div(size_times(a, -1), b), -1));
    case EQUAL: return whole(size_eq(a, b));
    case UNEQUAL: return whole(size_not(size_eq(a, b)));
    case LESS: return whole(size_lt(a, b));
    case AT_MOST: return whole(size_le(a, b));
    case GREATER: return whole(size_lt(b, a));
    case AT_LEAST: return whole(size_le(b, a));
    default: return give_up(p);
    }
}

static Fraction apply_binary(ExpressionParser *p, Operation operation, Fraction a, Fraction b) {
    switch (operation) {
    case MULTIPLY: return multiply(a, b);
    case DIVIDE: return divide(p, a, b);
    case POWER: return power(p, a, b);
    case SHIFT_LEFT: return multiply(a, power(p, whole(size_of(2)), b));
    case SHIFT_RIGHT: return apply_binary(p, FLOOR_DIVIDE, a, power(p, whole(size_of(2)), b));
    case AND: return whole(size_and(truth(a), truth(b)));
    case OR: return whole(size_or(truth(a), truth(b)));
    default:
        return apply_to_numerators(p, operation, size_mul(a.top, b.bottom),
                                   size_mul(b.top, a.bottom), size_mul(a.bottom, b.bottom));
    }
}

static Size round_to_even(Fraction x) {
    Size shifted = size_add(size_times(x.top, 2), x.bottom), twice = size_times(x.bottom, 2);
    Size up = size_div(shifted, twice), tie = size_eq(size_mod(shifted, twice), size_of(0));
    return size_sub(up, size_mul(tie, size_mod(up, size_of(2))));
}

static Fraction apply_unary(Operation operation, Fraction x) {
    switch (operation) {
    case FLOOR: return whole(size_div(x.top, x.bottom));
    case CEIL: return whole(size_ceil_div(x.top, x.bottom));
    case TRUNCATE:
        return whole(size_select(size_lt(x.top, size_of(0)), size_ceil_div(x.top, x.bottom),
                                 size_div(x.top, x.bottom)));
    case ROUND: return whole(round_to_even(x));
    case ABSOLUTE: return (Fraction){size_max(x.top, size_times(x.top, -1)), x.bottom};
    case NOT: return whole(size_not(truth(x)));
    default: return x;
    }
}

static Fraction choose(Fraction condition, Fraction then, Fraction otherwise) {
    return (Fraction){size_select(truth(condition), then.top, otherwise.top),
                      size_select(truth(condition), then.bottom, otherwise.bottom)};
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

static int64_t greatest_common_divisor(int64_t a, int64_t b) {
    return b ? greatest_common_divisor(b, a % b) : a;
}

static Fraction parse_number(ExpressionParser *p) {
    int64_t top = 0, bottom = 1;
    if (!strspn(p->at, DIGITS)) {
        return give_up(p);
    }
    for (bool after_point = false; strspn(p->at, after_point ? DIGITS : DIGITS "."); p->at++) {
        if (*p->at == '.') {
            after_point = true;
        } else if (__builtin_mul_overflow(top, 10, &top) ||
                   __builtin_add_overflow(top, *p->at - '0', &top) ||
                   __builtin_mul_overflow(bottom, after_point ? 10 : 1, &bottom)) {
            return give_up(p);
        }
    }
    int64_t common = greatest_common_divisor(top, bottom);
    Fraction number = {size_of(top / common), size_of(bottom / common)};
    if (*p->at != 'e') {
        return number;
    }
    char *end;
    Fraction exponent = whole(size_of(strtoll(p->at + 1, &end, 10)));
    p->at = end;
    return multiply(number, power(p, whole(size_of(10)), exponent));
}

static Fraction parse_expression(ExpressionParser *p);

static Fraction find_symbol(ExpressionParser *p, const char *name) {
    const Vocabulary *known = p->vocabulary;
    Size size;
    return !p->lost && known->symbol && known->symbol(known->data, name, &size) ? whole(size)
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

static Fraction parse_source(ExpressionParser *p) {
    Subscript path[MAX_PATH];
    int length = 0;
    while (length < MAX_PATH && (sees(p, "[") || sees(p, "."))) {
        path[length++] = parse_subscript(p);
    }
    const Vocabulary *known = p->vocabulary;
    Size size;
    return length && known->source && known->source(known->data, path, length, &size) ? whole(size)
                                                                                      : give_up(p);
}

static Fraction parse_arguments(ExpressionParser *p, Operation operation) {
    Fraction result = parse_expression(p);
    if (operation < IDENTITY) {
        while (accept(p, ",")) {
            result = apply_binary(p, operation, result, parse_expression(p));
        }
        return result;
    }
    if (operation < SELECT) {
        return apply_unary(operation, result);
    }
    expect(p, ",");
    Fraction second = parse_expression(p);
    expect(p, ",");
    Fraction third = parse_expression(p);
    return operation == SELECT
               ? choose(result, second, third)
               : apply_binary(p, MODULO, apply_binary(p, FLOOR_DIVIDE, result, second), third);
}

/* Up to the closing parenthesis. */
static Fraction parse_call(ExpressionParser *p, const char *name) {
    Fraction result;
    if (string_equal(name, "Symbol")) {
        const char *symbol = parse_quoted(p);
        result = symbol[strspn(symbol, WORD_CHARACTERS)] ? give_up(p) : find_symbol(p, symbol);
    } else if (string_equal(name, "Float")) {
        expect(p, "'");
        result = parse_expression(p);
    } else {
        const char *spaced = string_printf(p->arena, " %s ", name);
        for (int i = 0; i < COUNT_OF(function_names); i++) {
            if (function_names[i] && strstr(function_names[i], spaced)) {
                return parse_arguments(p, (Operation)i);
            }
        }
        return give_up(p);
    }
    p->at += strcspn(p->at, ")"); /* assumptions, or the precision */
    return result;
}

/* Guards against overflow, and those from slices with open ends, compare sizes with numbers around
 * 2^63, in Python's unbounded integers. No size comes near 2^60 either, so moving all such numbers
 * there keeps the answers, and leaves room to add to them. */
static Fraction parse_guard_number(ExpressionParser *p) {
    const uint64_t edge = (uint64_t)1 << 63, margin = (uint64_t)1 << 32;
    char *end;
    uint64_t number = strtoull(p->at, &end, 10);
    if (number < edge - margin || number > edge + margin) {
        return parse_number(p);
    }
    p->at = end;
    return whole(size_of((int64_t)(number - edge + (edge >> 3))));
}

static Fraction parse_primary(ExpressionParser *p) {
    if (accept(p, "L")) {
        return parse_source(p);
    }
    if (accept(p, "True") || accept(p, "true")) {
        return whole(size_of(1));
    }
    if (accept(p, "False") || accept(p, "false")) {
        return whole(size_of(0));
    }
    if (strspn(p->at, DIGITS)) {
        return p->vocabulary->source ? parse_guard_number(p) : parse_number(p);
    }
    const char *name = take(p, strspn(p->at, WORD_CHARACTERS "."));
    if (!accept(p, "(")) {
        return *name ? find_symbol(p, name) : give_up(p);
    }
    Fraction result = *name ? parse_call(p, name) : parse_expression(p);
    expect(p, ")");
    return result;
}

static Fraction parse_operators(ExpressionParser *p, Precedence least);

static Fraction parse_operand(ExpressionParser *p) {
    if (accept(p, "not")) {
        return apply_unary(NOT, parse_operators(p, OF_NOT));
    }
    if (accept(p, "-")) {
        return multiply(whole(size_of(-1)), parse_operators(p, OF_SIGN));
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

static Fraction parse_operators(ExpressionParser *p, Precedence least) {
    if (++p->depth > MAX_DEPTH) {
        return give_up(p);
    }
    Fraction left = parse_operand(p), compared = left;
    bool chained = false; /* as in a < b < c */
    for (const struct Infix *infix; (infix = accept_infix(p, least));) {
        Fraction right = parse_operators(p, infix->precedence + (infix->operation != POWER));
        if (chained && infix->precedence == OF_COMPARISON) {
            left = apply_binary(p, AND, left, apply_binary(p, infix->operation, compared, right));
        } else {
            left = apply_binary(p, infix->operation, left, right);
        }
        chained = infix->precedence == OF_COMPARISON;
        compared = right;
    }
    p->depth--;
    return left;
}

static Fraction parse_expression(ExpressionParser *p) {
    Fraction result = parse_operators(p, OF_OR);
    if (!accept(p, "if")) {
        return result;
    }
    Fraction condition = parse_operators(p, OF_OR);
    expect(p, "else");
    p->depth++;
    result = choose(condition, result, parse_expression(p));
    p->depth--;
    return result;
}

bool expression_parse(Arena *scratch, const char *text, const Vocabulary *vocabulary, Size *value) {
    ExpressionParser p = {scratch, vocabulary, text};
    Fraction result = parse_expression(&p);
    *value = result.top;
    return !p.lost && !p.at[strspn(p.at, " \n")] && size_is(result.bottom, 1);
}
