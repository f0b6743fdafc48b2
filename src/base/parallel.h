#ifndef BASE_PARALLEL_H
#define BASE_PARALLEL_H

#include <stdint.h>

enum { MOST_PARALLEL_PARTS = 16 };

/* How many parts to divide work into: at least 1, at most one for each core that this thread may
 * use, and none with less than `least_in_a_part`. */
int parallel_parts(int64_t work, int64_t least_in_a_part);
/* Calls job(data, part) for each part, on a thread each if it can, and returns when all are done.
 * A job must not call fail(). */
void parallel_run(int parts, void (*job)(void *data, int part), void *data);

#endif
