/* A model, seen from inside. */
#ifndef API_MODEL_H
#define API_MODEL_H

#include "ir/graph.h"
#include "pfx/mapping.h"
#include "pfx/pfx.h"
#include "runtime/executable.h"

typedef VEC(Node *) NodeList;

/* Where an archive and a .pfx differ. It lets the runtime-only library leave the compiler out. */
typedef struct ModelKind {
    void (*add_samples)(pf_tensors *inputs, const pf_model *model);
    /* The executable and its device live in `arena`. */
    Executable *(*compile)(Arena *arena, const pf_model *model, const pf_options *options);
    void (*describe)(Text *text, const pf_model *model, pf_view view, const pf_options *options);
} ModelKind;

struct pf_model {
    Arena *arena;
    const ModelKind *kind;
    const char *path;
    Mapping *mapping;
    const Pfx *pfx;   /* NULL for an archive */
    Program *program; /* NULL for a .pfx */
    NodeList nodes;
};

void model_read_archive(pf_model *model);
/* Fails with PF_USAGE if the model is NULL or a .pfx. */
Program *model_graph(const pf_model *model);
void describe_graph(Text *text, const pf_model *model, pf_view view, const pf_options *options);
/* In order, a subgraph's after the node that calls it. */
NodeList list_nodes(Arena *arena, const Program *program);

#endif
