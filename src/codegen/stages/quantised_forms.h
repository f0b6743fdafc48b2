/* The forms of terms and loops that quantised.c looks for. */
#ifndef CODEGEN_STAGES_QUANTISED_FORMS_H
#define CODEGEN_STAGES_QUANTISED_FORMS_H

#include "codegen/stages/host_values.h"
#include "codegen/stages/quantised.h"

enum { LEAST_GROUP = 8 }; /* a group is a multiple of this, and so fills whole words */

typedef struct FormSearch {
    Codegen *g;
    const HostValues *host; /* to see through maps with; may be NULL */
    const Symbol *depth;
    bool needs_rounding; /* else arithmetic in a half type may keep float32 precision */
} FormSearch;

/* codes * scale + offset, perhaps rounded. Any term is its own codes. */
typedef struct AffineForm {
    const Term *codes, *scale, *offset;
    int64_t group; /* the depths over which the scale and the offset stay the same */
    DType rounding;
} AffineForm;

AffineForm affine_form(const FormSearch *s, const Term *term);
/* For codes minus a zero point that is not an integer. False if the codes are not a subtraction. */
bool move_zero_to_offset(const FormSearch *s, AffineForm *form);
/* Its codes are NULL unless a dot instruction can multiply them with this weight's. */
QuantisedInput quantised_input(const FormSearch *s, const Term *term, const PackedWeight *weight);
/* Fills in all but the weight and the quantised input, if operand `side` reads whole columns of
 * such a matrix, from the start of a panel. */
bool find_product_loops(Codegen *g, const Stage *stage, int side, MatrixOrder order,
                        PackedProduct *product);

#endif
