/* The part of RCCL's interface that Portfire uses, which is also NCCL's. It is opened at run time.
 */
#ifndef BACKENDS_HIP_RCCL_H
#define BACKENDS_HIP_RCCL_H

#include <stddef.h>

/* An ncclUniqueId, which is passed by value. */
typedef struct RcclId {
    char bytes[128];
} RcclId;

/* X(the name after "nccl", parameters...) */
#define RCCL_FUNCTIONS(X)                                                                          \
    X(GetVersion, int *version)                                                                    \
    X(GetUniqueId, RcclId *id)                                                                     \
    X(CommInitRank, void **comm, int members, RcclId id, int member)                               \
    X(CommAbort, void *comm)                                                                       \
    X(AllReduce, const void *source, void *result, size_t count, int type, int op, void *comm,     \
      void *stream)                                                                                \
    X(ReduceScatter, const void *source, void *result, size_t result_count, int type, int op,      \
      void *comm, void *stream)                                                                    \
    X(AllGather, const void *source, void *result, size_t source_count, int type, void *comm,      \
      void *stream)                                                                                \
    X(Broadcast, const void *source, void *result, size_t count, int type, int root, void *comm,   \
      void *stream)                                                                                \
    X(Send, const void *source, size_t count, int type, int peer, void *comm, void *stream)        \
    X(Recv, void *result, size_t count, int type, int peer, void *comm, void *stream)              \
    X(GroupStart, void)                                                                            \
    X(GroupEnd, void)

/* ncclDataType_t and ncclRedOp_t */
enum {
    RCCL_INT8,
    RCCL_UINT8,
    RCCL_INT32,
    RCCL_UINT32,
    RCCL_INT64,
    RCCL_UINT64,
    RCCL_FLOAT16,
    RCCL_FLOAT32,
    RCCL_FLOAT64,
    RCCL_BFLOAT16
};
enum { RCCL_SUM, RCCL_PRODUCT, RCCL_MAX, RCCL_MIN, RCCL_AVG };

#endif
