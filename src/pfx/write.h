/* Writing a .pfx, one weight at a time. Nothing appears under its name until pfx_commit. */
#ifndef PFX_WRITE_H
#define PFX_WRITE_H

#include "pfx/pfx.h"
#include "runtime/device.h"

typedef struct PfxWriter PfxWriter;

PfxWriter *pfx_create(Arena *arena, const char *path);
/* Neither keeps a pointer to what it is given. `binary` may have no data. */
void pfx_add_target(PfxWriter *writer, const Device *device, const Plan *plan, Bytes binary);
void pfx_add_sample(PfxWriter *writer, const char *name, const Tensor *dense);
/* Ends the program that those belong to. Takes the graph's tag, which may be NULL, and two reports
 * on the model. The name, the weights' names and the tag must last until pfx_commit. */
void pfx_end_program(PfxWriter *writer, const char *name, Names weights, const char *tag,
                     const char *summary, const char *json);
/* Gives the file's size. */
int64_t pfx_commit(PfxWriter *writer);

#endif
