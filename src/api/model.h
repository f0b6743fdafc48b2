/* A model, seen from inside. */
#ifndef API_MODEL_H
#define API_MODEL_H

#include "ir/graph.h"

typedef VEC(Node *) NodeList;

struct pf_model {
    Arena *arena;
    Program *program;
    NodeList nodes;
};

/* In order, a subgraph's after the node that calls it. */
NodeList list_nodes(Arena *arena, const Program *program);

#endif
