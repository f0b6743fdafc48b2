/* A graph's named values, their recorded types, and the arguments that refer to them. */
#include "frontend/reader.h"

#include "frontend/damage.h"

#include <inttypes.h>

static void add_records(Scope *scope, const Json *table, ValueKind kind) {
    Arena *arena = scope->reader->scratch;
    EACH_JSON(type, table) {
        ValueRecord *record = NEW(arena, ValueRecord);
        *record = (ValueRecord){json_key(arena, type), kind, type};
        map_put_name(&scope->records, record->name, record);
    }
}

Scope scope_open(Reader *reader, Graph *graph, const Json *json) {
    Scope scope = {reader, graph, arena_new(reader->scratch), {.arena = reader->scratch}};
    add_records(&scope, json_get(json, "tensor_values"), VALUE_TENSOR);
    add_records(&scope, json_find(json, "sym_int_values"), VALUE_INT);
    add_records(&scope, json_find(json, "sym_bool_values"), VALUE_BOOL);
    add_records(&scope, json_find(json, "sym_float_values"), VALUE_FLOAT);
    return scope;
}

static ValueRecord *find_record(const Scope *scope, const Json *json) {
    const char *name = json_string(scope->scratch, json);
    ValueRecord *record = map_get_name(&scope->records, name);
    if (!record) {
        fail_damaged("no type is recorded for the value %s", name);
    }
    return record;
}

ValueRecord *scope_find_tensor(const Scope *scope, const Json *tensor) {
    return find_record(scope, json_get(tensor, "name"));
}

static bool is_symbolic(const Json *variant) {
    return json_has_key(variant, "as_sym_int") || json_has_key(variant, "as_sym_bool") ||
           json_has_key(variant, "as_sym_float");
}

ValueRecord *scope_find(const Scope *scope, const Json *argument) {
    const Json *variant = json_variant(argument);
    if (json_has_key(variant, "as_tensor")) {
        return scope_find_tensor(scope, variant);
    }
    const Json *name = is_symbolic(variant) ? json_find(variant, "as_name") : NULL;
    return name ? find_record(scope, name) : NULL;
}

DType recorded_dtype(const ValueRecord *record) {
    static const DType of_numbers[] = {
        [VALUE_FLOAT] = PF_FLOAT64, [VALUE_INT] = PF_INT64, [VALUE_BOOL] = PF_BOOL};
    if (record->kind != VALUE_TENSOR) {
        return of_numbers[record->kind];
    }
    check_strided(json_get(record->type, "layout"));
    return dtype_of_archive(json_int(json_get(record->type, "dtype")));
}

const EagerLayout *read_layout(Reader *reader, const Json *type, int rank) {
    EagerLayout layout = {0};
    const Json *strides = json_get(type, "strides");
    if (strides->count != rank ||
        !read_size(reader, json_get(type, "storage_offset"), UNKNOWNS_FAIL, &layout.offset)) {
        return NULL;
    }
    EACH_JSON(stride, strides) {
        if (!read_size(reader, stride, UNKNOWNS_FAIL,
                       &layout.strides.dims[layout.strides.rank++])) {
            return NULL;
        }
    }
    return arena_copy(reader->program->arena, &layout, 1, sizeof layout);
}

static Size read_input_size(const Scope *scope, const Json *extent, Unknowns unknowns) {
    Size size;
    if (!read_size(scope->reader, extent, unknowns, &size)) {
        fail(PF_UNSUPPORTED,
             "the size %.300s is not understood; export the model with simpler dynamic shapes",
             json_source(scope->scratch, extent));
    }
    return size;
}

Value read_input_type(const Scope *scope, const ValueRecord *record, Unknowns unknowns) {
    Value type = {.kind = record->kind, .dtype = recorded_dtype(record)};
    if (record->kind == VALUE_INT || record->kind == VALUE_BOOL) {
        type.size = read_input_size(scope, record->type, unknowns);
    }
    if (record->kind != VALUE_TENSOR) {
        return type;
    }
    const Json *sizes = json_get(record->type, "sizes");
    checked_rank(sizes->count);
    EACH_JSON(extent, sizes) {
        Size size = read_input_size(scope, extent, unknowns);
        if (size_range(size).max < 0) {
            fail_damaged("a size is negative");
        }
        shape_push(&type.shape, size);
    }
    type.layout = read_layout(scope->reader, record->type, type.shape.rank);
    return type;
}

