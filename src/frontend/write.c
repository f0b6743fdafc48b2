/* From a program to an archive: its signature, its tensors and its other members. */
#include "frontend/writer.h"

#include "frontend/container.h"
#include "frontend/cursor.h"

#include <string.h>
#include <xxhash.h>

#define TOP "archive/"

static void write_field(Text *text, const char *key, const char *string) {
    json_print_key(text, key);
    json_print_string(text, string);
}

static void write_json_field(Text *text, const char *key, const char *json, const char *fallback) {
    json_print_key(text, key);
    text_printf(text, "%s", json ? json : fallback);
}

static void open_spec(Text *text, const char *kind) {
    json_separate(text);
    text_printf(text, "{\"%s\":{", kind);
}

static void write_input_spec(Writer *writer, Text *text, const Input *input) {
    static const char *const kinds[] = {[INPUT_USER] = "user_input",
                                        [INPUT_SPECIALISED] = "constant_input",
                                        [INPUT_PARAMETER] = "parameter",
                                        [INPUT_BUFFER] = "buffer",
                                        [INPUT_CONSTANT] = "tensor_constant"};
    open_spec(text, kinds[input->kind]);
    if (input->kind == INPUT_USER) {
        write_json_field(text, "arg", value_argument(writer, input->value), NULL);
    } else if (input->kind == INPUT_SPECIALISED) {
        write_field(text, "name", input->name);
        write_json_field(text, "value", literal_argument(writer->arena, &input->literal), NULL);
    } else {
        json_print_key(text, "arg");
        write_name(text, "name", input->name);
        write_field(text, string_printf(writer->arena, "%s_name", kinds[input->kind]),
                    input->target);
    }
    if (input->kind == INPUT_BUFFER) {
        write_json_field(text, "persistent", input->persistent ? "true" : "false", NULL);
    }
    text_printf(text, "}}");
}

static void write_mutation_spec(Writer *writer, Text *text, const Output *output) {
    const Input *input = writer->program->graph->inputs.items;
    while (input->value != output->mutated) {
        input++;
    }
    if (input->kind == INPUT_CONSTANT) {
        fail(PF_UNSUPPORTED,
             "the program writes to the constant %s, which a functional archive cannot say; "
             "register it as a buffer",
             input->target);
    }
    const char *kind = input->kind == INPUT_USER     ? "user_input"
                       : input->kind == INPUT_BUFFER ? "buffer"
                                                     : "parameter";
    open_spec(text, string_printf(writer->arena, "%s_mutation", kind));
    json_print_key(text, "arg");
    write_name(text, "name", writer->names[output->arg->value->id]);
    write_field(text, string_printf(writer->arena, "%s_name", kind),
                input->target ? input->target : input->name);
}

static void write_signature(Writer *writer, Text *text, const char **outputs) {
    const Graph *graph = writer->program->graph;
    text_printf(text, ",\"signature\":{\"input_specs\":[");
    EACH(input, graph->inputs) {
        write_input_spec(writer, text, input);
    }
    text_printf(text, "],\"output_specs\":[");
    for (int i = 0; i < graph->outputs.count; i++) {
        if (graph->outputs.items[i].kind == OUTPUT_MUTATION) {
            write_mutation_spec(writer, text, &graph->outputs.items[i]);
        } else {
            open_spec(text, "user_output");
            write_json_field(text, "arg", outputs[i], NULL);
        }
        text_printf(text, "}}");
    }
    text_printf(text, "]}");
}

#define TUPLE_OF "{\"type\":\"builtins.tuple\",\"context\":\"null\",\"children_spec\":["

static const char *flat_tuple(Arena *arena, int count) {
    Text text = {.arena = arena};
    text_printf(&text, TUPLE_OF);
    for (int i = 0; i < count; i++) {
        text_printf(&text, "%s{\"type\":null,\"context\":null,\"children_spec\":[]}", i ? "," : "");
    }
    text_printf(&text, "]}");
    return text_string(&text);
}

/* For a program that came from no archive. */
static const ArchiveExtras *flat_extras(Arena *arena, const Graph *graph) {
    int inputs = 0, outputs = 0;
    EACH(input, graph->inputs) {
        inputs += !input->target;
    }
    EACH(output, graph->outputs)
        outputs += output->kind == OUTPUT_USER;
    ArchiveExtras *extras = NEW(arena, ArchiveExtras);
    extras->facts.input_tree = string_printf(
        arena,
        "[1," TUPLE_OF "%s,{\"type\":\"builtins.dict\",\"context\":\"[]\",\"children_spec\":[]}]}]",
        flat_tuple(arena, inputs));
    extras->facts.output_tree = string_printf(arena, "[1,%s]", flat_tuple(arena, outputs));
    return extras;
}

