/* What the public functions that need the compiler share. */
#ifndef API_COMPILER_MODEL_H
#define API_COMPILER_MODEL_H

#include "api/runtime/model.h"
#include "ir/graph.h"

/* Fails with PF_USAGE if the model is NULL or a .pfx. */
Program *model_graph(const pf_model *model);
/* The archive with another of `model->programs` selected. NULL, with a notice, if that one is not
 * supported and the model has one selected that is. */
const pf_model *model_sibling(Arena *arena, const pf_model *model, const char *name,
                              const Listener *listener);
/* If the archive has several programs, adds the names of the buffers that any of them writes to. */
void find_buffers_written_in(Map *names, const pf_model *model);
void describe_graph(Text *text, const pf_model *model, pf_view view, const pf_options *options);
/* The device that the options name, or this rank's share of those that they allow. */
Device *open_device(Arena *arena, const pf_options *options);

#endif
