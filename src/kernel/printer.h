/* What the parts of the C-family printer share. */
#ifndef KERNEL_PRINTER_H
#define KERNEL_PRINTER_H

#include "base/dtype.h"
#include "base/text.h"
#include "kernel/operations.h"

#include <portfire/backend.h>

enum { MAX_LANES = 16 };

/* One source text. */
typedef struct SourceText {
    const pf_dialect *dialect;
    Text text;
    bool uses_vector[LAST_DTYPE + 1][MAX_LANES + 1];
} SourceText;

/* The C expression for a value. A bool vector of OpenCL's is a mask: its dtype here is the signed
 * integer whose lanes hold 0 or -1. */
typedef struct CExpression {
    const char *text;
    DType dtype;
    int lanes;
} CExpression;

/* One kernel of a source. */
typedef struct Printer {
    Arena *arena;
    SourceText *source;
    const pf_dialect *dialect;
    const pf_kernel *kernel;
    CExpression *terms; /* by instruction */
    int depth;
    bool is_in_function; /* which gets the group and the thread as arguments */
} Printer;

/* What fills the holes of a dialect's text. */
typedef struct Holes {
    CExpression result, a, b, c;
    const char *qualifier, *name;
    int64_t integer;
} Holes;

/* print_spelling.c */
const char *type_name(Printer *p, DType dtype, int lanes);
const char *fill_holes(Printer *p, const char *text, const Holes *holes);
/* NULL if the dialect has none. */
const char *find_spelling(const Printer *p, pf_op op, DType dtype, int lanes);
const char *need_spelling(const Printer *p, pf_op op, DType dtype, int lanes);
/* The expression, in parentheses if it needs them beside an operator. */
const char *tight(Printer *p, const char *expression);

/* print_expression.c */
CExpression constant_term(Printer *p, const pf_instruction *constant);
/* A vector in another dtype, which for a mask is another width. */
CExpression convert_vector(Printer *p, CExpression value, DType dtype);
/* The dialect's or the printer's own text for an operation on values. Sets the dtype of
 * holes->result, whose lanes are given, and may change the operands. */
const char *operation_text(Printer *p, const pf_instruction *instruction, Holes *holes);

/* print_folding.c: for each instruction, whether it is written inside its users. */
bool *find_folded(const Printer *p);

/* print_custom.c: the body of a kernel that has a source of its own. */
void print_custom(Printer *p);

/* print_body.c */
void print_body(Printer *p);

#endif
