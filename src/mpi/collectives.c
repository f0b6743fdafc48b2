/* Groups of ranks, and MPI's non-blocking collectives among them. */
#include "mpi/module.h"

#include <stdlib.h>

/* Open MPI makes a communicator by messages with this tag, which must be none of our channels. */
enum { SUBCOMM_TAG = 100 };

bool open_subcomm(Transport *self, const int *ranks, int count, Subcomm **opened) {
    MpiState *state = self->state;
    Subcomm *subcomm =
        calloc(1, sizeof *subcomm + 2 * (size_t)count * (sizeof(MPI_Datatype) + sizeof(int)));
    if (!subcomm) {
        return refuse(self, "out of host memory");
    }
    *subcomm = (Subcomm){state->subcomms, MPI_COMM_NULL, count,
                         (int *)(subcomm->types + 2 * (size_t)count)};
    subcomm->zeroes = subcomm->ones + count;
    for (int member = 0; member < count; member++) {
        subcomm->ones[member] = 1;
    }
    *opened = state->subcomms = subcomm;
    MPI_Group all = MPI_GROUP_NULL, members = MPI_GROUP_NULL;
    return is_running(self) && succeeded(self, MPI_Comm_group(state->comm, &all)) &&
           succeeded(self, MPI_Group_incl(all, count, ranks, &members)) &&
           succeeded(self,
                     MPI_Comm_create_group(state->comm, members, SUBCOMM_TAG, &subcomm->comm)) &&
           succeeded(self, MPI_Comm_set_errhandler(subcomm->comm, MPI_ERRORS_RETURN)) &&
           succeeded(self, MPI_Group_free(&members)) && succeeded(self, MPI_Group_free(&all));
}

static void free_types(Subcomm *subcomm) {
    while (subcomm->type_count) {
        MPI_Type_free(&subcomm->types[--subcomm->type_count]);
    }
}

void free_subcomms(MpiState *state) {
    for (Subcomm *subcomm = state->subcomms; subcomm; subcomm = subcomm->next) {
        free_types(subcomm);
        if (subcomm->comm != MPI_COMM_NULL) {
            MPI_Comm_free(&subcomm->comm);
        }
    }
}

/* MPI 3 counts in ints. So a stretch of bytes, of any length and at any offset, becomes one element
 * of a type of its own. */
static bool add_type(Transport *self, Subcomm *subcomm, int64_t offset, int64_t bytes) {
    enum { BLOCK_BYTES = 1 << 30 };
    const int lengths[] = {(int)(bytes / BLOCK_BYTES), (int)(bytes % BLOCK_BYTES)};
    const MPI_Aint starts[] = {offset, offset + bytes - lengths[1]};
    MPI_Datatype parts[] = {MPI_DATATYPE_NULL, MPI_BYTE};
    MPI_Datatype *type = &subcomm->types[subcomm->type_count];
    if (!succeeded(self, MPI_Type_contiguous(BLOCK_BYTES, MPI_BYTE, &parts[0])) ||
        !succeeded(self, MPI_Type_create_struct(2, lengths, starts, parts, type))) {
        return false;
    }
    subcomm->type_count++;
    return succeeded(self, MPI_Type_commit(type)) && succeeded(self, MPI_Type_free(&parts[0]));
}

static bool add_types_for_members(Transport *self, Subcomm *subcomm, const int64_t *bytes) {
    int64_t offset = 0;
    for (int member = 0; member < subcomm->count; offset += bytes[member++]) {
        if (!add_type(self, subcomm, offset, bytes[member])) {
            return false;
        }
    }
    return true;
}

/* The analyser wants each request awaited in the function that makes it. */
/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker) */

static bool start(Transport *self, Subcomm *subcomm, const HostCollective *c,
                  MPI_Request *request) {
    MPI_Datatype operand = operand_type(c->operand), *types = subcomm->types;
    MPI_Op op = combiner_op(self->state, c->combiner, c->operand);
    switch (c->pattern) {
    case PATTERN_ALL_REDUCE:
        return succeeded(self, MPI_Iallreduce(c->source, c->result, (int)c->count, operand, op,
                                              subcomm->comm, request));
    case PATTERN_REDUCE_SCATTER:
        return succeeded(self, MPI_Ireduce_scatter_block(c->source, c->result, (int)c->count,
                                                         operand, op, subcomm->comm, request));
    case PATTERN_ALL_GATHER:
        return add_type(self, subcomm, 0, c->count) &&
               succeeded(self, MPI_Iallgather(c->source, 1, *types, c->result, 1, *types,
                                              subcomm->comm, request));
    case PATTERN_BROADCAST:
        return add_type(self, subcomm, 0, c->count) &&
               succeeded(self, MPI_Ibcast(c->result, 1, *types, c->root, subcomm->comm, request));
    default:
        return add_types_for_members(self, subcomm, c->splits) &&
               add_types_for_members(self, subcomm, c->splits + subcomm->count) &&
               succeeded(self, MPI_Ialltoallw(c->source, subcomm->ones, subcomm->zeroes, types,
                                              c->result, subcomm->ones, subcomm->zeroes,
                                              types + subcomm->count, subcomm->comm, request));
    }
}

bool start_collective(Transport *self, Subcomm *subcomm, const HostCollective *collective,
                      TransportRequest *request) {
    if (!is_running(self)) {
        return false;
    }
    free_types(subcomm);
    MpiHandle handle = {{0}};
    const bool started = start(self, subcomm, collective, &handle.theirs);
    *request = handle.ours;
    return started;
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */
