/* An RCCL for the simulator, whose ranks exchange files in $HIP_STAND_IN_FOLDER. The tests build it
 * against a real header, REAL_HEADER, so its prototypes and numbers are the library's own. It frees
 * little, and aborts where the real one would hang. HIP_STAND_IN_FAIL=nccl makes a reduction fail.
 */
#ifdef REAL_HEADER
#include REAL_HEADER

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int hipLaunchHostFunc(void *stream, void (*function)(void *data), void *data);

enum { MOST_RANKS = 8, MOST_GROUPED = 2 * MOST_RANKS };

struct ncclComm {
    ncclUniqueId folder;
    int rank, count;
    int sent[MOST_RANKS], received[MOST_RANKS];
    bool is_aborted;
};

typedef struct RcclTransfer {
    ncclComm_t comm;
    int peer, serial;
    bool sends, reduces;
    void *data;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t op;
} RcclTransfer;

static size_t bytes_of(ncclDataType_t type) {
    switch (type) {
    case ncclInt8:
    case ncclUint8: return 1;
    case ncclFloat16:
    case ncclBfloat16: return 2;
    case ncclInt32:
    case ncclUint32:
    case ncclFloat32: return 4;
    default: return 8;
    }
}

#define COMBINED(a, b)                                                                             \
    (t->op == ncclProd  ? (a) * (b)                                                                \
     : t->op == ncclMax ? ((a) > (b) ? (a) : (b))                                                  \
     : t->op == ncclMin ? ((a) < (b) ? (a) : (b))                                                  \
                        : ((a) + (b)) / (t->op == ncclAvg && is_last ? t->comm->count : 1))
#define CASE(name, Type)                                                                           \
    case name:                                                                                     \
        ((Type *)t->data)[i] = COMBINED(((Type *)t->data)[i], ((const Type *)part)[i]);            \
        break;

static float from_bfloat(uint16_t bits) {
    return (union {
               uint32_t bits;
               float real;
           }){(uint32_t)bits << 16}
        .real;
}

