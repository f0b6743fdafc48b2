/* What torch.save writes: a zip with a pickle and the storages of its tensors.
 *
 * Nothing is executed. The pickle may name only a closed list of PyTorch's and Python's
 * constructors, whose effect is imitated here. Only a tensor subclass may bring other names, which
 * are ignored. */
#ifndef FRONTEND_PICKLE_H
#define FRONTEND_PICKLE_H

#include "base/map.h"
#include "frontend/storage.h"
#include "frontend/subscript.h"

typedef enum PickleKind {
    PICKLE_OTHER, /* None, a float or a long string */
    PICKLE_INT,   /* a bool too */
    PICKLE_STRING,
    PICKLE_SEQUENCE,
    PICKLE_DICT,
    PICKLE_TENSOR,
    PICKLE_STORAGE,
    PICKLE_DTYPE, /* or a storage's class */
    PICKLE_CONSTRUCTOR,
    PICKLE_SUBCLASS, /* of Tensor, which wraps other tensors */
    PICKLE_OPAQUE    /* any other class or object among a subclass's attributes */
} PickleKind;

/* Objects may be shared, and may contain themselves. */
typedef struct Pickle {
    PickleKind kind;
    union {
        int64_t integer;
        const char *string;
        VEC(struct Pickle *) sequence;
        Map dict;
        const StoredTensor *stored; /* of a storage, only the dtype and `mapped` are set */
        DType dtype;
        int constructor;
        const struct Pickle *attributes; /* of a subclass */
    };
} Pickle;

const Pickle *pickle_load(Arena *arena, Bytes saved, bool mapped);
/* container[subscript], or NULL if there is none or `container` is NULL. */
const Pickle *pickle_item(const Pickle *container, Subscript subscript);

_Noreturn void fail_on_meta_device(void);

#endif
