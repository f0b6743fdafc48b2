/* Graph to graph. Every pass leaves valid ATen, so that PyTorch can load and run its result. */
#ifndef PASSES_PASSES_H
#define PASSES_PASSES_H

#include "ir/graph.h"

typedef struct PassRun PassRun; /* private to this folder */

typedef struct Pass {
    const char *name, *summary;
    void (*run)(PassRun *run, Graph *graph);
} Pass;

extern const Pass pass_table[];
extern const int pass_count;

/* How often one rewrite, such as "cat-of-slices", fired. */
typedef struct RewriteCount {
    const char *name;
    int count;
} RewriteCount;

/* Valid only during the callback. */
typedef struct PassReport {
    const char *name;
    double seconds;
    int nodes_before, nodes_after; /* those of subgraphs included */
    const RewriteCount *rewrites;  /* those that fired */
    int rewrite_count;
} PassReport;

/* All zeroes is the default, as is a NULL pointer to it. */
typedef struct PassOptions {
    /* Operators that `decompose` leaves whole, with commas between them: "aten.linear.default", or
     * "aten.linear" for every overload. Code generation ignores it. */
    const char *keep;
    /* Called after each pass, once the verifier has accepted its result. */
    void (*after_pass)(void *data, const PassReport *report, const Program *program);
    void *data;
    /* For prepare_for_codegen: weights of more bytes are cut into parts. 0 for no limit. */
    int64_t largest_buffer_bytes;
} PassOptions;

/* Runs the passes in a list such as "functionalize,split-cat"; "none" is the empty list and NULL
 * the default one. `functionalize` is run before any pass that needs a functional graph. The result
 * can be saved. An unknown name fails with PF_USAGE before anything changes; after any other
 * failure the program is of no further use. */
void run_passes(Program *program, const char *names, const PassOptions *options);

/* Makes the program what generate_plan() takes: functional, and with only operators that have an
 * `infer` rule. Without `optimise` it does only what that needs. The result cannot be saved.
 * Buffers that the program does not change are treated as constants. */
void prepare_for_codegen(Program *program, bool optimise, const PassOptions *options);

#endif
