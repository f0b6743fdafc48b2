/* What the passes share. Each is called once for the main graph, then once for each subgraph. */
#ifndef PASSES_RUN_H
#define PASSES_RUN_H

#include "ir/rewrite.h"
#include "passes/passes.h"

struct PassRun {
    Program *program;
    PassOptions options;
    Arena *arena; /* cleared after each pass */
    bool for_codegen;
    VEC(RewriteCount) rewrites;
};

/* `name` is a literal. */
void count_rewrite(PassRun *run, const char *name);
/* Calls visit on the graph, then on the subgraphs that it is left with. */
void each_graph(PassRun *run, Graph *graph, void (*visit)(PassRun *run, Graph *graph));

void functionalize(PassRun *run, Graph *graph);
void split_cat(PassRun *run, Graph *graph);
void batch_fusion(PassRun *run, Graph *graph);
void fold_batch_norm(PassRun *run, Graph *graph);
void decompose(PassRun *run, Graph *graph);
void drop_identities(PassRun *run, Graph *graph);
void fold_constants(PassRun *run, Graph *graph);
void split_large_weights(PassRun *run, Graph *graph);
void skip_unused_rows(PassRun *run, Graph *graph);
void merge_common_nodes(PassRun *run, Graph *graph);
void remove_dead_code(PassRun *run, Graph *graph);
/* The same, but it leaves the signature alone. */
void remove_dead_nodes(PassRun *run, Graph *graph);

/* Fails unless each name in the options' `keep` is an operator's. */
void check_kept_operators(const char *names);
/* Steps through a list with commas. Returns NULL at its end. */
const char *next_list_item(const char **list, size_t *length);

#endif
