#include "cli.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

/* Prints it, unless there is a list to add it to. */
static void deliver(pf_tensors *results, const pf_port *port, const pf_tensor *tensor) {
    if (!results) {
        print_summary(port->name, tensor);
    } else if (tensor) {
        check(pf_tensors_add(results, port->name, tensor));
    }
}

static void deliver_results(const pf_program *program, const char *path) {
    pf_tensors *results = NULL;
    if (path) {
        check(pf_tensors_new(&results));
    } else {
        print_rank();
    }
    for (size_t i = 0; i < pf_port_count(program, PF_OUTPUTS); i++) {
        deliver(results, pf_port_at(program, PF_OUTPUTS, i), pf_output(program, i));
    }
    for (size_t i = 0; i < pf_port_count(program, PF_MUTATED_INPUTS); i++) {
        deliver(results, pf_port_at(program, PF_MUTATED_INPUTS, i), pf_mutated_input(program, i));
    }
    if (path) {
        check(pf_tensors_save_together(results, path, communicator()));
    }
    pf_tensors_free(results);
}

static void save_state(pf_program *program, const char *path) {
    pf_tensors *state = NULL;
    check(pf_state_read(program, &state));
    check(pf_tensors_save_together(state, path, communicator()));
    pf_tensors_free(state);
}

static void load_state(pf_program *program, const char *path) {
    pf_tensors *state = NULL;
    check(pf_tensors_load(path, &state));
    check(pf_state_write(program, state));
    pf_tensors_free(state);
}

static uint64_t seed_wanted(const Arguments *arguments) {
    const char *text = flag_value(arguments, FLAG_SEED);
    if (!text) {
        return 0;
    }
    char *end = NULL;
    errno = 0;
    uint64_t seed = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno) {
        quit_with_usage(arguments, "--seed is a number from 0 to 2^64 - 1, not '%s'", text);
    }
    return seed;
}

static void run(const Arguments *arguments) {
    uint64_t seed = seed_wanted(arguments);
    Session session = session_open(arguments);
    check(pf_seed(session.program, seed));
    if (flag_value(arguments, FLAG_LOAD_STATE)) {
        load_state(session.program, flag_value(arguments, FLAG_LOAD_STATE));
    }
    progress("running");
    check(pf_run(session.program));
    progress("");
    deliver_results(session.program, flag_value(arguments, FLAG_OUTPUT));
    if (flag_value(arguments, FLAG_STATE)) {
        save_state(session.program, flag_value(arguments, FLAG_STATE));
    }
    session_close(&session);
}

const Command run_command = {"run",
                             "MODEL [-i [NAME=]FILE]... [-o OUT.safetensors]",
                             "Compile a model and run it",
                             {FLAG_INPUT, FLAG_OUTPUT, FLAG_PROGRAM, FLAG_LOAD_STATE, FLAG_STATE,
                              FLAG_SEED, FLAG_DEVICE, FLAG_PLUGIN, FLAG_SCHEDULE, FLAG_MATMUL,
                              FLAG_TUNE, FLAG_GROUP, FLAG_PASSES, FLAG_PRINT_AFTER},
                             run};
