/* From an archive's bytes to a program. */
#include "frontend/reader.h"

static void check_schema(const Json *top) {
    const Json *version = json_get(top, "schema_version"); /* at first it was a plain number */
    check_schema_version(json_int(*version->text == '{' ? json_get(version, "major") : version));
}

static void keep_extras(const Reader *reader, const Json *top, const Json *module) {
    ArchiveExtras *extras = reader->extras;
    Arena *arena = reader->program->arena;
    const Container *container = reader->container;
    extras->zip = container->zip;
    extras->name = container->name;
    extras->extra_folder = container->extra_folder;
    extras->samples = container->samples && container->samples->size ? container->samples : NULL;
    extras->stored.arena = extras->trainable.arena = extras->found_ranges.arena = arena;

    const Json *version = json_find(top, "torch_version");
    extras->facts.torch_version = version ? json_string(arena, version) : NULL;
    extras->opset = json_source(arena, json_find(top, "opset_version"));
    extras->verifiers = json_source(arena, json_find(top, "verifiers"));
    extras->guards = json_source(arena, json_find(top, "guards_code"));
    EACH_JSON(field, json_find(module, "metadata")) {
        const char *value = json_string(arena, field);
        if (json_has_key(field, "custom")) {
            reader->program->custom = *value ? value : NULL;
        } else {
            PUSH(arena, extras->metadata, {json_key(arena, field), value});
        }
    }
}

Program *archive_parse_program(Arena *parent, const ArchiveSource *source, const char *name) {
    Arena *arena = arena_for_file(parent, source->bytes.size);
    Arena *scratch = arena_new(arena);
    Container container = container_open(arena, scratch, source, name);
    Bytes text = zip_read(container.zip, container.program);
    const Json *top = json_parse(scratch, text);
    check_schema(top);

    Reader reader = {.program = program_new(arena),
                     .extras = NEW(arena, ArchiveExtras),
                     .container = &container,
                     .scratch = scratch,
                     .ranges = {.arena = scratch},
                     .symbols = {.arena = scratch},
                     .expressions = {.arena = scratch},
                     .spellings = {.arena = scratch},
                     .types = {.arena = scratch}};
    reader.program->extras = reader.extras;
    const Json *module = json_get(top, "graph_module"), *graph = json_get(module, "graph");
    check_operators(&reader, graph);
    keep_extras(&reader, top, module);

    const Json *ranges = json_find(top, "range_constraints");
    EACH_JSON(range, ranges) {
        map_put_name(&reader.ranges, json_key(scratch, range), (void *)range);
    }
    Scope scope = scope_open(&reader, reader.program->graph, graph);
    read_inputs(&scope, module);
    read_ranges(&reader, ranges);
    read_guards(&reader, json_find(top, "guards_code"));
    read_nodes(&scope, graph);
    read_outputs(&scope, module);
    reader.extras->modules =
        read_module_calls(scratch, scope.graph, json_get(module, "module_call_graph"));

    if (zip_is_mapped(container.zip, container.program)) {
        file_release_pages(text);
    }
    arena_free(scratch);
    return reader.program;
}

void archive_check_weights(const Program *program) {
    if (program->extras) {
        zip_check_what_was_read(program->extras->zip);
    }
}

ArchiveFacts archive_facts(const Program *program) {
    return program->extras ? program->extras->facts : (ArchiveFacts){0};
}
