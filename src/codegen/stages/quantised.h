/* Quantised operands of matrix products. */
#ifndef CODEGEN_STAGES_QUANTISED_H
#define CODEGEN_STAGES_QUANTISED_H

#include "codegen/stages/packed_weight.h"

/* Finds the matrices that the program dequantises from its weights, and packs their codes. Their
 * buffers become constants that exist only as Buffer.packed, and the stages that filled them go.
 * With `tied`, a float table that is both looked up and multiplied by is packed too, so that it is
 * in memory once. For stages as they were lowered. */
void pack_quantised_weights(Codegen *g, bool tied);

/* An operand that is (codes - zero) * scale, where `codes` is a load of bytes. */
typedef struct QuantisedInput {
    const Term *codes, *zero, *scale; /* the last two may be NULL */
    /* How many depths share their zero points and scales, in the input and the weight alike. */
    int64_t group;
} QuantisedInput;

/* A contraction with a packed weight, over one loop of columns and one of depth. */
typedef struct PackedProduct {
    Stage stage;
    const PackedWeight *weight;
    int side;          /* the operand that reads it */
    const Term *input; /* the other operand */
    Loops batch, rows;
    const Symbol *column, *depth;
    Size first_panel;         /* a function of the batch */
    QuantisedInput quantised; /* no codes unless the device's dot instruction can do the products */
} PackedProduct;

bool find_packed_product(Codegen *g, const Stage *stage, PackedProduct *product);

/* A quantised input as dot instructions take it: terms of the rows and the depth. */
typedef struct InputWords {
    const Term *word;      /* four signed codes, from a depth that is a multiple of 4 */
    const Term *group_sum; /* of those codes */
    const Term *zero;      /* may be NULL */
    const Term *scale;
} InputWords;

/* The caller schedules the two stages that compute them. */
InputWords input_as_words(Codegen *g, const PackedProduct *product, Stage *stages[2]);

#endif
