#include "backends/opencl/clblast.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>

struct CLBlast {
    Sgemm *single;
    SgemmStridedBatched *batched;
    int (*clear_cache)(void);
};

pf_status clblast_open(pf_backend_device *device, pf_report *report) {
    OpenCLDevice *own = (OpenCLDevice *)device;
    if (own->clblast) {
        return PF_OK;
    }
    const char *chosen = secure_getenv("PORTFIRE_CLBLAST");
    const char *file = chosen && *chosen ? chosen : "libclblast.so.1";
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library) {
        return report_failure(report, PF_SYSTEM,
                              "CLBlast is not installed (%s); on Debian or Ubuntu, `apt install "
                              "libclblast1` gives it, or use --matmul generated",
                              dlerror());
    }
    struct CLBlast found = {0};
    if (!find_function(library, "CLBlastSgemm", (void *)&found.single) ||
        !find_function(library, "CLBlastSgemmStridedBatched", (void *)&found.batched) ||
        !find_function(library, "CLBlastClearCache", (void *)&found.clear_cache)) {
        return report_failure(report, PF_SYSTEM,
                              "%s lacks functions of CLBlast; install CLBlast 1.5 or later", file);
    }
    own->clblast = malloc(sizeof found);
    if (!own->clblast) {
        return report_failure(report, PF_SYSTEM, "out of memory");
    }
    *own->clblast = found;
    return PF_OK;
}

/* The programs in its cache would keep the device's context alive. */
void clblast_close(OpenCLDevice *device) {
    if (device->clblast) {
        (void)device->clblast->clear_cache();
    }
    free(device->clblast);
}

/* Its kernels index with an int, and it does not check that they can. */
static bool is_addressable(const pf_matrices *x, int64_t batches, int64_t rows, int64_t columns) {
    const int64_t lines = x->transposed ? columns : rows;
    return x->offset + (batches - 1) * x->batch_stride + lines * x->leading <= INT_MAX;
}

pf_status clblast_accepts(const pf_matmul_arguments *product, pf_report *report) {
    if (is_addressable(&product->a, product->batches, product->m, product->k) &&
        is_addressable(&product->b, product->batches, product->k, product->n) &&
        is_addressable(&product->c, product->batches, product->m, product->n)) {
        return PF_OK;
    }
    return report_failure(report, PF_UNSUPPORTED,
                          "CLBlast cannot address 2^31 elements or more; use --matmul generated");
}

/* For large matrices whose lines have no gaps, CLBlast's batched routine may use a buffer as it is,
 * ignoring the offset and the stride that it was given. */
static bool suits_batched(const pf_matrices *x, int64_t rows, int64_t columns) {
    return x->leading != (x->transposed ? rows : columns) ||
           (x->offset == 0 && x->batch_stride == rows * columns);
}

static unsigned transposition(const pf_matrices *x) {
    return x->transposed ? CLBLAST_TRANSPOSED : CLBLAST_AS_IT_IS;
}

#define ONE(x, batch)                                                                              \
    (cl_mem)(x).buffer, (size_t)((x).offset + (batch) * (x).batch_stride), (size_t)(x).leading
#define ALL(x) ONE(x, 0), (size_t)(x).batch_stride

pf_status clblast_multiply(OpenCLDevice *device, const pf_matmul_arguments *product,
                           pf_report *report) {
    const pf_matrices a = product->a, b = product->b, c = product->c;
    const size_t m = (size_t)product->m, n = (size_t)product->n, k = (size_t)product->k;
    int code = 0;
    if (product->batches > 1 && suits_batched(&a, product->m, product->k) &&
        suits_batched(&b, product->k, product->n) && suits_batched(&c, product->m, product->n)) {
        code = device->clblast->batched(CLBLAST_ROW_MAJOR, transposition(&a), transposition(&b), m,
                                        n, k, 1, ALL(a), ALL(b), 0, ALL(c),
                                        (size_t)product->batches, &device->queue, NULL);
    } else {
        for (int64_t i = 0; i < product->batches && code == 0; i++) {
            code = device->clblast->single(CLBLAST_ROW_MAJOR, transposition(&a), transposition(&b),
                                           m, n, k, 1, ONE(a, i), ONE(b, i), 0, ONE(c, i),
                                           &device->queue, NULL);
        }
    }
    return code == 0 ? PF_OK
                     : report_failure(report, PF_SYSTEM,
                                      "CLBlast failed with status %d (see clblast_c.h); use "
                                      "--matmul generated",
                                      code);
}