static void write_modules(const ArchiveExtras *extras, const Graph *graph, Text *text) {
    text_printf(text, ",\"module_call_graph\":[{\"fqn\":\"\",\"signature\":"
                      "{\"inputs\":[],\"outputs\":[]");
    write_field(text, "in_spec", extras->facts.input_tree);
    write_field(text, "out_spec", extras->facts.output_tree);
    write_json_field(text, "forward_arg_names", extras->facts.argument_names, "null");
    text_printf(text, "}}");
    write_module_calls(text, graph, extras->modules);
    text_printf(text, "]");
}

static Bytes write_program(Writer *writer) {
    const Program *program = writer->program;
    const ArchiveExtras *extras = writer->extras;
    Text text = {.arena = writer->arena};
    EACH(range, extras->ranges) {
        write_json_field(&writer->ranges, range->key, range->value, NULL);
    }
    name_input_symbols(writer);

    text_printf(&text, "{\"graph_module\":{\"graph\":");
    write_signature(writer, &text, write_graph(writer, &text, program->graph, false));
    write_modules(extras, program->graph, &text);
    write_metadata(&text, extras->metadata.items, extras->metadata.count, program->custom);
    write_json_field(&text, "treespec_namedtuple_fields", extras->facts.named_tuples, "{}");
    text_printf(&text, "},\"schema_version\":{\"major\":8,\"minor\":14}");
    text_printf(&text, ",\"range_constraints\":{%s}", text_string(&writer->ranges));
    write_json_field(&text, "opset_version", extras->opset, "{\"aten\":10}");
    write_json_field(&text, "verifiers", program->functional ? "[\"ATEN\"]" : extras->verifiers,
                     "[\"TRAINING\"]");
    write_json_field(&text, "guards_code", extras->guards, "[]");
    if (extras->facts.torch_version) {
        write_field(&text, "torch_version", extras->facts.torch_version);
    }
    text_printf(&text, "}");
    return (Bytes){(const uint8_t *)text.data, text.length};
}

static void add_member(ZipWriter *zip, const char *name, Bytes contents) {
    zip_add(zip, name, (Bytes){0}, contents);
}

/* What the archive holds beside the program that is being written. */
typedef struct OtherPrograms {
    const char *own_name;
    Map names;    /* of their members */
    Map contents; /* those names, by the hash of what the members hold */
} OtherPrograms;

static OtherPrograms copy_other_programs(const Writer *writer, ZipWriter *zip) {
    const ArchiveExtras *extras = writer->extras;
    OtherPrograms others = {"model", {.arena = writer->arena}, {.arena = writer->arena}};
    const KeptMembers kept =
        extras->zip ? container_other_programs(writer->arena, extras->zip, extras->name)
                    : (KeptMembers){0};
    EACH(each, kept) {
        Arena *scratch = arena_new(writer->arena);
        const Bytes contents = zip_read_into(scratch, extras->zip, each->member);
        const XXH128_hash_t hash = XXH3_128bits(contents.data, contents.size);
        add_member(zip, string_printf(writer->arena, TOP "%s", each->name), contents);
        map_put_name(&others.names, each->name, (void *)each->name);
        *map_slot(&others.contents, &hash, sizeof hash) = (void *)each->name;
        others.own_name = extras->name;
        arena_free(scratch);
    }
    return others;
}

/* Another program's file with these contents, or NULL. Each is given out once, since tensors of one
 * program that share a file are tied. */
static const char *claim_equal_file(OtherPrograms *others, const char *folder, Bytes contents) {
    if (!others->contents.count) {
        return NULL;
    }
    const XXH128_hash_t hash = XXH3_128bits(contents.data, contents.size);
    void **slot = map_slot(&others->contents, &hash, sizeof hash);
    const char *name = *slot;
    if (!name || !string_starts_with(name, folder)) {
        return NULL;
    }
    *slot = NULL;
    return name + strlen(folder);
}

typedef struct Store {
    const char *kind, *file_stem;
    Map files; /* by storage, so that tied tensors stay tied */
    int file_count;
    Text config;
} Store;

