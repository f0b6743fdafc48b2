#include "api/compiler/model.h"

#include "api/runtime/call.h"
#include "api/runtime/shared_device.h"
#include "compiler/pipeline.h"
#include "compiler/shared_state.h"
#include "frontend/archive.h"
#include "frontend/json.h"
#include "runtime/matmul.h"
#include "runtime/tensors.h"

typedef struct ReadingMembers {
    const pf_member *members;
    size_t count;
    pf_model **model;
} ReadingMembers;

typedef struct ReadingSibling {
    Arena *arena;
    pf_model *model;
} ReadingSibling;

typedef struct Optimizing {
    pf_model *model;
    const pf_options *options;
    char **statistics;
    Arena *unfinished; /* the new graph's, until the model takes it */
} Optimizing;

typedef struct SavingModel {
    const pf_model *model;
    const char *path;
} SavingModel;

typedef struct Tagging {
    pf_model *model;
    size_t node;
    const char *json;
} Tagging;

static bool takes_input(const Program *program) {
    EACH(input, program->graph->inputs)
        if (input->kind == INPUT_USER) {
            return true;
        }
    return false;
}

static void add_samples(pf_tensors *inputs, const pf_model *model) {
    Arena *scratch = arena_new(inputs->arena);
    NamedTensors samples = archive_sample_inputs(scratch, model->program);
    if (samples.count == 0 && takes_input(model->program)) {
        fail(PF_BAD_INPUT, "the archive holds no sample inputs; give the inputs yourself");
    }
    EACH(sample, samples)
        tensors_add_copy(inputs, sample->name, &sample->tensor);
    arena_free(scratch);
}

Device *open_device(Arena *arena, const pf_options *options) {
    Device *device = device_for_options(arena, options);
    if (options->matmul != PF_MATMUL_GENERATED) {
        matmul_open(device);
    }
    return device;
}

static ArchiveSource source_of(const pf_model *model) {
    ArchiveSource source = {.members = model->members, .member_count = model->member_count};
    for (size_t i = 0; i < model->member_count; i++) {
        source.bytes.size += model->members[i].bytes;
    }
    return model->mapping ? (ArchiveSource){model->mapping->bytes, true} : source;
}

static void select_program(Arena *arena, pf_model *model, const char *name) {
    const ArchiveSource source = source_of(model);
    model->program = archive_parse_program(arena, &source, name);
    const NodeList nodes = list_nodes(arena, model->program);
    model->nodes = nodes.items;
    model->node_count = nodes.count;
    model->weights = (Names){0};
    EACH(input, model->program->graph->inputs)
        if (input->target && input->value->uses) {
            PUSH(arena, model->weights, input->target);
        }
}

static void read_sibling(void *data) {
    const ReadingSibling *call = data;
    select_program(call->arena, call->model, call->model->selected);
}

const pf_model *model_sibling(Arena *arena, const pf_model *model, const char *name,
                              const Listener *listener) {
    if (name == model->selected) {
        return model;
    }
    pf_model *sibling = arena_copy(arena, model, 1, sizeof *model);
    sibling->selected = name;
    pf_error *error = guard(read_sibling, &(ReadingSibling){arena, sibling});
    if (error && model->selected && pf_error_status(error) == PF_UNSUPPORTED) {
        pf_error_free(error);
        tell(listener, arena, PF_MESSAGE_NOTICE,
             "leaving out the program '%s', which is not supported; --program tells why", name);
        return NULL;
    }
    if (error) {
        fail_with(error);
    }
    return sibling;
}

void find_buffers_written_in(Map *names, const pf_model *model) {
    for (int i = 0; model->programs.count > 1 && i < model->programs.count; i++) {
        Arena *scratch = arena_new(names->arena);
        const pf_model *sibling =
            model_sibling(scratch, model, model->programs.items[i], &(Listener){0});
        if (sibling) {
            find_written_buffers(names, sibling->program);
        }
        arena_free(scratch);
    }
}

static Executable *compile_graph(Device *device, const pf_model *model, const pf_options *options,
                                 Map *written) {
    if (options->matmul != PF_MATMUL_GENERATED) {
        matmul_open(device);
    }
    Arena *scratch = arena_new(device->arena);
    Program *program = program_copy(scratch, model->program);
    if (options->state_group) {
        find_buffers_written_in(written, model);
    }
    keep_as_state(program, written);
    Executable *executable = pipeline_compile(program, device, options);
    arena_free(scratch);
    return executable;
}

