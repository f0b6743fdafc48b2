/* Collectives between GPUs, through RCCL or NCCL. They go into the device's stream, like kernels.
 */
#include "backends/hip/hip.h"
#include "backends/hip/libraries.h"
#include "backends/hip/rccl.h"
#include "base/dtype.h"
#include "base/setting.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

typedef struct Rccl {
    const char *name; /* with its version */
    const char *(*GetErrorString)(int code);
#define X(name, ...) int (*name)(__VA_ARGS__);
    RCCL_FUNCTIONS(X)
#undef X
} Rccl;

typedef struct RcclGroup {
    void *comm;
    int members;
} RcclGroup;

static void load_library(Arena *scratch, void *data) {
    enum { FIRST_WITH_AVERAGES = 21000 }; /* 2.10 */
    HipDevice *device = data;
    const Platform *platform = &device->platform;
    void *library =
        load_beside_runtime(platform, vendor_libraries(scratch, platform, LIBRARY_COLLECTIVES));
    Rccl rccl = {0};
    bool whole =
        library && find_function(library, "ncclGetErrorString", (void *)&rccl.GetErrorString);
#define X(name, ...) whole = whole && find_function(library, "nccl" #name, (void *)&rccl.name);
    RCCL_FUNCTIONS(X)
#undef X
    int version = 0;
    if (whole && rccl.GetVersion(&version) == 0 && version >= FIRST_WITH_AVERAGES) {
        rccl.name = string_printf(device->arena, "%s %d.%d.%d",
                                  platform->vendor == VENDOR_AMD ? "RCCL" : "NCCL", version / 10000,
                                  version / 100 % 100, version % 100);
        device->rccl = arena_copy(device->arena, &rccl, 1, sizeof rccl);
    }
}

const char *hip_collective_library(pf_backend_device *device) {
    HipDevice *own = (HipDevice *)device;
    if (!own->rccl && !string_equal(setting("PORTFIRE_RCCL"), "0")) {
        (void)report_guarded(&(pf_report){""}, load_library, own);
    }
    return own->rccl ? own->rccl->name : NULL;
}

static void check(Calls *calls, const char *function, int code) {
    const Rccl *rccl = calls->device->rccl;
    if (code != 0 && calls->status == PF_OK) {
        calls->status = report_failure(
            calls->report, PF_SYSTEM,
            "nccl%s of %s failed: %s; NCCL_DEBUG=WARN shows more, and with PORTFIRE_RCCL=0 "
            "collectives go through the host",
            function, rccl->name, rccl->GetErrorString(code));
    }
}

