/* libportfire-mpi.so: the only part of Portfire that needs MPI, to build or to run. */
#include "mpi/module.h"

#include <stdio.h>
#include <stdlib.h>

bool refuse(Transport *self, const char *cause) {
    snprintf(self->error, sizeof self->error, "%s", cause);
    return false;
}

bool succeeded(Transport *self, int code) {
    if (code == MPI_SUCCESS) {
        return true;
    }
    char cause[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(code, cause, &length);
    return refuse(self, cause);
}

/* After MPI_Finalize, any other call would abort the host. */
bool is_running(Transport *self) {
    int ended = 0;
    MPI_Finalized(&ended);
    return !ended || refuse(self, "MPI_Finalize has been called, and MPI cannot start again");
}

static MPI_Comm comm_of(const Transport *self) {
    return ((const MpiState *)self->state)->comm;
}

/* The analyser wants each request awaited in the function that makes it. */
/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker) */

static bool send(Transport *self, int to, int channel, const void *data, int bytes,
                 TransportRequest *request) {
    MpiHandle handle = {{0}};
    const bool sent =
        is_running(self) && succeeded(self, MPI_Isend(data, bytes, MPI_BYTE, to, channel,
                                                      comm_of(self), &handle.theirs));
    *request = handle.ours;
    return sent;
}

static bool receive(Transport *self, int from, int channel, void *data, int bytes,
                    TransportRequest *request) {
    MpiHandle handle = {{0}};
    const int source = from == ANY_RANK ? MPI_ANY_SOURCE : from;
    const bool posted =
        is_running(self) && succeeded(self, MPI_Irecv(data, bytes, MPI_BYTE, source, channel,
                                                      comm_of(self), &handle.theirs));
    *request = handle.ours;
    return posted;
}

static bool test(Transport *self, TransportRequest *request, bool *done) {
    MpiHandle handle = {*request};
    int flag = 0;
    const bool tested =
        is_running(self) && succeeded(self, MPI_Test(&handle.theirs, &flag, MPI_STATUS_IGNORE));
    *request = handle.ours;
    *done = flag;
    return tested;
}

static void close_transport(Transport *self, TransportRequest *unmatched, bool quiet) {
    MpiState *state = self->state;
    if (is_running(self)) {
        if (unmatched) {
            MpiHandle handle = {*unmatched};
            MPI_Cancel(&handle.theirs);
            MPI_Wait(&handle.theirs, MPI_STATUS_IGNORE);
        }
        /* Open MPI hands a freed communicator's stray messages to the next one with its number. */
        if (quiet) {
            MPI_Comm_free(&state->comm);
        }
        free_subcomms(state);
        free_combiners(state);
        if (state->started_mpi) {
            MPI_Finalize();
        }
    }
    while (state->subcomms) {
        Subcomm *subcomm = state->subcomms;
        state->subcomms = subcomm->next;
        free(subcomm);
    }
    free(state);
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static bool start_mpi(Transport *self, const void *mpi_comm) {
    int started = 0;
    int threads = 0;
    MPI_Initialized(&started);
    if (started) {
        return true;
    }
    if (mpi_comm) {
        return refuse(self, "MPI_Init has not been called, or the host uses another MPI library "
                            "than Portfire was built with");
    }
    ((MpiState *)self->state)->started_mpi = true;
    return succeeded(self, MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threads));
}

static bool join(Transport *self, MPI_Comm given) {
    int joins_two_groups = 0;
    if (given == MPI_COMM_NULL || MPI_Comm_test_inter(given, &joins_two_groups) != MPI_SUCCESS ||
        joins_two_groups) {
        return refuse(self, "the MPI_Comm is MPI_COMM_NULL or an intercommunicator");
    }
    MPI_Comm *comm = &((MpiState *)self->state)->comm;
    MPI_Comm machine = MPI_COMM_NULL;
    return succeeded(self, MPI_Comm_dup(given, comm)) &&
           succeeded(self, MPI_Comm_set_errhandler(*comm, MPI_ERRORS_RETURN)) &&
           succeeded(self, MPI_Comm_rank(*comm, &self->rank)) &&
           succeeded(self, MPI_Comm_size(*comm, &self->size)) &&
           succeeded(self, MPI_Comm_split_type(*comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL,
                                               &machine)) &&
           succeeded(self, MPI_Comm_rank(machine, &self->local_rank)) &&
           succeeded(self,
                     MPI_Allreduce(&self->rank, &self->machine, 1, MPI_INT, MPI_MIN, machine)) &&
           succeeded(self, MPI_Comm_free(&machine)) && make_combiners(self);
}

__attribute__((visibility("default"))) TransportOpener TRANSPORT_OPENER;

bool TRANSPORT_OPENER(Transport *transport, const void *mpi_comm) {
    *transport = (Transport){.most_bytes = 1 << 30,
                             .send = send,
                             .receive = receive,
                             .test = test,
                             .close = close_transport,
                             .open_subcomm = open_subcomm,
                             .start = start_collective,
                             .state = calloc(1, sizeof(MpiState))};
    if (!transport->state) {
        return refuse(transport, "out of host memory");
    }
    if (is_running(transport) && start_mpi(transport, mpi_comm) &&
        join(transport, mpi_comm ? *(const MPI_Comm *)mpi_comm : MPI_COMM_WORLD)) {
        return true;
    }
    free(transport->state);
    return false;
}
