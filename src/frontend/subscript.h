/* One step into nested Python values: an index, a dict's key or an attribute. */
#ifndef FRONTEND_SUBSCRIPT_H
#define FRONTEND_SUBSCRIPT_H

#include <stdint.h>

typedef struct Subscript {
    const char *name; /* NULL for an integer */
    int64_t index;
} Subscript;

#endif
