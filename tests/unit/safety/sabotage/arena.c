/* The library's arenas as AddressSanitizer gets them, with a block for each object. */
#ifndef __SANITIZE_ADDRESS__
#define __SANITIZE_ADDRESS__
#endif
#include "base/arena.c"
