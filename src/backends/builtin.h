/* The backends that are part of the library. */
#ifndef BACKENDS_BUILTIN_H
#define BACKENDS_BUILTIN_H

#include <portfire/backend.h>

/* In order of preference, and ended by NULL. */
extern const pf_backend *const builtin_backends[];

#endif
