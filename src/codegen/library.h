/* Matrix products that the backend's library computes, in place of generated kernels. */
#ifndef CODEGEN_LIBRARY_H
#define CODEGEN_LIBRARY_H

#include "codegen/stages/stage.h"

/* False unless the stage is a float32 product of matrices, and the options or the task's config
 * give it to the library. What was fused into it then becomes maps around the library's step. */
bool schedule_by_library(Codegen *g, const Stage *stage);

#endif
