/* What the arguments of primitive operators mean, worked out once for their shape rules, for the
 * passes and for code generation. */
#ifndef OPS_GEOMETRY_H
#define OPS_GEOMETRY_H

#include "ir/args.h"

/* Elements start, start + step, ... along `dim`, with negative and open ends resolved. */
typedef struct SliceRange {
    int dim;
    Size start, step, length;
} SliceRange;

/* Of a slice or slice_scatter node. */
SliceRange slice_range(const Node *node);

/* Of an index or index_put node whose indices are integers. */
typedef struct Indexing {
    Value *indices[MAX_RANK]; /* by dimension of self; NULL where it is taken whole */
    Shape broadcast;          /* the indices' common shape */
    int first;                /* where `broadcast` lies among the dimensions of `shape` */
    Shape shape;              /* of the elements picked */
} Indexing;

Indexing indexing_of(const Node *node);

/* Of a convolution node; each array has an entry for each spatial dimension. */
typedef struct ConvolutionGeometry {
    int spatial_rank;
    int64_t stride[3], padding[3], dilation[3], output_padding[3];
    int64_t groups;
    bool transposed;
} ConvolutionGeometry;

ConvolutionGeometry convolution_geometry(const Node *node);

/* Whether code generation takes this attention node: it has no dropout, and nothing broadcasts but
 * the mask. */
bool attention_is_plain(const Node *node);
/* Whether each head of the keys and values may serve several of the query's. */
bool attention_groups_heads(const Node *node);

/* True if this batch or instance norm writes to its `running_mean` and `running_var`, as it does
 * in training. It then builds their new contents, or NULL for one that is not given. */
bool updated_statistics(Builder *b, const Node *node, Value **mean, Value **variance);

#endif
