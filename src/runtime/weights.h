/* The buffers that last from run to run: constants and state. */
#ifndef RUNTIME_WEIGHTS_H
#define RUNTIME_WEIGHTS_H

#include "runtime/pool.h"

/* A stored constant of this size is not copied, where the device can read it in its file. */
enum { LEAST_MAPPED_BYTES = 64 << 10 };

typedef struct StateBuffer {
    const char *name; /* NULL if it is the random generator's */
    Tensor initial;   /* its data is NULL if it is all zeroes */
    Region *region;
    DeviceMemory *memory; /* held; NULL unless the device's weights are shared */
} StateBuffer;

typedef struct Weights {
    Device *device;
    const Region *regions; /* by buffer */
    VEC(StateBuffer) state;
    int64_t bytes;
    Map counted;                    /* the shared memory that `bytes` includes */
    const struct WatchedFile *file; /* NULL unless kernels read some where they lie in it */
} Weights;

/* Fills them and sets their `regions`. Of the plan it keeps only pointers to stored data. If the
 * device's pool shares weights, a constant that equals another program's is held once. */
Weights *weights_upload(Arena *arena, Device *device, const Plan *plan, Region *regions);
/* Dense, with no data: a state as PyTorch has it, and a constant as one row. */
Tensor weight_shape(const PlanBuffer *buffer);
/* Lays out one buffer's contents in `memory`, which is zero. */
void weight_pack(const PlanBuffer *buffer, uint8_t *memory);

/* These four first wait for the device's work so far. */
Tensor state_read(Arena *arena, const Weights *weights, const StateBuffer *state);
/* `contents` is dense, with the dtype and size of `initial`. */
void state_write(const Weights *weights, const StateBuffer *state, const void *contents);
void state_reset(Arena *scratch, const Weights *weights);
/* Restarts the random generator, if there is one. A reset keeps this seed. */
void state_seed(const Weights *weights, uint64_t seed);

/* Before the first run: `state` gives up its memory for that of `other`, which has its size. */
void state_share(StateBuffer *state, const StateBuffer *other);

#endif
