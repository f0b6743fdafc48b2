/* Under autocast PyTorch casts operands without recording it, and an archive does not say what the
 * default dtype was. The results' recorded dtypes tell both. This makes the casts nodes. */
#ifndef FRONTEND_AUTOCAST_H
#define FRONTEND_AUTOCAST_H

#include "ir/builder.h"

/* Whether autocast is on in the subgraphs of a node with these arguments. */
bool autocast_inside(const Op *op, const Arg *args, int count, bool outside);
/* Replaces operands by their casts. `result` is the dtype that the archive recorded. */
void autocast_operands(Builder *b, const Op *op, Arg *args, int count, DType result);
/* Builds a node outside any autocast region. If it cannot give `result` as it stands, the whole
 * export may have run under autocast, or with another default dtype. */
Node *build_for_dtype(Builder *b, const Op *op, Arg *args, int count, DType result);

#endif
