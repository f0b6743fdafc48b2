/* Several sets of kernels for one task whose sizes vary, of which each run uses one.
 *
 * A contraction or attention is scheduled once for each size class: a range of its rows. On a GPU,
 * kernels also assume that indices fit 32 bits, and one more variant with 64-bit indices serves the
 * sizes for which they do not. A launch's number of groups is multiplied by its variant's
 * condition, so the other variants have none, and the choice costs nothing once the launches are
 * bound. */
#ifndef CODEGEN_VARIANTS_H
#define CODEGEN_VARIANTS_H

#include "codegen/stages/stage.h"

/* Adds the launches for one or more stages from `first` on, and returns how many it took. */
int schedule_variants(Codegen *g, int first);
/* Adds the launches of the trial's size class alone, under its config, and fills the trial in. */
void schedule_trial_variant(Codegen *g, TuningTask *trial);
/* Removes the kernels of variants that were given up. */
void drop_unlaunched_kernels(Codegen *g);

#endif
