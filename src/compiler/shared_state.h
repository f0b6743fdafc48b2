/* Buffers that one program writes and another only reads, such as an encoder's keys. */
#ifndef COMPILER_SHARED_STATE_H
#define COMPILER_SHARED_STATE_H

#include "ir/graph.h"

/* Adds the qualified names of the buffers that the program writes to. */
void find_written_buffers(Map *names, const Program *program);
/* Makes the named buffers that the program reads state, so that they are not folded or packed. */
void keep_as_state(Program *program, const Map *names);

#endif
