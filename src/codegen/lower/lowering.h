/* Shared by the files that lower each family of primitives. */
#ifndef CODEGEN_LOWER_LOWERING_H
#define CODEGEN_LOWER_LOWERING_H

#include "codegen/lower/view.h"
#include "ir/args.h"

typedef struct Lowered {
    View view;
    PlacedNodes origins; /* the nodes that made the view and left no stage of their own */
} Lowered;

typedef struct Overwrite {
    View target;
    const Value *source;
} Overwrite;

typedef VEC(Overwrite) Overwrites;

/* A collective that has started and may not have been awaited yet. */
typedef struct Unawaited {
    const Value *value; /* NULL once it has been awaited */
    int label;
    const Term *source, *result;
} Unawaited;

typedef struct Lowering {
    Codegen *g;
    const Program *program;
    Lowered **values; /* by value id */
    const Node *node; /* the one being lowered, or NULL */
    int nodes_lowered;
    PlacedNodes origins; /* of the next stage */
    bool made_stage;     /* for this node */
    VEC(const Symbol *) known_sizes;
    bool *checked;     /* for each of the program's requirements */
    int branch;        /* of the graph being lowered */
    Buffer *generator; /* NULL until a node draws random numbers */
    int random_nodes;
    VEC(Unawaited) unawaited;
} Lowering;

/* Each returns false if the node is not of its family. */
bool lower_pointwise(Lowering *l, const Node *node);
bool lower_rearranging(Lowering *l, const Node *node);
bool lower_reduction(Lowering *l, const Node *node);
bool lower_indexing(Lowering *l, const Node *node);
bool lower_contraction(Lowering *l, const Node *node);
bool lower_scalar(Lowering *l, const Node *node);
bool lower_control(Lowering *l, const Node *node);
bool lower_random(Lowering *l, const Node *node);
bool lower_routine(Lowering *l, const Node *node);
bool lower_custom(Lowering *l, const Node *node);
bool lower_collective(Lowering *l, const Node *node);

/* A collective is awaited by the first node that reads it, usually its wait_tensor; at the latest,
 * before a branch or loop, or at the end of its graph. */
void await_operands(Lowering *l, const Node *node);
void await_all(Lowering *l);

/* The graph's inputs must have their views. */
void lower_nodes(Lowering *l, const Graph *graph);
/* The stages that follow do the work of this node, or of none. */
void start_node(Lowering *l, const Node *node);
/* Advances the generator's counter, so that the random nodes draw new numbers next time. */
void advance_generator(Lowering *l);

const View *view_of(Lowering *l, const Value *value);
const View *view_of_arg(Lowering *l, const char *name);
/* Fresh variables for the node's result number `position`. */
View result_view(Lowering *l, int position);
void set_result(Lowering *l, int position, const View *view);
void set_view(Lowering *l, const Value *value, const View *view);
/* A tensor broadcast to this index, or a number, as this dtype. */
const Term *operand_at(Lowering *l, const Arg *operand, const Shape *index, DType dtype);
/* A float that the host computes in double, and passes in as the bits of this dtype. */
const Term *host_float(Lowering *l, const Value *value, DType dtype);
/* How the device keeps a value. A complex one has its parts along one more dimension. */
DType device_dtype(const Lowering *l, const Value *value);
Shape device_shape(const Value *value);

/* Adds a copy of the stage, unless it has nothing to do. */
void add_stage(Lowering *l, const Stage *stage);
/* Gives the view a new buffer, laid out in the order of `loops`, and makes it a load from there. */
void give_storage(Lowering *l, View *view, const Loops *loops);
/* Adds a stage that stores to `place`, a load. */
void add_store(Lowering *l, Stage stage, const Term *place);
/* A new row-major buffer for such a value. */
View dense_view(Lowering *l, BufferRole role, const Value *like);
void copy_view(Lowering *l, const View *to, const View *from);
/* Overwrites each target with its source, which may read any of the targets. */
void overwrite_all(Lowering *l, Overwrites overwrites);
/* The view with this term: unevaluated if the term is cheap, else stored to a new buffer. */
View computed(Lowering *l, const View *view, const Term *term);
/* The view as a plain load: itself if it is one, else a copy. */
View in_memory(Lowering *l, const View *view);
/* A copy that the stages to come may overwrite. */
View writable_copy(Lowering *l, const View *view);
/* Combines `term` over `inner`. The result has the variables of `view`. */
View reduced(Lowering *l, const View *view, Combiner combiner, const Loops *inner,
             const Term *term);
View scanned(Lowering *l, const View *view, Combiner combiner, int dim, const Term *term);

/* Its name, operator, module and source line, for messages. */
const char *node_description(Arena *arena, const Node *node);
/* Registers a run-time error of the present node, and returns its number. */
int add_fault(Lowering *l, const char *what);
/* Stores the value to a one-element buffer that fusion may not remove. Returns a load from it. */
const Term *pinned_element(Lowering *l, DType dtype, const Term *value);
/* `element` is a load that nothing reads from here to the next jump. */
void add_to_element(Lowering *l, const Term *element, int64_t amount);
/* Makes a data-dependent size known, from a view of rank 0. */
void learn_size(Lowering *l, const Symbol *symbol, const View *from);
/* Checks the program's requirements on the sizes that have become known. */
void check_requirements(Lowering *l);

#endif
