/* A matrix of weights in the one layout that every kernel and size class reads.
 *
 * Element (column, depth) is (code - zero) * scale + offset, with a zero, scale and offset for each
 * column and each group of the depth. The codes of consecutive depths fill a 32-bit word. Words and
 * tables are laid out as [panel][word or group][column in the panel]. */
#ifndef CODEGEN_STAGES_PACKED_WEIGHT_H
#define CODEGEN_STAGES_PACKED_WEIGHT_H

#include "codegen/stages/stage.h"

enum { PACKED_PANEL = 32 };

typedef struct GroupTable {
    Buffer *values; /* NULL if all are `uniform` */
    double uniform;
} GroupTable;

/* How a buffer's elements form a matrix. */
typedef struct MatrixOrder {
    int64_t columns, depth;
    bool depth_major; /* [depth][column], rather than [column][depth] */
} MatrixOrder;

typedef struct PackedWeight {
    MatrixOrder order;
    int bits;
    DType float_codes; /* if the codes are floats; else they are unsigned integers */
    int64_t group;
    Buffer *words;
    GroupTable zero, scale, offset;
    DType rounding; /* the narrow float that an element is rounded to, if any */
} PackedWeight;

/* Where an address lies in the matrix. */
Size matrix_column(MatrixOrder order, Size address);
Size matrix_depth(MatrixOrder order, Size address);

static inline int codes_per_word(const PackedWeight *weight) {
    return 32 / weight->bits;
}

/* The position of code number `slot` in its word. Four-bit codes alternate, so that one mask gives
 * four consecutive ones as bytes. */
Size code_shift(const PackedWeight *weight, Size slot);

static inline bool table_is(GroupTable table, double value) {
    return !table.values && table.uniform == value;
}

/* Whether the scale may be applied to a group's sum of products, rather than to each element. */
static inline bool scales_sums(const PackedWeight *weight) {
    return !weight->rounding && table_is(weight->offset, 0);
}

/* A place in the matrix. `column` is within the panel, and `slot` within the word. */
typedef struct PackedPlace {
    Size panel, column, group, word, slot;
} PackedPlace;

PackedPlace packed_place(const PackedWeight *weight, Size column, Size depth);
const Term *packed_word(Codegen *g, const PackedWeight *weight, const PackedPlace *at);
/* `dtype` is float32 or int32, here and below. */
const Term *packed_table(Codegen *g, const PackedWeight *weight, GroupTable table,
                         const PackedPlace *at, DType dtype);
/* The code minus its zero point. */
const Term *packed_steps(Codegen *g, const PackedWeight *weight, const PackedPlace *at,
                         DType dtype);
const Term *packed_value(Codegen *g, const PackedWeight *weight, const PackedPlace *at,
                         DType dtype);
/* The codes of four depths from a multiple of 4, as the bytes of an int32. */
const Term *packed_bytes(Codegen *g, const PackedWeight *weight, const PackedPlace *at);
/* What a load from a buffer with a packed weight stands for. */
const Term *packed_element(Codegen *g, const Term *load);

/* Packing. The arrays are [column][depth] and [column][group]. */

/* Chooses the bits and the zero points. False if the values of some group lie too far apart. */
bool pack_integers(Codegen *g, PackedWeight *weight, const int16_t *values, int most_bits);
/* `codes` is the matrix, with the dtype `weight->float_codes`. */
void pack_floats(Codegen *g, PackedWeight *weight, const Tensor *codes);
/* In the narrowest dtype that is exact. */
GroupTable pack_table(Codegen *g, const PackedWeight *weight, const float *values);

#endif
