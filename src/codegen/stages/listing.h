/* Looking at stages: as text, and against the rules of stage.h. */
#ifndef CODEGEN_STAGES_LISTING_H
#define CODEGEN_STAGES_LISTING_H

#include "codegen/stages/stage.h"

/* The buffers, then the stages. Names from the archive are made printable. */
void stages_print(Text *text, Codegen *g);
/* A broken rule is an internal error. */
void stages_verify(Codegen *g);

#endif
