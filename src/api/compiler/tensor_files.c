/* Lists of tensors from and to files. */
#include "api/runtime/call.h"
#include "frontend/tensor_file.h"
#include "runtime/distributed/communicator.h"
#include "runtime/tensors.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct Creation {
    const char *path;
    pf_tensors **tensors;
} Creation;

typedef struct SavingTensors {
    const pf_tensors *tensors;
    const char *path;
    Communicator *communicator;
    Arena *scratch;
    NewFile *draft;
} SavingTensors;

static void load(Arena *arena, void *data) {
    const Creation *call = data;
    NEED(call->path);
    NEED(call->tensors);
    pf_tensors *tensors = tensors_new(arena);
    Arena *scratch = arena_new(arena);
    NamedTensors found = tensor_file_read(scratch, call->path);
    EACH(named, found) { /* copies, which stay as they are if the file is overwritten */
        tensors_add_copy(tensors, named->name ? named->name : "", &named->tensor);
        tensor_release_pages(&named->tensor);
    }
    arena_free(scratch);
    *call->tensors = tensors;
}

pf_error *pf_tensors_load(const char *path, pf_tensors **tensors) {
    CLEAR_RESULT(tensors);
    return api_create(load, &(Creation){path, tensors});
}

/* Names a file across machines. Gives "" for a device such as /dev/null, which ranks may share. */
static const char *place_of(Arena *arena, const char *path) {
    struct stat status;
    char host[HOST_NAME_MAX + 1] = "";
    char folder[PATH_MAX] = "";
    if ((stat(path, &status) == 0 && !S_ISREG(status.st_mode)) ||
        gethostname(host, HOST_NAME_MAX) || (*path != '/' && !getcwd(folder, sizeof folder))) {
        return "";
    }
    return string_printf(arena, "%s:%s/%s", host, folder, path);
}

static void refuse_shared_path(const SavingTensors *call) {
    const int own = call->communicator->world.own;
    const char **places = gather_texts(call->communicator, call->scratch, "the saving of tensors",
                                       place_of(call->scratch, call->path));
    for (int rank = 0; rank < call->communicator->world.count; rank++) {
        if (rank != own && *places[own] && string_equal(places[rank], places[own])) {
            fail(PF_USAGE, "ranks %d and %d would both write %s; put {rank} in the name", own, rank,
                 call->path);
        }
    }
}

static void write_draft(void *data) {
    SavingTensors *call = data;
    NEED(call->tensors);
    NEED(call->path);
    if (call->communicator) {
        refuse_shared_path(call);
    }
    NamedTensors named = {0};
    EACH(listed, call->tensors->list)
        PUSH(call->scratch, named, (NamedTensor){(*listed)->name, (*listed)->tensor});
    call->draft = tensor_file_draft(call->scratch, call->path, named.items, named.count);
    file_sync(call->draft);
}

static void commit_draft(void *data) {
    file_commit_revocably(((const SavingTensors *)data)->draft);
}

static void commit_together(void *data) {
    take_round(((const SavingTensors *)data)->communicator, "the naming of files", commit_draft,
               data);
}

static void withdraw_file(void *data) {
    file_revoke(((const SavingTensors *)data)->draft);
}

/* As a round, since mpirun kills the others once a rank has ended with the error. */
static void withdraw_together(void *data) {
    take_round(((const SavingTensors *)data)->communicator, "the removal of files", withdraw_file,
               data);
}

static void save(Arena *scratch, void *data) {
    SavingTensors *call = data;
    call->scratch = scratch;
    take_round(call->communicator, "the end of saving", write_draft, call);
    pf_error *error = guard(commit_together, call);
    if (error) {
        pf_error_free(guard(withdraw_together, call));
        fail_with(error);
    }
}

pf_error *pf_tensors_save_together(const pf_tensors *tensors, const char *path,
                                   pf_communicator *communicator) {
    return api_call_with_scratch(save, &(SavingTensors){tensors, path, communicator});
}

pf_error *pf_tensors_save(const pf_tensors *tensors, const char *path) {
    return pf_tensors_save_together(tensors, path, NULL);
}
