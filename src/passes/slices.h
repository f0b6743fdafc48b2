/* One description for every way of cutting a tensor along a dimension: slice, narrow, select,
 * split, chunk and unbind. `split-cat` and `batch-fusion` are written in terms of it. */
#ifndef PASSES_SLICES_H
#define PASSES_SLICES_H

#include "passes/run.h"
#include "passes/side_table.h"

/* `value` has the elements of `base` from `start` along `dim`, with or without that dimension. */
typedef struct Slice {
    Value *value; /* NULL if there is no such slice */
    Value *base;
    int dim;
    Size start, length;
} Slice;

typedef struct Cutter {
    PassRun *run;
    Graph *graph;
    SideTable cuts;    /* by value */
    SideTable offsets; /* by node: where each input of a cat or stack starts */
} Cutter;

Cutter cutter_new(PassRun *run, Graph *graph);

/* What the value's own node cuts. */
Slice slice_of(Cutter *c, Value *value);
/* The value that this one is a reshape of; perhaps itself. */
Value *before_reshapes(Value *value);
bool slice_follows(const Slice *first, const Slice *second);
/* It provably lies inside its base. */
bool slice_fits(const Slice *slice);
/* A result of split, unbind or the like, or a slice that was made in place of one. */
bool is_section(Cutter *c, const Value *value);
/* A slice that was made in place of a section, and may be gathered into a split again. */
bool is_loose_section(Cutter *c, const Value *value);

/* Gives `x` this shape, by a node that PyTorch accepts for any strides. */
Value *build_reshape(Builder *b, Value *x, const Shape *shape);
/* The slice's elements in this shape. `slice->value` is the section it stands for, if any. */
Value *build_slice(Cutter *c, Builder *b, const Slice *slice, const Shape *shape);

/* Applies the rules of `split-cat` until none fires. */
void simplify_slices(Cutter *c);
/* Turns loose sections of one tensor into one split or unbind. */
void gather_sections(Cutter *c);

#endif
