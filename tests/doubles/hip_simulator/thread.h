/* What a kernel on the host sees of the simulated GPU. */
#ifndef TESTS_DOUBLES_HIP_SIMULATOR_THREAD_H
#define TESTS_DOUBLES_HIP_SIMULATOR_THREAD_H

enum { MOST_LOCAL_BYTES = 227 * 1024 }; /* that a launch may ask for */

/* What one lane shows to its wave. */
typedef union Offer {
    int bits;
    float operands[2][16];
} Offer;

typedef struct Machine {
    unsigned group, thread, wave_size;
    void (*barrier)(void);
    /* The running lane's place for its next offer. */
    Offer *(*offer)(void);
    /* Waits for the whole wave, and gives the offers by lane. */
    const Offer *(*exchange)(void);
    /* Notes an access at that place in the source, for counters.c. */
    void (*count)(long site, const void *address, int bytes, int writes);
} Machine;

/* A module exports one as NAME_kernel for each kernel. */
typedef struct Kernel {
    void (*run)(const Machine *machine, const long *arguments);
    const char *name;
    unsigned argument_count, group_size;
    char *local_memory;        /* the module's, if its launches ask for what they need of it */
    unsigned most_local_bytes; /* that one may ask for */
} Kernel;

#endif
