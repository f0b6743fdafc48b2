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
/* Takes the graph's tag, which may be NULL, and two views of the model. Gives the file's size. */
int64_t pfx_commit(PfxWriter *writer, const char *tag, const char *summary, const char *json);

#endif
