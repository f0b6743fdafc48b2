/* Reads the parameter lists of the operator table, which are written as PyTorch writes them. */
#include "ir/internal.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

typedef struct SchemaParser {
    Arena *arena;
    const Op *op;
    const char *at;
} SchemaParser;

static const struct {
    const char *name;
    ParamType type;
} types[] = {
    {"Tensor", PARAM_TENSOR}, {"Scalar", PARAM_SCALAR}, {"int", PARAM_INT},
    {"SymInt", PARAM_INT},    {"float", PARAM_FLOAT},   {"bool", PARAM_BOOL},
    {"SymBool", PARAM_BOOL},  {"str", PARAM_STRING},    {"ScalarType", PARAM_DTYPE},
    {"Device", PARAM_DEVICE}, {"Layout", PARAM_LAYOUT}, {"MemoryFormat", PARAM_MEMORY_FORMAT},
    {"Graph", PARAM_GRAPH},   {"Generator", PARAM_ANY}, {"Any", PARAM_ANY},
};

static const struct {
    const char *name;
    Arg value;
} named_defaults[] = {
    {"None", {.kind = ARG_NONE}},
    {"False", {.kind = ARG_BOOL, .size = {0}}},
    {"True", {.kind = ARG_BOOL, .size = {1}}},
    {"Mean", {.kind = ARG_INT, .size = {1}}},
    {"long", {.kind = ARG_DTYPE, .dtype = PF_INT64}},
    {"strided", {.kind = ARG_LAYOUT}},
    {"contiguous_format", {.kind = ARG_MEMORY_FORMAT, .size = {FORMAT_CONTIGUOUS}}},
};

static _Noreturn void fail_parsing(const SchemaParser *p) {
    if (p->op->id == OP_CUSTOM) {
        fail(PF_USAGE, "its parameters are not understood from byte %d on",
             (int)(p->at - p->op->parameters));
    }
    fail(PF_SYSTEM, "internal error: the parameters of %s cannot be read at \"%s\"", p->op->name,
         p->at);
}

static bool take(SchemaParser *p, const char *text) {
    p->at += strspn(p->at, " ");
    if (!string_starts_with(p->at, text)) {
        return false;
    }
    p->at += strlen(text);
    return true;
}

static const char *take_bytes(SchemaParser *p, size_t length) {
    const char *text = string_printf(p->arena, "%.*s", (int)length, p->at);
    p->at += length;
    return text;
}

static const char *take_word(SchemaParser *p) {
    p->at += strspn(p->at, " ");
    size_t length = 0;
    while (isalnum((unsigned char)p->at[length]) || p->at[length] == '_') {
        length++;
    }
    if (!length) {
        fail_parsing(p);
    }
    return take_bytes(p, length);
}

static int64_t take_integer(SchemaParser *p) {
    char *end = NULL;
    const int64_t value = strtoll(p->at, &end, 10);
    if (end == p->at) {
        fail_parsing(p);
    }
    p->at = end;
    return value;
}

static void expect(SchemaParser *p, const char *text) {
    if (!take(p, text)) {
        fail_parsing(p);
    }
}

/* Not by strtod, whose decimal point follows the locale of the host program. */
static Arg take_number(SchemaParser *p) {
    const bool negative = take(p, "-");
    int64_t digits = take_integer(p), exponent = 0;
    if (*p->at != '.' && *p->at != 'e') {
        return arg_int(negative ? -digits : digits);
    }
    for (take(p, "."); isdigit((unsigned char)*p->at); p->at++, exponent--) {
        digits = digits * 10 + (*p->at - '0');
    }
    exponent += take(p, "e") ? take_integer(p) : 0;
    const char *plain = string_printf(p->arena, "%s%llde%lld", negative ? "-" : "",
                                      (long long)digits, (long long)exponent);
    return arg_float(strtod(plain, NULL));
}

static Arg take_default(SchemaParser *p) {
    if (take(p, "[")) {
        VEC(Size) items = {0};
        while (!take(p, "]")) {
            PUSH(p->arena, items, size_of(take_integer(p)));
            take(p, ",");
        }
        return arg_ints((Ints){items.items, items.count});
    }
    if (take(p, "\"") || take(p, "'")) {
        const char *string = take_bytes(p, strcspn(p->at, "\"'"));
        p->at += *p->at ? 1 : 0;
        return arg_string(string);
    }
    for (int i = 0; i < COUNT_OF(named_defaults); i++) {
        if (take(p, named_defaults[i].name)) {
            return named_defaults[i].value;
        }
    }
    return take_number(p);
}

static ParamType take_type(SchemaParser *p) {
    const char *word = take_word(p);
    if (take(p, "(")) { /* an alias annotation; the row's flags say the same */
        p->at += strcspn(p->at, ")");
        expect(p, ")");
    }
    for (int i = 0; i < COUNT_OF(types); i++) {
        if (string_equal(word, types[i].name)) {
            return types[i].type;
        }
    }
    fail_parsing(p);
}

static Param take_param(SchemaParser *p) {
    Param param = {.type = take_type(p)};
    param.optional = take(p, "?");
    param.rest = take(p, "...");
    param.list = param.rest;
    if (take(p, "[")) {
        param.list = true;
        param.list_length = *p->at == ']' ? 0 : (int)take_integer(p);
        expect(p, "]");
        param.optional_item = param.optional;
        param.optional = take(p, "?");
    }
    param.name = take_word(p);
    if (take(p, "=")) {
        const Arg given = take_default(p);
        Arg *fallback = NEW(p->arena, Arg);
        *fallback = arg_for_param(p->arena, &param, &given);
        param.fallback = fallback;
    }
    return param;
}

const Schema *schema_parse(Arena *arena, const Op *op) {
    SchemaParser p = {arena, op, op->parameters};
    VEC(Param) params = {0};
    bool keyword_only = false;
    while (*p.at) {
        if (take(&p, "*")) {
            keyword_only = true;
        } else {
            PUSH(arena, params, take_param(&p));
            params.items[params.count - 1].keyword_only = keyword_only;
        }
        if (*p.at) {
            expect(&p, ",");
        }
    }
    Schema *schema = NEW(arena, Schema);
    *schema = (Schema){params.items, params.count};
    return schema;
}