static bool may_equal(Reader *reader, const Json *extent, Size inferred) {
    Size recorded;
    if (read_size(reader, extent, UNKNOWNS_FAIL, &recorded)) {
        const Atom *atom = size_as_atom(recorded);
        if (atom && atom->kind == ATOM_TRUNC && !size_same(recorded, inferred)) {
            adopt_spelling(reader, recorded, inferred);
        }
        return size_same(recorded, inferred) || !size_is(size_eq(recorded, inferred), 0);
    }
    adopt_symbol(reader, extent, inferred);
    return true;
}

static bool may_agree(Reader *reader, const ValueRecord *record, const Value *value) {
    if (record->kind != value->kind || recorded_dtype(record) != value->dtype) {
        return false;
    }
    if (record->kind != VALUE_TENSOR) {
        return record->kind == VALUE_FLOAT || may_equal(reader, record->type, value->size);
    }
    const Json *sizes = json_get(record->type, "sizes");
    if (sizes->count != value->shape.rank) {
        return false;
    }
    const Size *dim = value->shape.dims;
    EACH_JSON(extent, sizes) {
        if (!may_equal(reader, extent, *dim++)) {
            return false;
        }
    }
    return true;
}

static void print_recorded_size(Reader *reader, Text *text, const Json *extent) {
    Size size;
    if (read_size(reader, extent, UNKNOWNS_FAIL, &size)) {
        size_print(text, size);
    } else {
        text_printf(text, "?");
    }
}

static const char *describe_disagreement(Reader *reader, const ValueRecord *record,
                                         const Value *value) {
    Text text = {.arena = reader->scratch};
    text_printf(&text, "the archive records %s as %s", record->name,
                dtype_name(recorded_dtype(record)));
    text_printf(&text, record->kind == VALUE_TENSOR ? "[" : " ");
    if (record->kind == VALUE_TENSOR) {
        const Json *sizes = json_get(record->type, "sizes");
        EACH_JSON(extent, sizes) {
            text_printf(&text, "%s", extent == sizes + 1 ? "" : ", ");
            print_recorded_size(reader, &text, extent);
        }
        text_printf(&text, "]");
    } else if (record->kind != VALUE_FLOAT) {
        print_recorded_size(reader, &text, record->type);
    }
    text_printf(&text, ", but its operator gives %s", dtype_name(value->dtype));
    if (value->kind == VALUE_TENSOR) {
        shape_print(&text, &value->shape);
    } else if (value->kind != VALUE_FLOAT) {
        text_printf(&text, " %s", size_string(reader->scratch, value->size));
    }
    return text_string(&text);
}

void define_result(const Scope *scope, ValueRecord *record, Value *value) {
    if (record->value) {
        fail_damaged("the value %s is defined twice", record->name);
    }
    record->value = value;
    value_rename(scope->graph, value, record->name);
    void **seen = map_slot(&scope->reader->types, record->type->text, record->type->length);
    const Value *like = *seen;
    if (like && like->kind == value->kind && record->kind == value->kind &&
        like->dtype == value->dtype && shape_same(&like->shape, &value->shape)) {
        value->layout = like->layout;
    } else if (!may_agree(scope->reader, record, value)) {
        record->objection = describe_disagreement(scope->reader, record, value);
    } else if (value->kind == VALUE_TENSOR) {
        value->layout = read_layout(scope->reader, record->type, value->shape.rank);
        *seen = value;
    }
}

void check_usable(const ValueRecord *record) {
    if (record->subclass) {
        fail(PF_UNSUPPORTED,
             "%s is a tensor subclass whose own code export did not trace; call "
             "run_decompositions() before saving",
             record->name);
    }
    if (record->objection) {
        fail(PF_BAD_INPUT,
             "%s; export the model again if the archive was edited, else please report this",
             record->objection);
    }
    if (!record->value) {
        fail_damaged("the value %s is used before it is defined", record->name);
    }
}

static Arg use(const Scope *scope, const ValueRecord *record) {
    check_usable(record);
    scope->reader->misled |= record->misleads;
    switch (record->value->kind) {
    case VALUE_INT: return arg_size(record->value->size);
    case VALUE_BOOL: return arg_condition(record->value->size);
    default: return arg_value(record->value);
    }
}

typedef Arg ItemReader(const Scope *scope, const Json *json);

static Arg read_none(const Scope *scope, const Json *json) {
    (void)scope, (void)json;
    return arg_none();
}

