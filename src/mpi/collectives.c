/* Groups of ranks, and MPI's non-blocking collectives among them. */
#include "mpi/module.h"

#include <stdlib.h>

/* Open MPI makes a communicator by messages with this tag, which must be none of our channels. */
enum { TEAM_TAG = 100 };

bool open_team(Transport *self, const int *ranks, int count, Team **opened) {
    MpiState *state = self->state;
    Team *team = calloc(1, sizeof *team + 2 * (size_t)count * (sizeof(MPI_Datatype) + sizeof(int)));
    if (!team) {
        return refuse(self, "out of host memory");
    }
    *team = (Team){state->teams, MPI_COMM_NULL, count, (int *)(team->types + 2 * (size_t)count)};
    team->zeroes = team->ones + count;
    for (int member = 0; member < count; member++) {
        team->ones[member] = 1;
    }
    *opened = state->teams = team;
    MPI_Group all = MPI_GROUP_NULL, members = MPI_GROUP_NULL;
    return is_running(self) && succeeded(self, MPI_Comm_group(state->comm, &all)) &&
           succeeded(self, MPI_Group_incl(all, count, ranks, &members)) &&
           succeeded(self, MPI_Comm_create_group(state->comm, members, TEAM_TAG, &team->comm)) &&
           succeeded(self, MPI_Comm_set_errhandler(team->comm, MPI_ERRORS_RETURN)) &&
           succeeded(self, MPI_Group_free(&members)) && succeeded(self, MPI_Group_free(&all));
}

static void free_types(Team *team) {
    while (team->type_count) {
        MPI_Type_free(&team->types[--team->type_count]);
    }
}

void free_teams(MpiState *state) {
    for (Team *team = state->teams; team; team = team->next) {
        free_types(team);
        if (team->comm != MPI_COMM_NULL) {
            MPI_Comm_free(&team->comm);
        }
    }
}

/* MPI 3 counts in ints. So a stretch of bytes, of any length and at any offset, becomes one element
 * of a type of its own. */
static bool add_type(Transport *self, Team *team, int64_t offset, int64_t bytes) {
    enum { BLOCK_BYTES = 1 << 30 };
    const int lengths[] = {(int)(bytes / BLOCK_BYTES), (int)(bytes % BLOCK_BYTES)};
    const MPI_Aint starts[] = {offset, offset + bytes - lengths[1]};
    MPI_Datatype parts[] = {MPI_DATATYPE_NULL, MPI_BYTE};
    MPI_Datatype *type = &team->types[team->type_count];
    if (!succeeded(self, MPI_Type_contiguous(BLOCK_BYTES, MPI_BYTE, &parts[0])) ||
        !succeeded(self, MPI_Type_create_struct(2, lengths, starts, parts, type))) {
        return false;
    }
    team->type_count++;
    return succeeded(self, MPI_Type_commit(type)) && succeeded(self, MPI_Type_free(&parts[0]));
}

static bool add_types_for_members(Transport *self, Team *team, const int64_t *bytes) {
    int64_t offset = 0;
    for (int member = 0; member < team->count; offset += bytes[member++]) {
        if (!add_type(self, team, offset, bytes[member])) {
            return false;
        }
    }
    return true;
}

/* The analyser wants each request awaited in the function that makes it. */
/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker) */

static bool start(Transport *self, Team *team, const HostCollective *c, MPI_Request *request) {
    MPI_Datatype operand = operand_type(c->operand), *types = team->types;
    MPI_Op op = combiner_op(self->state, c->combiner, c->operand);
    switch (c->pattern) {
    case PATTERN_ALL_REDUCE:
        return succeeded(self, MPI_Iallreduce(c->source, c->result, (int)c->count, operand, op,
                                              team->comm, request));
    case PATTERN_REDUCE_SCATTER:
        return succeeded(self, MPI_Ireduce_scatter_block(c->source, c->result, (int)c->count,
                                                         operand, op, team->comm, request));
    case PATTERN_ALL_GATHER:
        return add_type(self, team, 0, c->count) &&
               succeeded(self, MPI_Iallgather(c->source, 1, *types, c->result, 1, *types,
                                              team->comm, request));
    case PATTERN_BROADCAST:
        return add_type(self, team, 0, c->count) &&
               succeeded(self, MPI_Ibcast(c->result, 1, *types, c->root, team->comm, request));
    default:
        return add_types_for_members(self, team, c->splits) &&
               add_types_for_members(self, team, c->splits + team->count) &&
               succeeded(self, MPI_Ialltoallw(c->source, team->ones, team->zeroes, types, c->result,
                                              team->ones, team->zeroes, types + team->count,
                                              team->comm, request));
    }
}

bool start_collective(Transport *self, Team *team, const HostCollective *collective,
                      Ticket *ticket) {
    if (!is_running(self)) {
        return false;
    }
    free_types(team);
    MpiHandle handle = {{0}};
    const bool started = start(self, team, collective, &handle.theirs);
    *ticket = handle.ours;
    return started;
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */
