/* What a kernel on the host sees of the simulated GPU. */
#ifndef TESTS_DOUBLES_HIP_SIMULATOR_THREAD_H
#define TESTS_DOUBLES_HIP_SIMULATOR_THREAD_H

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
} Machine;

/* A module exports one as NAME_kernel for each kernel. */
typedef struct Kernel {
    void (*run)(const Machine *machine, const long *arguments);
    unsigned argument_count, group_size;
} Kernel;

#endif
