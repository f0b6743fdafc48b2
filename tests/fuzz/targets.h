/* What the fuzzers feed their inputs to. Each has its corpus in the folder of its name. */
#ifndef TESTS_FUZZ_TARGETS_H
#define TESTS_FUZZ_TARGETS_H

#include "base/file.h"

typedef struct Target {
    const char *name;
    void (*consume)(Arena *arena, Bytes input);
    bool has_words; /* its inputs are mostly text */
} Target;

/* Ends with a NULL name. */
extern const Target targets[];

/* NULL if there is none. */
const Target *target_find(const char *name);
/* NULL if the input was accepted. */
pf_error *target_try(const Target *target, Bytes input);
/* Whether the error is Portfire's fault, rather than a refusal of the input. */
bool is_finding(const pf_error *error);

#endif
