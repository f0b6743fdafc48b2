/* Messages between ranks. This is all that Portfire asks of MPI, and all that the module
 * libportfire-mpi.so supplies. It is no public interface: both sides come from one build. */
#ifndef RUNTIME_DISTRIBUTED_TRANSPORT_H
#define RUNTIME_DISTRIBUTED_TRANSPORT_H

#include <stdbool.h>
#include <stdint.h>

enum { ANY_RANK = -1 };

typedef struct Ticket {
    uint64_t bits;
} Ticket;

typedef struct Transport Transport;

/* No entry waits for another rank, except close. Between two ranks, the messages of one channel go
 * to the receives in order. An entry that fails returns false, with the cause in `error`. */
struct Transport {
    int rank, size;
    int local_rank; /* among the ranks of this machine */
    int most_bytes; /* of one message */
    bool (*send)(Transport *self, int to, int channel, const void *data, int bytes, Ticket *ticket);
    bool (*receive)(Transport *self, int from, int channel, void *data, int bytes, Ticket *ticket);
    /* A ticket that is done is gone. */
    bool (*test)(Transport *self, Ticket *ticket, bool *done);
    /* Withdraws a receive. `quiet` says that no message is or will be under way. */
    void (*close)(Transport *self, Ticket *unmatched, bool quiet);
    void *state;
    char error[512];
};

/* `mpi_comm` is as for pf_communicator_new. */
typedef bool TransportOpener(Transport *transport, const void *mpi_comm);

/* The module's one symbol. Its number goes up whenever this file changes. */
#define TRANSPORT_OPENER portfire_open_transport_1

#endif
