/* Shared by the files that implement term.h. */
#ifndef CODEGEN_STAGES_TERM_INTERNAL_H
#define CODEGEN_STAGES_TERM_INTERNAL_H

#include "codegen/stages/term.h"

/* Every Term is the start of one of these, so that a walk visits shared parts once. */
typedef struct StoredTerm {
    Term term;
    int last_walk;
    const Term *rewritten; /* by that walk */
} StoredTerm;

/* The same kind of term with other parts, folded anew. */
const Term *term_remake(const Term *term, const Term *a, const Term *b, const Term *c, Size size);

const Term *float8_bits(const Term *value, DType dtype);
const Term *float8_from_bits(const Term *bits, DType dtype);

#endif
