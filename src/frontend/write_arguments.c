#include "frontend/writer.h"

#include "frontend/storage.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const char *const kind_words[VALUE_BOOL + 1] = {[VALUE_TENSOR] = "tensor",
                                                [VALUE_FLOAT] = "sym_float",
                                                [VALUE_INT] = "sym_int",
                                                [VALUE_BOOL] = "sym_bool"};

void write_input(Text *inputs, const char *name, const char *argument, bool by_keyword) {
    json_separate(inputs);
    text_printf(inputs, "{\"name\":\"%s\",\"arg\":%s,\"kind\":%d}", name, argument, 1 + by_keyword);
}

void write_name(Text *text, const char *key, const char *name) {
    text_printf(text, "{\"%s\":", key);
    json_print_string(text, name);
    text_printf(text, "}");
}

const char *name_argument(Arena *arena, ValueKind kind, const char *name) {
    Text text = {.arena = arena};
    text_printf(&text, "{\"as_%s\":", kind_words[kind]);
    write_name(&text, kind == VALUE_TENSOR ? "name" : "as_name", name);
    text_printf(&text, "}");
    return text_string(&text);
}

const char *value_argument(Writer *writer, const Value *value) {
    return name_argument(writer->arena, value->kind, writer->names[value->id]);
}

static bool is_symbolic(const Arg *arg) {
    return arg->kind == ARG_VALUE ||
           ((arg->kind == ARG_INT || arg->kind == ARG_BOOL) && !size_is_constant(arg->size));
}

static const char *name_of(GraphText *out, const Arg *arg) {
    switch (arg->kind) {
    case ARG_VALUE: return out->writer->names[arg->value->id];
    case ARG_INT: return name_int(out, arg->size);
    case ARG_BOOL: return name_condition(out, arg->size);
    default: fail(PF_UNSUPPORTED, "an archive cannot hold a list that mixes tensors and constants");
    }
}

/* The word after "as_", less any "sym_". */
static const char *variant_of(const Arg *arg) {
    static const char *const variants[] = {
        [ARG_NONE] = "none",         [ARG_VALUE] = "float",
        [ARG_INT] = "int",           [ARG_BOOL] = "bool",
        [ARG_FLOAT] = "float",       [ARG_STRING] = "string",
        [ARG_DTYPE] = "scalar_type", [ARG_DEVICE] = "device",
        [ARG_LAYOUT] = "layout",     [ARG_MEMORY_FORMAT] = "memory_format",
        [ARG_COMPLEX] = "complex"};
    ENSURE((int)arg->kind < COUNT_OF(variants) && variants[arg->kind]);
    return arg_is_tensor(arg) ? "tensor" : variants[arg->kind];
}

static void write_device(Text *text, const char *device) {
    const char *colon = strchr(device, ':');
    text_printf(text, "{\"type\":");
    json_print_string(text, string_printf(text->arena, "%.*s", (int)strcspn(device, ":"), device));
    if (colon) {
        text_printf(text, ",\"index\":%ld}", strtol(colon + 1, NULL, 10));
    } else {
        text_printf(text, ",\"index\":null}");
    }
}

static void write_literal(Text *text, const Arg *arg) {
    switch (arg->kind) {
    case ARG_INT:
    case ARG_MEMORY_FORMAT: text_printf(text, "%" PRId64, arg->size.constant); break;
    case ARG_BOOL: text_printf(text, arg->size.constant ? "true" : "false"); break;
    case ARG_FLOAT: json_print_real(text, arg->real); break;
    case ARG_COMPLEX:
        text_printf(text, "{\"real\":");
        json_print_real(text, arg->parts[0]);
        text_printf(text, ",\"imag\":");
        json_print_real(text, arg->parts[1]);
        text_printf(text, "}");
        break;
    case ARG_STRING: json_print_string(text, arg->string); break;
    case ARG_DTYPE: text_printf(text, "%d", dtype_names[arg->dtype].archive); break;
    case ARG_DEVICE: write_device(text, arg->string); break;
    case ARG_LAYOUT: text_printf(text, "%d", STRIDED_LAYOUT); break;
    default: text_printf(text, "true");
    }
}

const char *literal_argument(Arena *arena, const Arg *arg) {
    Text text = {.arena = arena};
    text_printf(&text, "{\"as_%s\":", variant_of(arg));
    write_literal(&text, arg);
    text_printf(&text, "}");
    return text_string(&text);
}

typedef enum ListForm { OF_LITERALS, OF_SCALARS, OF_NAMES, OF_OPTIONAL_TENSORS } ListForm;

/* A list that mixes kinds, as a higher-order operator's may, passes for one of tensors. */
static ListForm choose_form(const Arg *items, int count, const Param *param) {
    ListForm form = OF_LITERALS;
    for (int i = 0; i < count; i++) {
        if (items[i].kind == ARG_NONE) {
            return OF_OPTIONAL_TENSORS;
        }
        if (arg_is_tensor(&items[i]) || !string_equal(variant_of(&items[i]), variant_of(items))) {
            form = OF_NAMES;
        } else if (form == OF_LITERALS && is_symbolic(&items[i])) {
            form = OF_SCALARS;
        }
    }
    return count || (param->type != PARAM_TENSOR && param->type != PARAM_ANY) ? form : OF_NAMES;
}

static void write_item(GraphText *out, Text *text, const Arg *item, ListForm form) {
    json_separate(text);
    if (form == OF_LITERALS) {
        write_literal(text, item);
    } else if (form == OF_NAMES) {
        write_name(text, "name", name_of(out, item));
    } else if (form == OF_SCALARS && is_symbolic(item)) {
        write_name(text, "as_name", name_of(out, item));
    } else {
        text_printf(text, "%s", write_argument(out, item, NULL));
    }
}

static const char *write_list(GraphText *out, const Arg *items, int count, const Param *param) {
    Text text = {.arena = out->writer->arena};
    ListForm form = choose_form(items, count, param);
    if (form == OF_NAMES || form == OF_OPTIONAL_TENSORS) {
        text_printf(&text, "{\"as_%stensors\":[", form == OF_NAMES ? "" : "optional_");
    } else {
        text_printf(&text, "{\"as_%s%ss\":[", form == OF_SCALARS ? "sym_" : "",
                    count ? variant_of(items) : "int");
    }
    for (int i = 0; i < count; i++) {
        write_item(out, &text, &items[i], form);
    }
    text_printf(&text, "]}");
    return text_string(&text);
}

const char *write_argument(GraphText *out, const Arg *arg, const Param *param) {
    Arena *arena = out->writer->arena;
    if (arg->kind == ARG_LIST) {
        return write_list(out, arg->list.items, arg->list.count, param);
    }
    if (arg->kind == ARG_INTS) {
        Arg *items = NEW_ARRAY(arena, Arg, arg->ints.count);
        for (int i = 0; i < arg->ints.count; i++) {
            items[i] = arg_size(arg->ints.items[i]);
        }
        return write_list(out, items, arg->ints.count, param);
    }
    if (arg->kind == ARG_VALUE) {
        return value_argument(out->writer, arg->value);
    }
    return is_symbolic(arg) ? name_argument(arena, arg->kind == ARG_INT ? VALUE_INT : VALUE_BOOL,
                                            name_of(out, arg))
                            : literal_argument(arena, arg);
}
