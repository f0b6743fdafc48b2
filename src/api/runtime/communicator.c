/* Ranks, and the module that connects them. */
#include "runtime/distributed/communicator.h"

#include "api/runtime/call.h"
#include "base/installed.h"

#include <dlfcn.h>

#define NAME_OF(symbol) #symbol
#define EXPANDED_NAME_OF(symbol) NAME_OF(symbol)

typedef struct Joining {
    const void *mpi_comm;
    pf_communicator **communicator;
} Joining;

typedef struct Failing {
    pf_communicator *communicator;
    pf_status status;
    const char *reason;
} Failing;

/* It stays loaded: MPI starts threads, and leaves handlers for the exit. */
static TransportOpener *load_module(Arena *scratch) {
    static const char name[] = "libportfire-mpi.so";
    /* From the library's folder, a build's folders, and bin/. */
    static const char *const places[] = {".", "lib", "../lib", PORTFIRE_LIBRARY_FOLDER, NULL};
    const char *path = installed_file(scratch, name, places);
    void *module = dlopen(path ? path : name, RTLD_NOW | RTLD_LOCAL);
    void *opener = module ? dlsym(module, EXPANDED_NAME_OF(TRANSPORT_OPENER)) : NULL;
    if (!opener) {
        fail(PF_UNSUPPORTED,
             "running across ranks needs Portfire's MPI module (%s); install the package "
             "portfire-mpi, or install Open MPI (on Debian and Ubuntu: sudo apt install "
             "libopenmpi-dev openmpi-bin) and build Portfire again",
             dlerror());
    }
    return (TransportOpener *)opener;
}

static void join(Arena *scratch, void *data) {
    const Joining *call = data;
    NEED(call->communicator);
    *call->communicator = communicator_open(load_module(scratch), call->mpi_comm);
}

pf_error *pf_communicator_new(const void *mpi_comm, pf_communicator **communicator) {
    CLEAR_RESULT(communicator);
    return api_call_with_scratch(join, &(Joining){mpi_comm, communicator});
}

int32_t pf_communicator_rank(const pf_communicator *communicator) {
    return communicator ? communicator->world.own : 0;
}

int32_t pf_communicator_size(const pf_communicator *communicator) {
    return communicator ? communicator->world.count : 1;
}

static void give_up(void *data) {
    const Failing *call = data;
    const bool known = call->status > PF_OK && call->status <= PF_SYSTEM;
    fail(known ? call->status : PF_SYSTEM, "%s", call->reason ? call->reason : "it gave no reason");
}

static void fail_a_round(void *data) {
    take_round(((const Failing *)data)->communicator, "", give_up, data);
}

void pf_communicator_fail(pf_communicator *communicator, pf_status status, const char *reason) {
    pf_error_free(guard(fail_a_round, &(Failing){communicator, status, reason}));
}

void pf_communicator_free(pf_communicator *communicator) {
    if (communicator) {
        communicator_release(communicator);
    }
}
