/* Files that were compiled ahead of time, which docs/reference/compiled-formats.md describes. */
#ifndef PFX_PFX_H
#define PFX_PFX_H

#include "base/file.h"
#include "base/map.h"
#include "plan/plan.h"

#include <portfire/backend.h>

/* A stretch of the file with a checksum of its own. Records refer to it by its position, counted
 * from 1; 0 is none. */
typedef struct PfxBlock {
    int64_t offset, size;
    Bytes checksum;
} PfxBlock;

typedef struct PfxTensor {
    const char *name; /* of a sample */
    int block;        /* none for zeroes */
    Tensor tensor;    /* dense; once read, its data is in the file, or NULL for zeroes */
} PfxTensor;

typedef struct PfxTarget {
    const char *name; /* such as "hip:gfx942" or "opencl:0" */
    /* What the binary depends on. */
    const char *backend, *device, *driver, *architecture, *instruction_set;
    /* As in pf_device_info. */
    int kind, vector_bytes, wave_size, matrix_unit;
    Plan plan;
    VEC(PfxTensor) weights; /* of the plan's constants and state, in order */
    int source, binary;     /* blocks */
} PfxTarget;

/* A target that uses something from a later release. */
typedef struct SkippedTarget {
    const char *name, *reason;
} SkippedTarget;

/* A file, with one of its programs. */
typedef struct Pfx {
    Bytes file;
    bool is_mapped;
    int64_t index_offset;
    const char *producer; /* Portfire's version */
    VEC(PfxBlock) blocks;
    VEC(PfxTarget) targets; /* once read, at least one */
    VEC(SkippedTarget) skipped;
    VEC(Bytes) target_records; /* while reading: each target is decoded by itself */
    VEC(PfxTensor) samples;
    const char *tag;   /* of the graph, or NULL */
    int summary, json; /* blocks: those two reports on the model */
    const char *name;  /* of the program */
    Names weight_names;
    VEC(struct Pfx) others; /* in the first program's Pfx: the same for each of the rest */
} Pfx;

/* Whether the file starts as a .pfx does. */
bool pfx_is_one(Bytes file);
/* Checks the index against its checksum, then parses it. The result points into `file`, which
 * file_read gave. */
Pfx *pfx_read(Arena *arena, Bytes file);
/* The parsing alone, which is safe on any bytes. Each plan is verified. */
Pfx *pfx_parse(Arena *arena, Bytes file, bool is_mapped);

/* The contents, unchecked. No data for block 0. */
Bytes pfx_block(const Pfx *pfx, int block);
/* Fails if the block, or the padding after it, is damaged. */
void pfx_check_block(const Pfx *pfx, int block);
/* All the blocks but those that only other targets use; with NULL, all. */
void pfx_check_blocks(Arena *scratch, const Pfx *pfx, const PfxTarget *target);
/* For a request that only an archive can serve. */
_Noreturn void fail_without_graph(void);

#endif
