/* The OpenCL backend with collectives of its own, as RCCL would give them to HIP. Its devices are
 * linked by files in $LINKED_FOLDER. It declines reductions, and groups of one. */
#include "backends/opencl/opencl.h"
#include "base/dtype.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct pf_backend_group {
    pf_group_key key; /* the name of its folder */
    int member, members, calls;
};

static pf_status make_group_key(pf_backend_device *device, pf_group_key *key, pf_report *report) {
    (void)device, (void)report;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/XXXXXX", getenv("LINKED_FOLDER"));
    if (!mkdtemp(path)) {
        return PF_SYSTEM;
    }
    snprintf((char *)key->bytes, sizeof key->bytes, "%s", strrchr(path, '/') + 1);
    return PF_OK;
}

static pf_status open_group(pf_backend_device *device, const pf_group_key *key, int32_t member,
                            int32_t members, pf_backend_group **group, pf_report *report) {
    (void)device, (void)report;
    if (members == 1) {
        return PF_UNSUPPORTED;
    }
    *group = malloc(sizeof **group);
    if (!*group) {
        return PF_SYSTEM;
    }
    **group = (pf_backend_group){*key, member, members};
    return PF_OK;
}

static void close_group(pf_backend_device *device, pf_backend_group *group) {
    (void)device;
    free(group);
}

static FILE *open_link(const pf_backend_group *group, int member, const char *mode) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/%d.%d", getenv("LINKED_FOLDER"), group->key.bytes,
             group->calls, member);
    return fopen(path, mode);
}

static void fetch(const pf_backend_group *group, int member, void *data, size_t bytes) {
    for (bool whole = false; !whole; usleep(1000)) {
        FILE *file = open_link(group, member, "rb");
        whole = file && fread(data, 1, bytes, file) == bytes;
        if (file) {
            fclose(file);
        }
    }
}

static pf_status collect(pf_backend_device *device, pf_backend_group *group,
                         const pf_collective_arguments *arguments, pf_report *report) {
    const bool gathers = strcmp(arguments->kind, "all_gather_into_tensor") == 0;
    const size_t bytes = (size_t)(arguments->source_count * dtype_bytes(arguments->dtype));
    uint8_t data[4096];
    if ((!gathers && strcmp(arguments->kind, "broadcast") != 0) || bytes > sizeof data) {
        return PF_UNSUPPORTED;
    }
    bool failed = opencl_backend.read(device, arguments->source, 0, data, bytes, report) ||
                  opencl_backend.finish(device, report);
    FILE *file = open_link(group, group->member, "wb");
    failed |= !file || fwrite(data, 1, bytes, file) != bytes;
    failed |= file && fclose(file);
    for (int part = 0; !failed && part < (gathers ? group->members : 1); part++) {
        fetch(group, gathers ? part : arguments->root, data, bytes);
        failed = opencl_backend.write(device, arguments->result, (size_t)part * bytes, data, bytes,
                                      report) ||
                 opencl_backend.finish(device, report);
    }
    group->calls++;
    return failed ? PF_SYSTEM : PF_OK;
}

const pf_backend *pf_backend_entry(uint32_t version) {
    static pf_backend backend;
    backend = opencl_backend;
    backend.name = "linked";
    backend.make_group_key = make_group_key;
    backend.open_group = open_group;
    backend.close_group = close_group;
    backend.collect = collect;
    return version >= PF_BACKEND_VERSION ? &backend : NULL;
}