void model_read_archive(pf_model *model) {
    static const ModelKind archive = {select_program, add_samples, NULL, compile_graph,
                                      describe_graph};
    const ArchiveSource source = source_of(model);
    model->kind = &archive;
    model->programs = archive_program_names(model->arena, &source);
}

static void read_members(Arena *arena, void *data) {
    const ReadingMembers *call = data;
    NEED(call->members);
    NEED(call->model);
    pf_member *members = arena_copy(arena, call->members, call->count, sizeof *members);
    for (pf_member *member = members; member < members + call->count; member++) {
        NEED(member->name);
        if (member->bytes) {
            NEED(member->data);
        }
        member->name = string_copy(arena, member->name);
    }
    pf_model *model = NEW(arena, pf_model);
    *model = (pf_model){.arena = arena, .members = members, .member_count = call->count};
    model_read(model);
    *call->model = model;
}

pf_error *pf_model_from_members(const pf_member *members, size_t count, pf_model **model) {
    CLEAR_RESULT(model);
    return api_create(read_members, &(ReadingMembers){members, count, model});
}

Program *model_graph(const pf_model *model) {
    NEED(model);
    if (model->file) {
        fail_without_graph();
    }
    model_check_selected(model);
    return model->program;
}

static void optimize(Arena *scratch, void *data) {
    Optimizing *call = data;
    const Program *old = model_graph(call->model);
    pf_options options = read_options(call->options);
    model_hold(scratch, call->model);
    /* The old graph stays, since the new one shares its constants. */
    call->unfinished = arena_new(call->model->arena);
    Program *program = program_copy(call->unfinished, old);
    Text statistics = {.arena = scratch};
    pipeline_optimize(program, &options, &statistics);
    model_check_unchanged(call->model);
    NodeList nodes = list_nodes(call->unfinished, program);
    if (call->statistics) {
        *call->statistics = give_text(&statistics);
    }
    call->model->program = program;
    call->model->nodes = nodes.items;
    call->model->node_count = nodes.count;
    call->unfinished = NULL;
}

pf_error *pf_model_optimize(pf_model *model, const pf_options *options, char **statistics) {
    CLEAR_RESULT(statistics);
    Optimizing call = {model, options, statistics, NULL};
    pf_error *error = api_call_with_scratch(optimize, &call);
    arena_free(call.unfinished);
    return error;
}

static void save(Arena *scratch, void *data) {
    const SavingModel *call = data;
    NEED(call->path);
    model_hold(scratch, call->model);
    archive_write(scratch, model_graph(call->model), call->path);
    model_check_unchanged(call->model);
}

pf_error *pf_model_save(const pf_model *model, const char *path) {
    return api_call_with_scratch(save, &(SavingModel){model, path});
}

size_t pf_model_node_count(const pf_model *model) {
    return model ? (size_t)model->node_count : 0;
}

const char *pf_model_node_name(const pf_model *model, size_t node) {
    return node < pf_model_node_count(model) ? model->nodes[node]->name : NULL;
}

const char *pf_model_tag(const pf_model *model, size_t node) {
    if (model && model->selected && node == PF_GRAPH) {
        return model->program ? model->program->custom : model->pfx->tag;
    }
    return node < pf_model_node_count(model) ? model->nodes[node]->meta->custom : NULL;
}

static void check_json(Arena *scratch, const char *json) {
    Context context;
    context_enter(&context, "the tag", NULL);
    json_check(scratch, json_parse_string(scratch, json));
    context_leave(&context);
}

static void set_tag(Arena *scratch, void *data) {
    const Tagging *call = data;
    Program *program = model_graph(call->model);
    if (call->node != PF_GRAPH && call->node >= pf_model_node_count(call->model)) {
        fail(PF_USAGE, "there is no node %zu; the model has %zu", call->node,
             pf_model_node_count(call->model));
    }
    if (call->json) {
        check_json(scratch, call->json);
    }
    if (call->node == PF_GRAPH) {
        program->custom = string_copy(program->arena, call->json);
        return;
    }
    Node *node = call->model->nodes[call->node];
    node->meta = meta_with_custom(program->arena, node->meta, call->json);
}

pf_error *pf_model_set_tag(pf_model *model, size_t node, const char *json) {
    return api_call_with_scratch(set_tag, &(Tagging){model, node, json});
}
