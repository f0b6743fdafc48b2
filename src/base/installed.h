/* Files that are installed with Portfire, wherever that is. */
#ifndef BASE_INSTALLED_H
#define BASE_INSTALLED_H

#include "base/arena.h"

/* The path of `name` in the first of the places that has it, or NULL. They are relative to the
 * folder of the library, or of the program that Portfire is linked into, and end with NULL. */
const char *installed_file(Arena *arena, const char *name, const char *const *places);

#endif
