/* How the caller nests the program's flat user inputs: (args, kwargs), and containers in those. */
#ifndef FRONTEND_INPUT_TREE_H
#define FRONTEND_INPUT_TREE_H

#include "frontend/json.h"
#include "frontend/subscript.h"

typedef struct InputTree {
    Subscript key;     /* in its parent */
    const char *field; /* its other name, as forward()'s parameter or in a named tuple; or NULL */
    int leaf;          /* its position among all leaves; -1 for a container */
    struct InputTree *items;
    int count;
} InputTree;

/* `signature` is the root's in module_call_graph; `tuples` is treespec_namedtuple_fields. */
const InputTree *input_tree_parse(Arena *arena, const Json *signature, const Json *tuples,
                                  int *leaf_count);
/* The leaf that a guard's path leads to, or -1. *used says how many steps that took. */
int input_tree_find(Arena *scratch, const InputTree *tree, const Subscript *path, int length,
                    int *used);

#endif
