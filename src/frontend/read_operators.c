/* Which operator a node calls, and the check that Portfire knows all of an archive's. */
#include "frontend/reader.h"

#include <string.h>

const char *read_target(Arena *arena, const Json *node) {
    const char *target = json_string(arena, json_get(node, "target"));
    return target + (string_starts_with(target, "torch.ops.") ? strlen("torch.ops.") : 0);
}

const Op *find_op(const Reader *reader, const char *target, bool *in_place) {
    const Op *op = program_find_op(reader->program, target, in_place);
    const char *const endings[][2] = {{".out", ".Tensor"}, {".out", ".default"}, {"_out", ""}};
    for (int i = 0; !op && i < COUNT_OF(endings); i++) {
        if (string_ends_with(target, endings[i][0])) {
            int stem = (int)(strlen(target) - strlen(endings[i][0]));
            op = program_find_op(
                reader->program,
                string_printf(reader->scratch, "%.*s%s", stem, target, endings[i][1]), in_place);
        }
    }
    return op;
}

Meta *read_meta(Arena *arena, const Json *node) {
    const Json *json = json_find(node, "metadata");
    MetaField *fields = NEW_ARRAY(arena, MetaField, json ? json->count : 0);
    Meta *meta = NEW(arena, Meta);
    *meta = (Meta){.op = read_target(arena, node), .fields = fields};
    EACH_JSON(field, json) {
        const char *value = json_string(arena, field);
        if (json_has_key(field, "custom")) {
            meta->custom = *value ? value : NULL;
        } else {
            fields[meta->field_count++] = (MetaField){json_key(arena, field), value};
        }
    }
    return meta;
}

const char *describe_node(Arena *arena, const Json *node) {
    return meta_describe(arena, read_meta(arena, node), NULL);
}

typedef struct TargetUses {
    const Json *first;
    int count;
} TargetUses;

typedef struct OperatorSurvey {
    Reader *reader;
    Map by_target;
    VEC(TargetUses *) missing;
    int node_count;
} OperatorSurvey;

static void survey_target(OperatorSurvey *survey, const Json *node) {
    Arena *arena = survey->reader->scratch;
    const Json *target = json_get(node, "target");
    TargetUses *entry = map_get(&survey->by_target, target->text, target->length);
    if (!entry) {
        entry = NEW(arena, TargetUses);
        entry->first = node;
        *map_slot(&survey->by_target, target->text, target->length) = entry;
        bool in_place;
        const char *name = read_target(arena, node);
        if (!find_op(survey->reader, name, &in_place) && !is_inner_tensor_access(name)) {
            PUSH(arena, survey->missing, entry);
        }
    }
    entry->count++;
}

static void survey_graph(OperatorSurvey *survey, const Json *graph, int depth) {
    if (depth > MAX_GRAPH_DEPTH) {
        fail(PF_UNSUPPORTED, "subgraphs nest deeper than the limit of %d", MAX_GRAPH_DEPTH);
    }
    EACH_JSON(node, json_get(graph, "nodes")) {
        if (++survey->node_count > MAX_NODES) {
            fail(PF_UNSUPPORTED, "the graph has more than the limit of %d nodes", MAX_NODES);
        }
        survey_target(survey, node);
        EACH_JSON(input, json_get(node, "inputs")) {
            const Json *subgraph = json_find(json_get(input, "arg"), "as_graph");
            if (subgraph) {
                survey_graph(survey, json_get(subgraph, "graph"), depth + 1);
            }
        }
    }
}

void check_operators(Reader *reader, const Json *graph) {
    OperatorSurvey survey = {reader, {.arena = reader->scratch}};
    survey_graph(&survey, graph, 0);
    if (!survey.missing.count) {
        return;
    }
    Text list = {.arena = reader->scratch};
    EACH(entry, survey.missing) {
        text_printf(&list, "\n  %s", describe_node(reader->scratch, (*entry)->first));
        if ((*entry)->count > 1) {
            text_printf(&list, ", and %d more", (*entry)->count - 1);
        }
    }
    fail(PF_UNSUPPORTED,
         "%d operator%s not supported:%s\nrewrite those lines, or try run_decompositions() before "
         "saving; `portfire inspect --ops` lists what is supported, and --plugin adds custom "
         "operators",
         survey.missing.count, survey.missing.count == 1 ? " is" : "s are", text_string(&list));
}
