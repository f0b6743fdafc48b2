/* What the public functions that need the compiler share. */
#ifndef API_COMPILER_MODEL_H
#define API_COMPILER_MODEL_H

#include "api/runtime/model.h"
#include "ir/graph.h"

/* Fails with PF_USAGE if the model is NULL or a .pfx. */
Program *model_graph(const pf_model *model);
void describe_graph(Text *text, const pf_model *model, pf_view view, const pf_options *options);
/* The device that the options name, or this rank's share of those that they allow. */
Device *open_device(Arena *arena, const pf_options *options);

#endif
