/* What the runtime-only library has in place of the compiler. */
#include "api/runtime/model.h"

void model_read_archive(pf_model *model) {
    (void)model;
    fail(PF_UNSUPPORTED, "this is no .pfx, and libportfire-runtime reads nothing else; make one "
                         "with `portfire compile MODEL -o FILE.pfx`, or link with libportfire");
}
