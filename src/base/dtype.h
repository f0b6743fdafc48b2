/* Element types, and single elements in host memory. */
#ifndef BASE_DTYPE_H
#define BASE_DTYPE_H

#include <portfire/portfire.h>
#include <stdbool.h>

typedef pf_dtype DType;

#define NO_DTYPE ((DType)0)
#define LAST_DTYPE PF_FLOAT8_E8M0FNU

const char *dtype_name(DType dtype); /* PyTorch's, such as "float32" */
int dtype_bytes(DType dtype);
bool dtype_is_float(DType dtype);
bool dtype_is_half(DType dtype); /* float16 or bfloat16 */
bool dtype_is_float8(DType dtype);
bool dtype_is_narrow(DType dtype);  /* a float of 8 or 16 bits */
bool dtype_is_integer(DType dtype); /* not bool */
bool dtype_is_signed(DType dtype);
bool dtype_is_complex(DType dtype); /* these do not count as floats */
/* The dtype of a complex number's two parts; any other dtype stays as it is. */
DType dtype_real(DType dtype);
/* The complex dtype that holds every value of this one. */
DType dtype_complex(DType dtype);
/* What arithmetic is done in: float32 for the narrow floats, else the dtype itself. */
DType dtype_compute(DType dtype);
/* torch.promote_types */
DType dtype_promote(DType a, DType b);
/* The limits of bool or an integer dtype; uint64's greatest comes as its bits. */
int64_t dtype_least(DType dtype);
int64_t dtype_greatest(DType dtype);

/* These convert as PyTorch does, and need no alignment. A complex element is read as its real
 * part. */
double element_real(DType dtype, const void *element);
int64_t element_integer(DType dtype, const void *element);
void element_set_real(DType dtype, void *element, double value);
void element_set_integer(DType dtype, void *element, int64_t value);

#endif
