/* Messages and collectives between ranks. This is all that Portfire asks of MPI, and all that the
 * module libportfire-mpi.so supplies. It is no public interface: both sides come from one build. */
#ifndef RUNTIME_DISTRIBUTED_TRANSPORT_H
#define RUNTIME_DISTRIBUTED_TRANSPORT_H

#include <stdbool.h>
#include <stdint.h>

enum { ANY_RANK = -1 };

typedef struct TransportRequest {
    uint64_t bits;
} TransportRequest;

/* A subcommunicator: the ranks of a group, as MPI knows them. It lasts as long as the transport. */
typedef struct Subcomm Subcomm;

typedef enum Pattern {
    PATTERN_ALL_REDUCE,
    PATTERN_REDUCE_SCATTER,
    PATTERN_ALL_GATHER,
    PATTERN_ALL_TO_ALL,
    PATTERN_BROADCAST /* in place, in `result` */
} Pattern;

typedef enum HostOperand {
    OPERAND_U8,
    OPERAND_U16,
    OPERAND_U32,
    OPERAND_U64,
    OPERAND_I8,
    OPERAND_I16,
    OPERAND_I32,
    OPERAND_I64,
    OPERAND_F32,
    OPERAND_F64,
    OPERAND_KINDS
} HostOperand;

/* Integers wrap around, and the minimum or maximum with a NaN is NaN. */
typedef enum HostCombiner {
    HOST_SUM,
    HOST_PRODUCT,
    HOST_MIN,
    HOST_MAX,
    HOST_AND,
    HOST_OR,
    HOST_XOR
} HostCombiner;

typedef struct HostCollective {
    Pattern pattern;
    const void *source;
    void *result;
    /* A reduction's operands in one member's result, which an int must hold; for the other patterns
     * the bytes that one member gives. */
    int64_t count;
    HostOperand operand;
    HostCombiner combiner;
    int root;
    const int64_t *splits; /* of an all-to-all: the bytes to each member, then those from each */
} HostCollective;

typedef struct Transport Transport;

/* No entry waits for another rank, except open_subcomm and close. Between two ranks, the messages
 * of one channel go to the receives in order. An entry that fails returns false, with the cause in
 * `error`. */
struct Transport {
    int rank, size;
    int local_rank; /* among the ranks of this machine */
    int machine;    /* the lowest rank on this machine */
    int most_bytes; /* of one message */
    bool (*send)(Transport *self, int to, int channel, const void *data, int bytes,
                 TransportRequest *request);
    bool (*receive)(Transport *self, int from, int channel, void *data, int bytes,
                    TransportRequest *request);
    /* A request is invalid once this has reported it done. */
    bool (*test)(Transport *self, TransportRequest *request, bool *done);
    /* Withdraws a receive. `quiet` says that no message is or will be under way. */
    void (*close)(Transport *self, TransportRequest *unmatched, bool quiet);
    /* All of `ranks` call it, and any two open the subcomms that they share in the same order. */
    bool (*open_subcomm)(Transport *self, const int *ranks, int count, Subcomm **subcomm);
    /* A subcomm has one collective under way at a time, and all its members must start that one. */
    bool (*start)(Transport *self, Subcomm *subcomm, const HostCollective *collective,
                  TransportRequest *request);
    void *state;
    char error[512];
};

/* `mpi_comm` is as for pf_communicator_new. */
typedef bool TransportOpener(Transport *transport, const void *mpi_comm);

/* The module's one symbol. Its number goes up whenever the binary interface above changes. */
#define TRANSPORT_OPENER portfire_open_transport_2

#endif
