/* A model, seen from inside. */
#ifndef API_RUNTIME_MODEL_H
#define API_RUNTIME_MODEL_H

#include "pfx/mapping.h"
#include "pfx/pfx.h"
#include "runtime/executable.h"

/* Where an archive and a .pfx differ. It lets the runtime-only library leave the compiler out. */
typedef struct ModelKind {
    /* Sets the fields that belong to one program, with what it makes in `arena`. */
    void (*select)(Arena *arena, pf_model *model, const char *name);
    void (*add_samples)(pf_tensors *inputs, const pf_model *model);
    /* NULL if the options alone decide. */
    Device *(*choose_device)(Arena *arena, const pf_model *model, const pf_options *options);
    /* The buffers that `written` names must become state, if they can, as others write to them. */
    Executable *(*compile)(Device *device, const pf_model *model, const pf_options *options,
                           Map *written);
    void (*describe)(Text *text, const pf_model *model, pf_view view, const pf_options *options);
} ModelKind;

struct pf_model {
    Arena *arena;
    const ModelKind *kind;
    const char *path; /* this and the next are NULL for an archive in memory */
    Mapping *mapping;
    const pf_member *members; /* of an archive in memory */
    size_t member_count;
    const Pfx *file; /* NULL for an archive */
    Names programs;
    bool was_chosen;      /* by pf_model_select */
    const char *selected; /* NULL if none is; the fields below are that program's */
    const Pfx *pfx;
    struct Program *program; /* NULL for a .pfx */
    struct Node **nodes;
    int node_count;
    Names weights; /* the qualified names of those that the program uses */
};

/* To be called before the model's file is read, which is safe until `holder` is freed. */
void model_hold(Arena *holder, const pf_model *model);
/* To be called afterwards, since not every file can be held. */
void model_check_unchanged(const pf_model *model);

/* Fails with PF_USAGE if the model is NULL, or has no program selected. */
void model_check_selected(const pf_model *model);
/* Completes a model whose source is set. */
void model_read(pf_model *model);
/* These set its kind and list its programs. */
void model_read_pfx(pf_model *model);
void model_read_archive(pf_model *model);

#endif
