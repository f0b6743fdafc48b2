/* Makes calls out of the library fail, by wrapping them when the test is linked. */
#ifndef TESTS_UNIT_SAFETY_SABOTAGE_SABOTAGE_H
#define TESTS_UNIT_SAFETY_SABOTAGE_SABOTAGE_H

#include <stdbool.h>
#include <stdint.h>

typedef enum Victim { HOST_MEMORY, FILES, DEVICE } Victim;

typedef struct Sabotage {
    Victim victim;
    int64_t countdown; /* the call that brings it to 0 fails */
    bool lasting;      /* and so do all later ones */
    bool kills;        /* the process, in place of failing */
    bool struck;
    int64_t held; /* blocks, mappings and OpenCL objects that were made and not yet released */
} Sabotage;

extern Sabotage sabotage;

/* Whether this call is to fail. */
bool sabotage_strikes(Victim victim);

#endif
