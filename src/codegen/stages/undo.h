/* Lets a run that fails leave its state as it found it. */
#ifndef CODEGEN_STAGES_UNDO_H
#define CODEGEN_STAGES_UNDO_H

#include "codegen/stages/stage.h"

/* For final stages. If the run can fail after it has written state, this adds stages that save the
 * elements about to be overwritten, and appends stages that restore them, newest first. Each of the
 * latter has `restores` set, and runs only after a failure. */
void add_undo_stages(Codegen *g);

#endif