static uint16_t to_bfloat(float real) {
    const uint32_t bits = (union {
                              float real;
                              uint32_t bits;
                          }){real}
                              .bits;
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static void reduce(const RcclTransfer *t, const void *part) {
    const bool is_last = t->peer == t->comm->count - 1;
    uint16_t *bfloats = t->data;
    for (size_t i = 0; i < t->count; i++) {
        switch (t->type) {
            CASE(ncclInt8, int8_t)
            CASE(ncclUint8, uint8_t)
            CASE(ncclInt32, int32_t)
            CASE(ncclUint32, uint32_t)
            CASE(ncclInt64, int64_t)
            CASE(ncclUint64, uint64_t)
            CASE(ncclFloat16, _Float16)
            CASE(ncclFloat32, float)
            CASE(ncclFloat64, double)
        case ncclBfloat16:
            bfloats[i] = to_bfloat(
                COMBINED(from_bfloat(bfloats[i]), from_bfloat(((const uint16_t *)part)[i])));
            break;
        default: abort();
        }
    }
}

static void transfer(void *data) {
    const RcclTransfer *t = data;
    const size_t bytes = t->count * bytes_of(t->type);
    char path[256], partial[256];
    snprintf(path, sizeof path, "%s/%d-to-%d.%d", t->comm->folder.internal,
             t->sends ? t->comm->rank : t->peer, t->sends ? t->peer : t->comm->rank, t->serial);
    snprintf(partial, sizeof partial, "%s/partial-%d", t->comm->folder.internal, t->comm->rank);
    if (t->comm->is_aborted) {
        return;
    }
    for (int tries = 0; !t->sends && access(path, F_OK) != 0 && tries < 60000; tries++) {
        usleep(1000);
    }
    const int file = t->sends ? creat(partial, 0600) : open(path, O_RDONLY);
    void *part = malloc(bytes + 1);
    if ((t->sends ? write(file, t->data, bytes) : read(file, part, bytes + 1)) != (ssize_t)bytes ||
        close(file) != 0 || (t->sends && rename(partial, path) != 0)) {
        abort();
    }
    if (t->reduces) {
        reduce(t, part);
    } else if (!t->sends) {
        memcpy(t->data, part, bytes);
    }
    free(part);
}

/* Within a group, receives wait for its end. */
static RcclTransfer *grouped[MOST_GROUPED];
static int grouped_count, depth;
static void *group_stream;

static ncclResult_t enqueue(RcclTransfer t, void *stream) {
    t.serial = (t.sends ? t.comm->sent : t.comm->received)[t.peer]++;
    RcclTransfer *copy = memcpy(malloc(sizeof t), &t, sizeof t);
    if (depth && !t.sends) {
        grouped[grouped_count++] = copy;
        group_stream = stream;
        return ncclSuccess;
    }
    return hipLaunchHostFunc(stream, transfer, copy) ? ncclInternalError : ncclSuccess;
}

ncclResult_t ncclGroupStart(void) {
    depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    for (int i = 0; i < grouped_count; i++) {
        hipLaunchHostFunc(group_stream, transfer, grouped[i]);
    }
    grouped_count = 0;
    return depth-- == 1 ? ncclSuccess : ncclInvalidUsage;
}

/* The stream's type differs between the two headers. */
ncclResult_t ncclSend(const void *source, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, STREAM stream) {
    return enqueue((RcclTransfer){comm, peer, 0, true, false, (void *)source, count, type}, stream);
}

ncclResult_t ncclRecv(void *result, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      STREAM stream) {
    return enqueue((RcclTransfer){comm, peer, 0, false, false, result, count, type}, stream);
}

static ncclResult_t reduce_all(const char *source, size_t stride, void *result, size_t count,
                               ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, void *stream) {
    const char *failure = getenv("HIP_STAND_IN_FAIL");
    if (failure && strcmp(failure, "nccl") == 0) {
        return ncclSystemError;
    }
    for (int peer = 0; peer < comm->count; peer++) {
        ncclSend(source + peer * stride * bytes_of(type), count, type, peer, comm, stream);
    }
    for (int peer = 0; peer < comm->count; peer++) {
        enqueue((RcclTransfer){comm, peer, 0, false, peer > 0, result, count, type, op}, stream);
    }
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *source, void *result, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, STREAM stream) {
    return reduce_all(source, 0, result, count, type, op, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *source, void *result, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, STREAM stream) {
    return reduce_all(source, count, result, count, type, op, comm, stream);
}

ncclResult_t ncclAllGather(const void *source, void *result, size_t count, ncclDataType_t type,
                           ncclComm_t comm, STREAM stream) {
    for (int peer = 0; peer < comm->count; peer++) {
        ncclSend(source, count, type, peer, comm, stream);
    }
    for (int peer = 0; peer < comm->count; peer++) {
        ncclRecv((char *)result + peer * count * bytes_of(type), count, type, peer, comm, stream);
    }
    return ncclSuccess;
}

ncclResult_t ncclBroadcast(const void *source, void *result, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, STREAM stream) {
    for (int peer = 0; comm->rank == root && peer < comm->count; peer++) {
        ncclSend(source, count, type, peer, comm, stream);
    }
    return ncclRecv(result, count, type, root, comm, stream);
}

ncclResult_t ncclGetVersion(int *version) {
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t code) {
    return code == ncclSystemError ? "unhandled system error" : "internal error";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    snprintf(id->internal, sizeof id->internal, "%s/XXXXXX", getenv("HIP_STAND_IN_FOLDER"));
    return mkdtemp(id->internal) ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int count, ncclUniqueId id, int rank) {
    *comm = malloc(sizeof **comm);
    **comm = (struct ncclComm){id, rank, count};
    return rank >= 0 && rank < count && count <= MOST_RANKS ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    comm->is_aborted = true;
    return ncclSuccess;
}

#endif
