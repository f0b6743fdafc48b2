/* What an archive says that no pass needs, kept so as to write it again. */
#ifndef FRONTEND_EXTRAS_H
#define FRONTEND_EXTRAS_H

#include "frontend/archive.h"
#include "frontend/input_tree.h"
#include "frontend/module_calls.h"
#include "frontend/zip.h"

/* Of a parameter, buffer or constant. */
typedef struct StoredInput {
    Bytes storage;
    DType dtype;

} StoredInput;

struct ArchiveExtras {
    ArchiveFacts facts;
    const InputTree *inputs;

    const Zip *zip;
    const char *name; /* of the program in it */
    const char *extra_folder;
    const ZipMember *samples; /* NULL if there are none */
    Map stored;               /* StoredInput, by the address of the tensor's first element */

    Map trainable;    /* the names of inputs that require gradients */
    Map found_ranges; /* JSON text for data-dependent symbols, by our name for them */

    /* JSON text, or NULL */
    VEC(MetaField) ranges; /* of the inputs' sizes */
    const char *opset, *verifiers, *guards, *device;
    VEC(MetaField) metadata; /* the graph's, other than `custom` */
    ModuleCalls modules;
};

/* PyTorch has no schema for higher-order and scalar operators, and binds theirs by position. */
static inline bool op_has_schema(const Op *op) {
    static const char *const without[] = {"higher_order.", "_operator.", "builtins.", "math.",
                                          "torch."};
    for (int i = 0; i < COUNT_OF(without); i++) {
        if (string_starts_with(op->name, without[i])) {
            return false;
        }
    }
    return true;
}

#endif
