#include "base/dtype.h"

#include "base/float8.h"
#include "base/half.h"

#include <math.h>
#include <string.h>

typedef enum Category { BOOLEAN, UNSIGNED, SIGNED, FLOATING, COMPLEX } Category;

static const struct {
    const char *name;
    int bytes;
    Category category;
} dtypes[LAST_DTYPE + 1] = {
    [NO_DTYPE] = {"none", 0, BOOLEAN},
    [PF_BOOL] = {"bool", 1, BOOLEAN},
    [PF_UINT8] = {"uint8", 1, UNSIGNED},
    [PF_UINT16] = {"uint16", 2, UNSIGNED},
    [PF_UINT32] = {"uint32", 4, UNSIGNED},
    [PF_UINT64] = {"uint64", 8, UNSIGNED},
    [PF_INT8] = {"int8", 1, SIGNED},
    [PF_INT16] = {"int16", 2, SIGNED},
    [PF_INT32] = {"int32", 4, SIGNED},
    [PF_INT64] = {"int64", 8, SIGNED},
    [PF_FLOAT16] = {"float16", 2, FLOATING},
    [PF_BFLOAT16] = {"bfloat16", 2, FLOATING},
    [PF_FLOAT32] = {"float32", 4, FLOATING},
    [PF_FLOAT64] = {"float64", 8, FLOATING},
    [PF_FLOAT8_E4M3FN] = {"float8_e4m3fn", 1, FLOATING},
    [PF_FLOAT8_E5M2] = {"float8_e5m2", 1, FLOATING},
    [PF_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", 1, FLOATING},
    [PF_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", 1, FLOATING},
    [PF_FLOAT8_E8M0FNU] = {"float8_e8m0fnu", 1, FLOATING},
    [PF_COMPLEX64] = {"complex64", 8, COMPLEX},
    [PF_COMPLEX128] = {"complex128", 16, COMPLEX},
};

const char *dtype_name(DType dtype) {
    return dtypes[dtype].name;
}

int dtype_bytes(DType dtype) {
    return dtypes[dtype].bytes;
}

bool dtype_is_float(DType dtype) {
    return dtypes[dtype].category == FLOATING;
}

bool dtype_is_half(DType dtype) {
    return dtype == PF_FLOAT16 || dtype == PF_BFLOAT16;
}

bool dtype_is_float8(DType dtype) {
    return dtype_is_float(dtype) && dtype_bytes(dtype) == 1;
}

bool dtype_is_narrow(DType dtype) {
    return dtype_is_float(dtype) && dtype_bytes(dtype) < 4;
}

bool dtype_is_integer(DType dtype) {
    return dtypes[dtype].category == UNSIGNED || dtypes[dtype].category == SIGNED;
}

bool dtype_is_signed(DType dtype) {
    return dtypes[dtype].category >= SIGNED;
}

bool dtype_is_complex(DType dtype) {
    return dtypes[dtype].category == COMPLEX;
}

DType dtype_real(DType dtype) {
    return dtype == PF_COMPLEX64 ? PF_FLOAT32 : dtype == PF_COMPLEX128 ? PF_FLOAT64 : dtype;
}

DType dtype_complex(DType dtype) {
    return dtype_real(dtype) == PF_FLOAT64 ? PF_COMPLEX128 : PF_COMPLEX64;
}

DType dtype_compute(DType dtype) {
    return dtype_is_narrow(dtype) ? PF_FLOAT32 : dtype;
}

DType dtype_promote(DType a, DType b) {
    if (dtypes[a].category > dtypes[b].category) {
        return dtype_promote(b, a);
    }
    if (dtype_is_complex(b)) {
        return dtype_complex(dtype_promote(dtype_real(a), dtype_real(b)));
    }
    if (a == b || dtypes[a].category == BOOLEAN || dtype_is_float(a) != dtype_is_float(b)) {
        return b;
    }
    if (dtypes[a].category == UNSIGNED && dtypes[b].category == SIGNED &&
        dtype_bytes(a) >= dtype_bytes(b)) {
        return a == PF_UINT8 ? PF_INT16 : a == PF_UINT16 ? PF_INT32 : PF_INT64;
    }
    if (dtype_is_narrow(a) && dtype_is_narrow(b)) {
        return PF_FLOAT32;
    }
    return dtype_bytes(a) > dtype_bytes(b) ? a : b;
}

int64_t dtype_greatest(DType dtype) {
    int unused_bits = 64 - 8 * dtype_bytes(dtype) + dtype_is_signed(dtype);
    return dtype == PF_BOOL ? 1 : (int64_t)(UINT64_MAX >> unused_bits);
}

int64_t dtype_least(DType dtype) {
    return dtype_is_signed(dtype) ? -dtype_greatest(dtype) - 1 : 0;
}

typedef union Element {
    uint64_t bits; /* hosts are little-endian */
    float single;
    double real;
} Element;

/* Out of range, this gives what x86 does, and so what eager PyTorch does there. */
static int64_t real_to_integer(double value) {
    return value >= -0x1p63 && value < 0x1p63 ? (int64_t)value : INT64_MIN;
}

static Element element_read(DType dtype, const void *memory) {
    Element element = {0};
    memcpy(&element, memory, (size_t)dtype_bytes(dtype));
    return element;
}

double element_real(DType dtype, const void *element) {
    dtype = dtype_real(dtype);
    Element value = element_read(dtype, element);
    switch (dtype) {
    case PF_FLOAT64: return value.real;
    case PF_FLOAT32: return value.single;
    case PF_FLOAT16: return half_to_float((uint16_t)value.bits);
    case PF_BFLOAT16: return bfloat_to_float((uint16_t)value.bits);
    case PF_UINT64: return (double)value.bits;
    default:
        return dtype_is_float8(dtype) ? float8_to_float(dtype, (uint8_t)value.bits)
                                      : (double)element_integer(dtype, element);
    }
}

int64_t element_integer(DType dtype, const void *element) {
    if (dtype_is_float(dtype_real(dtype))) {
        return real_to_integer(element_real(dtype, element));
    }
    uint64_t bits = element_read(dtype, element).bits;
    uint64_t sign = dtype_is_signed(dtype) ? (uint64_t)dtype_greatest(dtype) + 1 : 0;
    return dtype == PF_BOOL ? bits != 0 : (int64_t)((bits ^ sign) - sign);
}

void element_set_real(DType dtype, void *element, double value) {
    if (dtype_is_complex(dtype)) {
        memset(element, 0, (size_t)dtype_bytes(dtype));
        dtype = dtype_real(dtype);
    }
    Element result = {0};
    switch (dtype) {
    case PF_FLOAT64: result.real = value; break;
    case PF_FLOAT32: result.single = (float)value; break;
    case PF_FLOAT16: result.bits = float_to_half((float)value); break;
    case PF_BFLOAT16: result.bits = float_to_bfloat((float)value); break;
    case PF_BOOL: result.bits = value != 0; break;
    default:
        result.bits = dtype_is_float8(dtype) ? float_to_float8(dtype, (float)value)
                      : dtype == PF_UINT64 && value >= 0 && value < 0x1p64
                          ? (uint64_t)value
                          : (uint64_t)real_to_integer(value);
    }
    memcpy(element, &result, (size_t)dtype_bytes(dtype));
}

void element_set_integer(DType dtype, void *element, int64_t value) {
    if (dtype_is_integer(dtype)) {
        memcpy(element, &value, (size_t)dtype_bytes(dtype));
    } else { /* through float where that is the target, so as to round once */
        element_set_real(dtype, element,
                         dtype_real(dtype) == PF_FLOAT64 ? (double)value : (float)value);
    }
}
