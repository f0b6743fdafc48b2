/* Shared by the files that implement size.h. */
#ifndef BASE_SIZE_INTERNAL_H
#define BASE_SIZE_INTERNAL_H

#include "base/size.h"

enum { MAX_FACTORS = 32, MAX_TERMS = 128 };

/* The atom as it is given, with no simplification. One operand must be symbolic. */
Size size_atom(AtomKind kind, Size a, Size b, Range range, Size limit);
/* The term with its factor number `factor` taken out. */
Size term_without(SizeTerm term, int factor);

/* Whether it holds an atom with a limit: a loop variable, or what is derived from one. */
bool size_has_limited_atom(Size size);
/* An upper bound, with such atoms at their extremes. */
Size size_ceiling(Size size);

#endif