static const char *write_storage(const Writer *writer, ZipWriter *zip, Store *store,
                                 OtherPrograms *others, const Tensor *tensor) {
    const StoredInput *stored = find_stored(writer, tensor);
    const uintptr_t key[] = {stored ? (uintptr_t)stored->storage.data : 0, tensor->dtype};
    const char *file = stored ? map_get(&store->files, key, sizeof key) : NULL;
    if (file) {
        return file;
    }
    Arena *scratch = arena_new(writer->arena);
    const char *folder = string_printf(scratch, "data/%s/", store->kind);
    const Bytes contents =
        stored ? stored->storage
               : (Bytes){tensor_densify(scratch, tensor).data, tensor_bytes(tensor)};
    file = claim_equal_file(others, folder, contents);
    while (!file) {
        file = string_printf(writer->arena, "%s_%d", store->file_stem, store->file_count++);
        if (map_get_name(&others->names, string_printf(scratch, "%s%s", folder, file))) {
            file = NULL;
        } else {
            add_member(zip, string_printf(scratch, TOP "%s%s", folder, file), contents);
        }
    }
    *map_slot(&store->files, key, sizeof key) = (void *)file;
    arena_free(scratch);
    tensor_release_pages(tensor);
    return file;
}

static void write_tensors(Writer *writer, ZipWriter *zip, OtherPrograms *others) {
    Arena *arena = writer->arena;
    Store stores[] = {{"weights", "weight", {.arena = arena}, 0, {.arena = arena}},
                      {"constants", "tensor", {.arena = arena}, 0, {.arena = arena}}};
    EACH(input, writer->program->graph->inputs) {
        if (!input->target) {
            continue;
        }
        bool is_parameter = input->kind == INPUT_PARAMETER;
        Store *store =
            &stores[!is_parameter && !(input->kind == INPUT_BUFFER && input->persistent)];
        Text *config = &store->config;
        json_print_key(config, input->target);
        text_printf(config, "{");
        write_field(config, "path_name",
                    write_storage(writer, zip, store, others, input->value->data));
        text_printf(config, ",\"is_param\":%s,\"use_pickle\":false",
                    is_parameter ? "true" : "false");
        json_print_key(config, "tensor_meta");
        write_tensor_type(writer, config, input->value);
        text_printf(config, "}");
    }
    for (const Store *store = stores; store < stores + COUNT_OF(stores); store++) {
        add_member(zip,
                   string_printf(arena, TOP "data/%s/%s_%s_config.json", store->kind,
                                 others->own_name, store->kind),
                   bytes_of_string(
                       string_printf(arena, "{\"config\":{%s}}", text_string(&store->config))));
    }
}

static void copy_members(const Writer *writer, ZipWriter *zip, const char *name) {
    const ArchiveExtras *extras = writer->extras;
    add_member(zip, string_printf(writer->arena, TOP "data/sample_inputs/%s.pt", name),
               extras->samples ? zip_read_into(writer->arena, extras->zip, extras->samples)
                               : (Bytes){0});
    if (!extras->zip) {
        return;
    }
    EACH(member, extras->zip->members) {
        if (string_starts_with(member->name, extras->extra_folder)) {
            add_member(zip,
                       string_printf(writer->arena, TOP "extra/%s",
                                     member->name + strlen(extras->extra_folder)),
                       zip_read_into(writer->arena, extras->zip, member));
        }
    }
}

void archive_write(Arena *arena, const Program *program, const char *path) {
    static const MetaField markers[] = {{TOP "archive_format", "pt2"},
                                        {TOP "archive_version", "0"},
                                        {TOP ".data/version", "6\n"},
                                        {TOP "byteorder", "little"}};
    archive_check_weights(program);
    Arena *scratch = arena_new_limited(arena, arena_limit(program->arena));
    Writer writer = {.arena = scratch,
                     .program = program,
                     .extras =
                         program->extras ? program->extras : flat_extras(scratch, program->graph),
                     .expressions = {.arena = scratch},
                     .ranges = {.arena = scratch},
                     .names = NEW_ARRAY(scratch, const char *, program->value_count),
                     .row_major = NEW_ARRAY(scratch, bool, program->value_count)};
    Bytes json = write_program(&writer);
    ZipWriter *zip = zip_create(scratch, path);
    for (int i = 0; i < COUNT_OF(markers); i++) {
        add_member(zip, markers[i].key, bytes_of_string(markers[i].value));
    }
    OtherPrograms others = copy_other_programs(&writer, zip);
    add_member(zip, string_printf(scratch, TOP "models/%s.json", others.own_name), json);
    write_tensors(&writer, zip, &others);
    copy_members(&writer, zip, others.own_name);
    zip_commit(zip);
    arena_free(scratch);
}
