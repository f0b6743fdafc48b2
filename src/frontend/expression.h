/* Sizes and conditions in the three syntaxes that archives have, all of them Python expressions:
 *
 *   Add(Mul(Integer(2), Symbol('s0', positive=True)), Integer(1))    shapes, as sympy's srepr
 *   2*s0 + 1                                                         the keys of ranges
 *   L['x'].size()[0] % 2 == 0                                        guards
 *
 * Floats are doubles, as in Python. */
#ifndef FRONTEND_EXPRESSION_H
#define FRONTEND_EXPRESSION_H

#include "base/size.h"
#include "frontend/subscript.h"

/* The first two return false for what they do not know. Any may be NULL. */
typedef struct Vocabulary {
    bool (*symbol)(void *data, const char *name, Size *value);
    /* What follows `L`. A call is part of the name: 'x', "size()", 0. */
    bool (*source)(void *data, const Subscript *path, int length, Size *value);
    void *data;
    /* Gives a better spelling of an int that was made from a float, or else the same. */
    Size (*respell)(void *data, Size size);
} Vocabulary;

/* False if the text is not understood, or is not an integer or a condition. */
bool expression_parse(Arena *scratch, const char *text, const Vocabulary *vocabulary, Size *value);

#endif
