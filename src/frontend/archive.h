/* The .pt2 archives of torch.export.save. */
#ifndef FRONTEND_ARCHIVE_H
#define FRONTEND_ARCHIVE_H

#include "frontend/tensor_file.h"
#include "ir/graph.h"

/* The bytes of a zip file, or else its members. */
typedef struct ArchiveSource {
    Bytes bytes; /* with members, only their total size */
    bool mapped; /* file_read gave the bytes */
    const pf_member *members;
    size_t member_count;
} ArchiveSource;

/* At least one; "model" comes first. Says what the file is instead, if it is no archive. */
Names archive_program_names(Arena *arena, const ArchiveSource *source);
/* The program lives in a child of `parent`, and its weights point into the source. With a NULL name
 * it is the first. A value's `size` or dims may be any expression of program->symbols, as 2*s0 + 1.
 */
Program *archive_parse_program(Arena *parent, const ArchiveSource *source, const char *name);

static inline Program *archive_parse(Arena *parent, Bytes bytes, bool mapped) {
    return archive_parse_program(parent, &(ArchiveSource){bytes, mapped}, NULL);
}

/* Holds the weights to their checksums. That reads them all, so it waits until they are needed. */
void archive_check_weights(const Program *program);

/* What the program was exported with, one for each INPUT_USER and named after it; an int is an
 * int64 of rank 0. Empty if the archive has none. They are parsed only now, so this can fail. */
NamedTensors archive_sample_inputs(Arena *parent, const Program *program);

/* Any field is NULL where the archive does not say, or the program came from no archive. */
typedef struct ArchiveFacts {
    const char *torch_version;
    /* How the flat inputs and outputs nest: PyTorch's serialised tree specs, which are JSON. */
    const char *input_tree, *output_tree;
    /* JSON too: the names of forward()'s arguments, and the fields of the trees' named tuples. */
    const char *argument_names, *named_tuples;
} ArchiveFacts;

ArchiveFacts archive_facts(const Program *program);

/* Writes, all or nothing, an archive that torch.export.load opens from release 2.9 on. The
 * other programs of the archive that it came from are copied. */
void archive_write(Arena *arena, const Program *program, const char *path);

#endif
