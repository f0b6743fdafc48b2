/* A device that interprets kernels, and fails the launch if one reaches outside a memory. It
 * compiles in no time. A program that links it has it in place of the HIP backend. */
#ifndef TESTS_DOUBLES_INTERPRETER_INTERPRETER_H
#define TESTS_DOUBLES_INTERPRETER_INTERPRETER_H

#include <portfire/backend.h>
#include <stdbool.h>

#define INTERPRETED_CPU "interpreter:0"
#define INTERPRETED_GPU "interpreter:1"

enum { INTERPRETER_MEMORY_BYTES = 1 << 22 };

extern const pf_backend interpreter_backend;

/* How many more instructions this thread may interpret. Past that, calls are PF_UNSUPPORTED. */
extern _Thread_local int64_t interpreter_allowance;
/* If set, it is asked at each call of an entry whether that is to fail. */
extern bool (*interpreter_saboteur)(void);

/* For this folder */

struct pf_backend_buffer {
    uint8_t *data;
    size_t bytes;
};

pf_status interpret(const pf_kernel *kernel, const pf_launch_arguments *arguments,
                    pf_report *report);
pf_status interpreter_spend(int64_t instructions, pf_report *report);
pf_status interpreter_fail(pf_report *report, const char *cause);

#endif
