/* Portfire: compile and run programs saved by torch.export. */
#ifndef PORTFIRE_PORTFIRE_H
#define PORTFIRE_PORTFIRE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PF_API __attribute__((visibility("default")))

/* The kind of a failure. The numbers are also the command's exit statuses. */
typedef enum pf_status {
    PF_OK = 0,
    PF_MISMATCH = 1,    /* a comparison failed */
    PF_USAGE = 2,       /* the caller broke a rule of this interface */
    PF_BAD_INPUT = 3,   /* a model or tensor is missing, damaged or does not fit */
    PF_UNSUPPORTED = 4, /* valid, but Portfire cannot do it */
    PF_SYSTEM = 5       /* the device or the system failed */
} pf_status;

typedef enum pf_dtype {
    PF_BOOL = 1, /* one byte, 0 or 1 */
    PF_UINT8 = 2,
    PF_INT8 = 3,
    PF_INT16 = 4,
    PF_INT32 = 5,
    PF_INT64 = 6,
    PF_FLOAT16 = 7,
    PF_BFLOAT16 = 8,
    PF_FLOAT32 = 9,
    PF_FLOAT64 = 10,
    PF_UINT16 = 11,
    PF_UINT32 = 12,
    PF_UINT64 = 13
} pf_dtype;

/* A function that can fail returns NULL on success, and otherwise an error that the caller frees.
 */
typedef struct pf_error pf_error;

PF_API pf_status pf_error_status(const pf_error *error);
PF_API const char *pf_error_message(const pf_error *error);
PF_API void pf_error_free(pf_error *error);

#ifdef __cplusplus
}
#endif

#endif
