/* The tagged fields that a .pfx's index is made of.
 *
 * One function describes each kind of record, by calling a code_ function for each of its fields.
 * That call stores the value or fetches it, so that the writer and the reader cannot drift apart.
 * A field that is absent is zero, NULL or empty. Tags run from 1 to 63, and are never reused. */
#ifndef PFX_RECORD_H
#define PFX_RECORD_H

#include "base/file.h"
#include "base/text.h"

typedef struct Record {
    Arena *arena;
    bool reading;
    const char *what; /* for messages, such as "a step" */
    void *scope;      /* handed down to the records inside */
    int depth;
    bool optional;  /* when writing: older readers may skip the fields of bytes from here on */
    Bytes fields;   /* when reading */
    uint64_t asked; /* a bit for each tag that was fetched */
    Text written;
} Record;

typedef struct Serializer {
    const char *what;
    void (*code)(Record *record, void *item);
} Serializer;

typedef VEC(int64_t) Integers;

Bytes record_write(Arena *arena, const Serializer *serializer, const void *item);
/* Fails with PF_UNSUPPORTED on a required field that the serializer does not know. */
void record_read(Arena *arena, const Serializer *serializer, Bytes fields, void *item);

/* These take the value to store, and give it back; or give the one that they fetch. */
int64_t code_integer(Record *record, int tag, int64_t value);
/* From 0 to INT_MAX. */
int code_count(Record *record, int tag, int value);
/* A position in `names`, which travels as that name. */
int code_choice(Record *record, int tag, int value, const char *const *names, int count);
/* What is fetched points into the record's bytes. */
Bytes code_bytes(Record *record, int tag, Bytes value);
const char *code_optional_string(Record *record, int tag, const char *value);
/* Never gives NULL. */
const char *code_string(Record *record, int tag, const char *value);
Integers code_integers(Record *record, int tag, Integers value);

void code_record(Record *record, int tag, const Serializer *serializer, void *item);
void *code_list(Record *record, int tag, const Serializer *serializer, void *items, int *count,
                size_t size);

#define CODE_CHOICE(record, tag, value, names)                                                     \
    code_choice(record, tag, (int)(value), names, COUNT_OF(names))
#define CODE_LIST(record, tag, serializer, vec)                                                    \
    ((vec).items = code_list(record, tag, serializer, (void *)(vec).items, &(vec).count,           \
                             sizeof *(vec).items))

/* For contents that no writer produces, although the checksum is right. */
_Noreturn void fail_malformed(const char *what, const char *flaw);

#endif
