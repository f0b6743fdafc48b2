/* Windows over the last dimensions of a tensor: what pooling and patch extraction share. */
#ifndef OPS_WINDOWS_H
#define OPS_WINDOWS_H

#include "ops/helpers.h"

/* Each Shape has an entry for each windowed dimension. */
typedef struct Windows {
    Shape extent; /* of the tensor */
    Shape count;  /* of windows */
    Shape taps;   /* elements in a window, at most */
    bool adaptive;
    Shape stride, padding, dilation; /* unless adaptive */
} Windows;

/* The N in the name of an operator such as avg_poolNd. */
int spatial_rank(const Node *node);
Shape last_dims(const Value *x, int count);
/* The shape of x with its last `count` dimensions replaced. */
Shape with_last_dims(const Value *x, int count, Shape dims);

/* From the node's kernel_size, stride and padding, and its dilation and ceil_mode if it has any. */
Windows sliding_windows(Builder *b, const Node *node, Shape extent);
/* `count` windows that divide the extent as evenly as they can. */
Windows adaptive_windows(Builder *b, Shape extent, Shape count);

/* From [..., extent] to [..., count, taps], with `filler` for taps that hit no element. */
Value *take_windows(Builder *b, const Windows *w, Value *x, Arg filler);
/* The sum or the maximum of each window. */
Value *reduce_windows(Builder *b, const Windows *w, Value *x, OpId reduction, Arg filler);
/* The reverse, which sums where windows overlap. */
Value *add_up_windows(Builder *b, const Windows *w, Value *taps);
/* [count, taps]: each tap's row-major position in the extent; one past the last for no element. */
Value *tap_positions(Builder *b, const Windows *w);
/* How many elements each undilated window covers, in a form that broadcasts to [count]. */
Arg window_areas(Builder *b, const Windows *w, bool with_padding);

#endif
