/* A model, seen from inside. */
#ifndef API_RUNTIME_MODEL_H
#define API_RUNTIME_MODEL_H

#include "pfx/mapping.h"
#include "pfx/pfx.h"
#include "runtime/executable.h"

typedef VEC(const char *) BufferNames;

/* Where an archive and a .pfx differ. It lets the runtime-only library leave the compiler out. */
typedef struct ModelKind {
    void (*add_samples)(pf_tensors *inputs, const pf_model *model);
    /* NULL if the options alone decide. */
    Device *(*choose_device)(Arena *arena, const pf_model *model, const pf_options *options);
    /* The buffers that `written` names must become state, if they can, as others write to them. */
    Executable *(*compile)(Device *device, const pf_model *model, const pf_options *options,
                           const Map *written);
    void (*describe)(Text *text, const pf_model *model, pf_view view, const pf_options *options);
} ModelKind;

struct pf_model {
    Arena *arena;
    const ModelKind *kind;
    const char *path;
    Mapping *mapping;
    const Pfx *pfx;          /* NULL for an archive */
    struct Program *program; /* NULL for a .pfx */
    struct Node **nodes;
    int node_count;
    BufferNames weights; /* the qualified names of those that the program uses */
};

/* To be called before the model's file is read, which is safe until `holder` is freed. */
void model_hold(Arena *holder, const pf_model *model);
/* To be called afterwards, since not every file can be held. */
void model_check_unchanged(const pf_model *model);

void model_read_pfx(pf_model *model);
void model_read_archive(pf_model *model);

#endif
