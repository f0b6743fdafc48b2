/* Graphs in a few words a line, which a fuzzer changes to more effect than an archive's JSON.
 *
 *     size 1 8                       the symbol s0, and its range
 *     input float32 [ s0 3 ]         the value %0; strides and an offset may follow the shape
 *     weight int64 [ 2 ] [ 1 ] 0 5   %1, with every element 5; `buffer` is alike
 *     aten.index.Tensor %0 [ %1 ]    arguments go in the schema's order
 *     {                              a subgraph, with inputs and values of its own,
 *     } %1 %2                        and its outputs; the next argument `@` is this graph
 *
 * Other arguments are numbers, None, True, False, dtypes, 'strings', and sizes such as 2*s0+1.
 * Results that nothing reads are the outputs. */
#ifndef TESTS_FUZZ_SKETCH_H
#define TESTS_FUZZ_SKETCH_H

#include "ir/graph.h"

/* Fails as the reader of archives would, or with PF_BAD_INPUT if the text is no sketch. */
Program *sketch_parse(Arena *arena, const char *text);

#endif
