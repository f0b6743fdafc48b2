/* Child processes, in a way that is safe in a host with threads. */
#ifndef BACKENDS_COMMON_PROCESS_H
#define BACKENDS_COMMON_PROCESS_H

#include "base/arena.h"

typedef VEC(const char *) Strings;

typedef struct Outcome {
    int status;      /* its exit status; -1 if it crashed or did not start */
    const char *log; /* what it printed, and what became of it */
} Outcome;

/* `words` starts with the program's path. Its log is kept in `folder`. */
Outcome process_run(Arena *arena, Strings words, const char *folder);
/* The path of a program on $PATH, or NULL. */
const char *program_on_path(Arena *arena, const char *name);
/* The path of a program that is installed with Portfire, or NULL. */
const char *program_of_ours(Arena *arena, const char *name);

#endif
