/* Usage: seeds FOLDER ARCHIVE...
 * Turns archives into inputs for the targets `archive`, `graph` and `pickle`, under FOLDER. */
#include "frontend/archive.h"
#include "frontend/cursor.h"
#include "frontend/zip.h"
#include "ir/args.h"

#include <stdio.h>
#include <string.h>

typedef struct Seeding {
    Arena *arena;
    const char *folder, *path;
    int number;
} Seeding;

typedef struct Sketcher {
    Text text;
    const Program *program;
    int *numbers; /* by value id */
} Sketcher;

static void save(const Seeding *seeding, const char *target, const Text *text) {
    const char *folder = string_printf(seeding->arena, "%s/%s", seeding->folder, target);
    directory_create(seeding->arena, folder);
    NewFile *file = file_create(
        seeding->arena, string_printf(seeding->arena, "%s/seed-%d", folder, seeding->number));
    file_write(file, text->data, text->length);
    file_commit(file);
}

static void print_bundle(Text *text, Bytes bytes, const char *mark) {
    Zip *zip = zip_open(text->arena, bytes, false);
    EACH(member, zip->members) {
        text_printf(text, "%s%s%s\n", member == zip->members.items ? "" : "\n", mark, member->name);
        const Bytes contents = zip_read(zip, member);
        if (zip_has_signature(contents)) {
            print_bundle(text, contents, "+++ ");
        } else {
            text_append(text, contents.data, contents.size);
        }
    }
}

static void print_size(Sketcher *s, Size size) {
    text_printf(&s->text, " ");
    for (const char *at = size_string(s->text.arena, size); *at; at++) {
        text_append(&s->text, at, *at != ' ');
    }
}

static void print_arg(Sketcher *s, Arg arg) {
    switch (arg.kind) {
    case ARG_VALUE: text_printf(&s->text, " %%%d", s->numbers[arg.value->id]); break;
    case ARG_BOOL: text_printf(&s->text, size_is(arg.size, 0) ? " False" : " True"); break;
    case ARG_INT:
    case ARG_MEMORY_FORMAT: print_size(s, arg.size); break;
    case ARG_FLOAT: text_printf(&s->text, " %#.3g", arg.real); break;
    case ARG_STRING: text_printf(&s->text, " '%s'", arg.string); break;
    case ARG_DTYPE: text_printf(&s->text, " %s", dtype_name(arg.dtype)); break;
    case ARG_GRAPH: text_printf(&s->text, " @"); break;
    case ARG_INTS:
    case ARG_LIST:
        text_printf(&s->text, " [");
        for (int i = 0; i < (arg.kind == ARG_INTS ? arg.ints.count : arg.list.count); i++) {
            print_arg(s, arg.kind == ARG_INTS ? arg_size(arg.ints.items[i]) : arg.list.items[i]);
        }
        text_printf(&s->text, " ]");
        break;
    default: text_printf(&s->text, " None");
    }
}

static void print_graph(Sketcher *s, const Graph *graph) {
    int count = 0;
    EACH(input, graph->inputs) {
        if (input->value) {
            s->numbers[input->value->id] = count++;
            text_printf(&s->text, "%s %s",
                        input->kind == INPUT_BUFFER ? "buffer"
                        : input->target             ? "weight"
                                                    : "input",
                        dtype_name(input->value->dtype));
            print_arg(s, arg_shape(&input->value->shape));
            text_printf(&s->text, "\n");
        }
    }
    EACH_NODE(node, graph) {
        EACH_SUBGRAPH(arg, node) {
            text_printf(&s->text, "{\n");
            print_graph(s, arg->graph);
            text_printf(&s->text, "}");
            EACH(output, arg->graph->outputs) {
                print_arg(s, *output->arg);
            }
            text_printf(&s->text, "\n");
        }
        text_printf(&s->text, "%s", node_target(s->text.arena, node));
        for (int i = 0; i < node->arg_count; i++) {
            print_arg(s, node->args[i]);
        }
        text_printf(&s->text, "\n");
        EACH(result, node->results) {
            s->numbers[(*result)->id] = count++;
        }
    }
}

static void save_sketch(const Seeding *seeding, const Program *program) {
    Arena *arena = seeding->arena;
    Sketcher s = {{.arena = arena}, program, NEW_ARRAY(arena, int, program->value_count)};
    int count = 0;
    EACH(symbol, program->symbols) {
        ((Symbol *)*symbol)->name = string_printf(arena, "s%d", count++);
        text_printf(&s.text, "size %lld %lld\n", (long long)(*symbol)->range.min,
                    (long long)(*symbol)->range.max);
    }
    print_graph(&s, program->graph);
    save(seeding, "graph", &s.text);
}

static void sow(void *data) {
    Seeding *seeding = data;
    Arena *arena = seeding->arena = arena_new(NULL);
    const Bytes bytes = file_read(arena, seeding->path);
    Text archive = {.arena = arena}, pickle = {.arena = arena};
    print_bundle(&archive, bytes, "--- ");
    save(seeding, "archive", &archive);
    Zip *zip = zip_open(arena, bytes, false);
    EACH(member, zip->members) {
        if (!pickle.length && zip_has_signature(zip_read(zip, member))) {
            print_bundle(&pickle, zip_read(zip, member), "--- ");
            save(seeding, "pickle", &pickle);
        }
    }
    save_sketch(seeding, archive_parse(arena, bytes, false));
}

int main(int count, char **words) {
    for (int i = 2; i < count; i++) {
        Seeding seeding = {NULL, words[1], words[i], i - 1};
        pf_error *error = guard(sow, &seeding);
        if (error) {
            fprintf(stderr, "%s: %s\n", words[i], pf_error_message(error));
        }
        pf_error_free(error);
        arena_free(seeding.arena);
    }
    return 0;
}
