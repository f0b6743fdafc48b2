#include "kernel/operations.h"

#include "base/arena.h"

static const KernelOperation operations[] = {
#define OPERATION(id, name, operands, types, traits, feature, c_text)                              \
    [PF_OP_##id] = {name, operands, TYPES_##types, traits, feature, c_text},
#include "kernel/operations.def"
#undef OPERATION
};

const KernelOperation *kernel_operation(int op) {
    if (op < 0 || op >= COUNT_OF(operations) || !operations[op].name) {
        fail(PF_UNSUPPORTED, "Portfire %s does not know operation %d; update Portfire",
             PORTFIRE_VERSION, op);
    }
    return &operations[op];
}