static Arg read_tensor(const Scope *scope, const Json *json) {
    return use(scope, scope_find_tensor(scope, json));
}

static Arg read_name(const Scope *scope, const Json *json) {
    return use(scope, find_record(scope, json));
}

/* PyTorch takes an integer beyond int64 only where it acts as a float. */
static Arg read_int(const Scope *scope, const Json *json) {
    (void)scope;
    int64_t value;
    if (*json->text == 't' || *json->text == 'f') { /* Python's bools are ints */
        return arg_bool(json_bool(json));
    }
    return json_fits_int(json, &value) ? arg_int(value) : arg_float(json_real(json));
}

static Arg read_bool(const Scope *scope, const Json *json) {
    (void)scope;
    return arg_bool(json_bool(json));
}

static Arg read_float(const Scope *scope, const Json *json) {
    (void)scope;
    return arg_float(json_real(json));
}

static Arg read_complex(const Scope *scope, const Json *json) {
    (void)scope;
    return (Arg){.kind = ARG_COMPLEX,
                 .parts = {json_real(json_get(json, "real")), json_real(json_get(json, "imag"))}};
}

static Arg read_string(const Scope *scope, const Json *json) {
    return arg_string(json_string(scope->graph->arena, json));
}

static Arg read_dtype(const Scope *scope, const Json *json) {
    (void)scope;
    return arg_dtype(dtype_of_archive(json_int(json)));
}

static Arg read_layout_argument(const Scope *scope, const Json *json) {
    (void)scope;
    check_strided(json);
    return (Arg){.kind = ARG_LAYOUT};
}

static Arg read_memory_format(const Scope *scope, const Json *json) {
    (void)scope;
    int64_t format = json_int(json);
    if (format < FORMAT_CONTIGUOUS || format > FORMAT_PRESERVE) {
        fail_damaged("the memory format %" PRId64 " is unknown", format);
    }
    return (Arg){.kind = ARG_MEMORY_FORMAT, .size = size_of(format)};
}

static Arg read_device(const Scope *scope, const Json *json) {
    const char *name = json_string(scope->graph->arena, json_get(json, "type"));
    const Json *index = json_find(json, "index");
    if (index) {
        name = string_printf(scope->graph->arena, "%s:%" PRId64, name, json_int(index));
    }
    return (Arg){.kind = ARG_DEVICE, .string = name};
}

static Arg read_list(const Scope *scope, const Json *json, ItemReader *read_item) {
    Arg *items = NEW_ARRAY(scope->scratch, Arg, json->count);
    Size *sizes = NEW_ARRAY(scope->scratch, Size, json->count);
    int count = 0, ints = 0;
    EACH_JSON(item, json) {
        items[count] = read_item(scope, item);
        if (items[count].kind == ARG_INT) {
            sizes[ints++] = items[count].size;
        }
        count++;
    }
    return ints == count && (count || read_item == read_int) ? arg_ints((Ints){sizes, count})
                                                             : arg_list(items, count);
}

static const struct {
    const char *one, *many;
    ItemReader *read;
} variants[] = {
    {"as_tensor", "as_tensors", read_tensor},
    {"as_int", "as_ints", read_int},
    {"as_float", "as_floats", read_float},
    {"as_bool", "as_bools", read_bool},
    {"as_complex", NULL, read_complex},
    {"as_none", NULL, read_none},
    {"as_name", NULL, read_name},
    {"as_string", "as_strings", read_string},
    {"as_sym_int", "as_sym_ints", read_argument},
    {"as_sym_bool", "as_sym_bools", read_argument},
    {"as_sym_float", "as_sym_floats", read_argument},
    {"as_optional_tensor", "as_optional_tensors", read_argument},
    {"as_scalar_type", NULL, read_dtype},
    {"as_layout", NULL, read_layout_argument},
    {"as_memory_format", NULL, read_memory_format},
    {"as_device", NULL, read_device},
};

Arg read_argument(const Scope *scope, const Json *argument) {
    const Json *variant = json_variant(argument);
    for (int i = 0; i < COUNT_OF(variants); i++) {
        if (json_has_key(variant, variants[i].one)) {
            return variants[i].read(scope, variant);
        }
        if (variants[i].many && json_has_key(variant, variants[i].many)) {
            return read_list(scope, variant, variants[i].read);
        }
    }
    fail(PF_UNSUPPORTED, "an argument of the kind %s is not supported: %.200s",
         json_key(scope->scratch, variant), json_source(scope->scratch, variant));
}
