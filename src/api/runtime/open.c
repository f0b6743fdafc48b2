/* What works on a model of either kind: an archive, or a file that was compiled ahead of time. */
#include "api/runtime/call.h"
#include "api/runtime/model.h"
#include "runtime/tensors.h"

typedef struct LoadingModel {
    const char *path;
    pf_model **model;
} LoadingModel;

typedef struct Sampling {
    const pf_model *model;
    pf_tensors **inputs;
} Sampling;

typedef struct DescribingModel {
    const pf_model *model;
    pf_view view;
    const pf_options *options;
    char **text;
} DescribingModel;

void model_hold(Arena *holder, const pf_model *model) {
    NEED(model);
    file_hold(holder, model->mapping->file);
}

void model_check_unchanged(const pf_model *model) {
    file_check_unchanged(model->mapping->file);
}

static void load(Arena *arena, void *data) {
    const LoadingModel *call = data;
    NEED(call->path);
    NEED(call->model);
    pf_model *model = NEW(arena, pf_model);
    model->arena = arena;
    model->path = string_copy(arena, call->path);
    model->mapping = mapping_open(arena, call->path);
    Arena *holder = arena_new(arena);
    model_hold(holder, model);
    Context context;
    context_enter(&context, NULL, call->path);
    if (pfx_is_one(model->mapping->bytes)) {
        model_read_pfx(model);
    } else {
        model_read_archive(model);
    }
    context_leave(&context);
    arena_free(holder);
    *call->model = model;
}

pf_error *pf_model_load(const char *path, pf_model **model) {
    CLEAR_RESULT(model);
    return api_create(load, &(LoadingModel){path, model});
}

void pf_model_free(pf_model *model) {
    if (model) {
        arena_free(model->arena);
    }
}

static void take_samples(Arena *arena, void *data) {
    const Sampling *call = data;
    NEED(call->model);
    NEED(call->inputs);
    pf_tensors *inputs = tensors_new(arena);
    Arena *holder = arena_new(arena);
    model_hold(holder, call->model);
    call->model->kind->add_samples(inputs, call->model);
    model_check_unchanged(call->model);
    arena_free(holder);
    *call->inputs = inputs;
}

pf_error *pf_model_samples(const pf_model *model, pf_tensors **inputs) {
    CLEAR_RESULT(inputs);
    return api_create(take_samples, &(Sampling){model, inputs});
}

static void describe(Arena *scratch, void *data) {
    const DescribingModel *call = data;
    NEED(call->model);
    NEED(call->text);
    pf_options options = read_options(call->options);
    Text text = {.arena = scratch};
    model_hold(scratch, call->model);
    call->model->kind->describe(&text, call->model, call->view, &options);
    model_check_unchanged(call->model);
    *call->text = give_text(&text);
}

pf_error *pf_model_describe(const pf_model *model, pf_view view, const pf_options *options,
                            char **text) {
    CLEAR_RESULT(text);
    return api_call_with_scratch(describe, &(DescribingModel){model, view, options, text});
}
