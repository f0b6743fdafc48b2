/* What works on a model of either kind: an archive, or a file that was compiled ahead of time. */
#include "api/runtime/call.h"
#include "api/runtime/model.h"
#include "runtime/tensors.h"

#include <stdio.h>
#include <string.h>

typedef struct LoadingModel {
    const char *path;
    pf_model **model;
} LoadingModel;

typedef struct Selecting {
    pf_model *model;
    const char *name;
    Arena *unfinished; /* until the model takes it */
} Selecting;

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
    if (model->mapping) {
        file_hold(holder, model->mapping->file);
    }
}

void model_check_unchanged(const pf_model *model) {
    if (model->mapping) {
        file_check_unchanged(model->mapping->file);
    }
}

static _Noreturn void fail_listing_programs(const pf_model *model, const char *cause) {
    char names[1024] = "";
    EACH(name, model->programs) {
        const size_t used = strlen(names);
        (void)snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "", *name);
    }
    fail(PF_USAGE, "%s; choose one of %s, as with --program", cause, names);
}

void model_check_selected(const pf_model *model) {
    NEED(model);
    if (!model->selected) {
        fail_listing_programs(model, "the file holds several programs");
    }
}

/* The model changes only if it succeeds. */
static void select_program(Arena *arena, pf_model *model, const char *name) {
    pf_model changed = *model;
    Context context;
    context_enter(&context, NULL, model->path);
    model->kind->select(arena, &changed, name);
    context_leave(&context);
    changed.selected = name;
    *model = changed;
}

void model_read(pf_model *model) {
    Arena *holder = arena_new(model->arena);
    model_hold(holder, model);
    Context context;
    context_enter(&context, NULL, model->path);
    if (model->mapping && pfx_is_one(model->mapping->bytes)) {
        model_read_pfx(model);
    } else {
        model_read_archive(model);
    }
    context_leave(&context);
    if (model->programs.count == 1 || string_equal(model->programs.items[0], "model")) {
        select_program(model->arena, model, model->programs.items[0]);
    }
    arena_free(holder);
}

static void load(Arena *arena, void *data) {
    const LoadingModel *call = data;
    NEED(call->path);
    NEED(call->model);
    pf_model *model = NEW(arena, pf_model);
    model->arena = arena;
    model->path = string_copy(arena, call->path);
    model->mapping = mapping_open(arena, call->path);
    model_read(model);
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

size_t pf_model_program_count(const pf_model *model) {
    return model ? (size_t)model->programs.count : 0;
}

const char *pf_model_program_name(const pf_model *model, size_t index) {
    return index < pf_model_program_count(model) ? model->programs.items[index] : NULL;
}

static void select_by_name(Arena *scratch, void *data) {
    Selecting *call = data;
    pf_model *model = call->model;
    NEED(call->name);
    model_hold(scratch, model);
    EACH(name, model->programs)
        if (string_equal(*name, call->name)) {
            call->unfinished = arena_new(model->arena);
            select_program(call->unfinished, model, *name);
            call->unfinished = NULL;
            model->was_chosen = true;
            return;
        }
    fail_listing_programs(model, string_printf(scratch, "there is no program '%s'", call->name));
}

pf_error *pf_model_select(pf_model *model, const char *name) {
    Selecting call = {model, name};
    pf_error *error = api_call_with_scratch(select_by_name, &call);
    arena_free(call.unfinished);
    return error;
}

static void take_samples(Arena *arena, void *data) {
    const Sampling *call = data;
    model_check_selected(call->model);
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
    model_check_selected(call->model);
    NEED(call->text);
    pf_options options = read_options(call->options);
    Text text = {.arena = scratch};
    model_hold(scratch, call->model);
    if (call->view == PF_VIEW_SUMMARY && call->model->programs.count > 1) {
        text_printf(&text, "programs:");
        EACH(name, call->model->programs)
            text_printf(&text, *name == call->model->selected ? " %s (shown here)" : " %s", *name);
        text_printf(&text, "\n");
    }
    call->model->kind->describe(&text, call->model, call->view, &options);
    model_check_unchanged(call->model);
    *call->text = give_text(&text);
}

pf_error *pf_model_describe(const pf_model *model, pf_view view, const pf_options *options,
                            char **text) {
    CLEAR_RESULT(text);
    return api_call_with_scratch(describe, &(DescribingModel){model, view, options, text});
}
