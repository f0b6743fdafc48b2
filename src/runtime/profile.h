/* Timing each launch of a run. */
#ifndef RUNTIME_PROFILE_H
#define RUNTIME_PROFILE_H

#include "runtime/executable.h"

/* The launches of the first run, each with its median time over the runs that went the same way. */
Timeline profile_runs(Arena *arena, Executable *executable, int runs);

#endif