#define RCCL(calls, function, ...)                                                                 \
    ((calls)->status == PF_OK                                                                      \
         ? check(calls, #function, (calls)->device->rccl->function(__VA_ARGS__))                   \
         : (void)0)

_Static_assert(sizeof(RcclId) == sizeof(pf_group_key), "a key holds an ncclUniqueId");

pf_status hip_make_group_key(pf_backend_device *device, pf_group_key *key, pf_report *report) {
    Calls calls = calls_begin(device, report);
    RCCL(&calls, GetUniqueId, (RcclId *)key);
    return calls_end(&calls);
}

pf_status hip_open_group(pf_backend_device *device, const pf_group_key *key, int32_t member,
                         int32_t members, pf_backend_group **group, pf_report *report) {
    RcclGroup *own = calloc(1, sizeof *own);
    if (!own) {
        return report_failure(report, PF_SYSTEM, "out of memory");
    }
    RcclId id;
    void *comm = NULL;
    memcpy(&id, key, sizeof id);
    Calls calls = calls_begin(device, report);
    RCCL(&calls, CommInitRank, &comm, members, id, member);
    *own = (RcclGroup){calls.status == PF_OK ? comm : NULL, members};
    if (calls_end(&calls) == PF_OK) {
        *group = (pf_backend_group *)own;
    } else {
        hip_close_group(device, (pf_backend_group *)own);
    }
    return calls.status;
}

/* ncclCommDestroy would wait for the other members. */
void hip_close_group(pf_backend_device *device, pf_backend_group *group) {
    const RcclGroup *own = (RcclGroup *)group;
    if (own->comm) {
        Calls calls = calls_begin(device, NULL);
        (void)calls.device->rccl->CommAbort(own->comm);
        calls_end(&calls);
    }
    free(group);
}

enum { DECLINED = -1 };

static int type_of(DType dtype) {
    switch (dtype) {
    case PF_BOOL:
    case PF_UINT8: return RCCL_UINT8;
    case PF_INT8: return RCCL_INT8;
    case PF_INT32: return RCCL_INT32;
    case PF_UINT32: return RCCL_UINT32;
    case PF_INT64: return RCCL_INT64;
    case PF_UINT64: return RCCL_UINT64;
    case PF_FLOAT16: return RCCL_FLOAT16;
    case PF_BFLOAT16: return RCCL_BFLOAT16;
    case PF_FLOAT32: return RCCL_FLOAT32;
    case PF_FLOAT64: return RCCL_FLOAT64;
    default: return DECLINED;
    }
}

/* RCCL has no bitwise reductions, and its minimum and maximum of floats can lose a NaN. */
static int op_of(const char *reduction, DType dtype) {
    static const struct {
        const char *name;
        int for_floats, for_integers, for_bools;
    } ops[] = {{"sum", RCCL_SUM, RCCL_SUM, RCCL_MAX},
               {"avg", RCCL_AVG, DECLINED, DECLINED},
               {"product", RCCL_PRODUCT, RCCL_PRODUCT, RCCL_MIN},
               {"min", DECLINED, RCCL_MIN, RCCL_MIN},
               {"max", DECLINED, RCCL_MAX, RCCL_MAX}};
    for (int i = 0; i < COUNT_OF(ops); i++) {
        if (string_equal(ops[i].name, reduction)) {
            return dtype_is_float(dtype) ? ops[i].for_floats
                   : dtype == PF_BOOL    ? ops[i].for_bools
                                         : ops[i].for_integers;
        }
    }
    return DECLINED;
}

static void exchange(Calls *calls, const RcclGroup *group,
                     const pf_collective_arguments *arguments) {
    const char *source = hip_address(arguments->source);
    char *result = hip_address(arguments->result);
    void *stream = calls->device->stream;
    const size_t element = (size_t)dtype_bytes(arguments->dtype);
    RCCL(calls, GroupStart, );
    if (calls->status != PF_OK) {
        return;
    }
    for (int peer = 0; peer < group->members; peer++) {
        const size_t sent = element * (size_t)arguments->splits[peer];
        const size_t received = element * (size_t)arguments->splits[group->members + peer];
        if (sent) {
            RCCL(calls, Send, source, sent, RCCL_UINT8, peer, group->comm, stream);
        }
        if (received) {
            RCCL(calls, Recv, result, received, RCCL_UINT8, peer, group->comm, stream);
        }
        source += sent;
        result += received;
    }
    check(calls, "GroupEnd", calls->device->rccl->GroupEnd());
}

pf_status hip_collect(pf_backend_device *device, pf_backend_group *group,
                      const pf_collective_arguments *arguments, pf_report *report) {
    const int type = type_of(arguments->dtype), op = op_of(arguments->reduction, arguments->dtype);
    if (!string_equal(arguments->reduction, "none") && (type == DECLINED || op == DECLINED)) {
        return PF_UNSUPPORTED;
    }
    const RcclGroup *own = (RcclGroup *)group;
    const char *kind = arguments->kind, *source = hip_address(arguments->source);
    char *result = hip_address(arguments->result);
    const size_t count = (size_t)arguments->result_count;
    /* What is only moved goes as bytes, so that every dtype can. */
    const size_t bytes = (size_t)(arguments->source_count * dtype_bytes(arguments->dtype));
    Calls calls = calls_begin(device, report);
    void *stream = calls.device->stream;
    if (string_equal(kind, "all_reduce")) {
        RCCL(&calls, AllReduce, source, result, count, type, op, own->comm, stream);
    } else if (string_equal(kind, "reduce_scatter_tensor")) {
        RCCL(&calls, ReduceScatter, source, result, count, type, op, own->comm, stream);
    } else if (string_equal(kind, "all_gather_into_tensor")) {
        RCCL(&calls, AllGather, source, result, bytes, RCCL_UINT8, own->comm, stream);
    } else if (string_equal(kind, "broadcast")) {
        RCCL(&calls, Broadcast, source, result, bytes, RCCL_UINT8, arguments->root, own->comm,
             stream);
    } else {
        exchange(&calls, own, arguments);
    }
    return calls_end(&calls);
}
