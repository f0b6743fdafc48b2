#include "frontend/module_calls.h"

/* A pass may give a freed name to another value, so a name is known with its maker. */
static void find_makers(Map *makers, const Graph *graph) {
    if (makers->count) {
        return;
    }
    EACH(input, graph->inputs) {
        map_put_name(makers, input->name, (void *)input->name);
    }
    EACH_NODE(node, graph) {
        EACH(result, node->results) {
            map_put_name(makers, (*result)->name, (void *)node->meta->name);
        }
    }
}

static void note_values(Arena *arena, ModuleCall *call, const Map *makers, const Json *arguments) {
    EACH_JSON(argument, arguments) {
        const Json *variant = json_variant(argument), *json = json_find(variant, "name");
        json = json ? json : json_find(variant, "as_name");
        if (json) {
            const char *name = json_string(arena, json);
            PUSH(arena, call->values, {name, map_get_name(makers, name)});
        }
    }
}

ModuleCalls read_module_calls(Arena *scratch, const Graph *graph, const Json *entries) {
    Arena *arena = graph->arena;
    Map makers = {.arena = scratch};
    ModuleCalls calls = {0};
    EACH_JSON(entry, entries) {
        if (entry == entries + 1) {
            continue;
        }
        const Json *signature = json_find(entry, "signature");
        ModuleCall call = {json_string(arena, json_get(entry, "fqn")),
                           json_source(arena, signature)};
        if (signature) {
            find_makers(&makers, graph);
            note_values(arena, &call, &makers, json_get(signature, "inputs"));
            note_values(arena, &call, &makers, json_get(signature, "outputs"));
        }
        PUSH(arena, calls, call);
    }
    return calls;
}

static bool still_holds(const ModuleCall *call, Map *makers, const Graph *graph) {
    EACH(value, call->values) {
        find_makers(makers, graph);
        if (!value->value || !string_equal(value->value, map_get_name(makers, value->key))) {
            return false;
        }
    }
    return call->signature != NULL;
}

void write_module_calls(Text *text, const Graph *graph, ModuleCalls calls) {
    Map makers = {.arena = text->arena};
    EACH(call, calls) {
        text_printf(text, ",{\"fqn\":");
        json_print_string(text, call->path);
        text_printf(text, ",\"signature\":%s}",
                    still_holds(call, &makers, graph) ? call->signature : "null");
    }
}
