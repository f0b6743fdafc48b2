/* What the parts of libportfire-mpi.so share. */
#ifndef MPI_MODULE_H
#define MPI_MODULE_H

#include "runtime/distributed/transport.h"

#include <mpi.h>

_Static_assert(sizeof(MPI_Request) <= sizeof(TransportRequest),
               "a TransportRequest holds an MPI_Request");

typedef union MpiHandle {
    TransportRequest ours;
    MPI_Request theirs;
} MpiHandle;

struct Subcomm {
    Subcomm *next;
    MPI_Comm comm;
    int count;
    /* Arguments of the collective that is under way, which MPI may read until it ends. */
    int *ones, *zeroes;
    int type_count;
    MPI_Datatype types[]; /* room for two for each member */
};

typedef struct MpiState {
    MPI_Comm comm; /* a duplicate, so that our messages and the host's never meet */
    bool started_mpi;
    Subcomm *subcomms;
    MPI_Op own_combiners[HOST_MAX + 1];
} MpiState;

/* module.c. Where these return false, the transport's `error` says why. */
bool refuse(Transport *self, const char *cause);
bool succeeded(Transport *self, int code);
bool is_running(Transport *self);

/* collectives.c */
bool open_subcomm(Transport *self, const int *ranks, int count, Subcomm **opened);
bool start_collective(Transport *self, Subcomm *subcomm, const HostCollective *collective,
                      TransportRequest *request);
/* Gives back what they hold of MPI's. */
void free_subcomms(MpiState *state);

/* combiners.c */
bool make_combiners(Transport *self);
void free_combiners(MpiState *state);
MPI_Datatype operand_type(HostOperand operand);
MPI_Op combiner_op(const MpiState *state, HostCombiner combiner, HostOperand operand);

#endif
