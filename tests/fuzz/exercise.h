/* Takes a graph through the passes and code generation, and runs it on the interpreter. */
#ifndef TESTS_FUZZ_EXERCISE_H
#define TESTS_FUZZ_EXERCISE_H

#include "ir/graph.h"

/* Both families of schedules get tame inputs, then wild ones. Running out of time or of device
 * memory is no failure, nor is the refusal of wild inputs. Uses the program up. */
void exercise(Program *program);

#endif
