/* Custom operators: kernels for operators that Portfire does not know, written in C.
 *
 * A kernel is the body of a function that runs once for each `index`, in any order and all at once.
 * It is compiled for the device with the program's other kernels, so it must keep to what OpenCL C
 * and HIP have in common. It sees, for each parameter of the schema and each of the results `out0`,
 * `out1`, ...:
 *
 *   Tensor x, Tensor? x   `x` points to its row-major elements of type `x_type`. It has `x_rank`
 *                         sizes in `x_size[]`, and `x_count` elements: none if it is None.
 *   int n, SymInt n       the i64 `n`; likewise a bool
 *   int[] n               the array `n` of `n_count` i64
 *   float f, Scalar f     the f32 `f`; an f64 if any tensor is float64 or complex128
 *
 * The types are i8 to i64, u8 to u64, f32 and f64. Narrower floats come and go as f32, a bool as a
 * u8, and a complex element as two floats. The functions of kernel.h are there as exp_f32, pow_f64
 * and so on. The results have the types that export recorded, and start with unknown contents. */
#ifndef PORTFIRE_OPERATOR_H
#define PORTFIRE_OPERATOR_H

#include "portfire.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pf_operator {
    size_t size;
    /* As PyTorch prints it: "mylib::swish(Tensor x, float beta=1.) -> Tensor". The operator must
     * not write to its arguments. */
    const char *schema;
    const char *kernel;
    /* `index` counts the elements of out0; but with this many of its last dimensions, its rows. */
    int64_t row_dims;
} pf_operator;

/* For every model that the process loads from now on, in any thread. A later definition of the same
 * name replaces this one. The kernel is code, and must be trusted: nothing checks its accesses. */
PF_API pf_error *pf_register_operator(const pf_operator *definition);
/* Registers the operators of the plugins that the options and $PORTFIRE_PLUGIN_PATH name. */
PF_API pf_error *pf_register_plugin_operators(const pf_options *options);

/* What a plugin exports to offer operators: the one at this position, or NULL past the last. */
PF_API const pf_operator *pf_operator_entry(int32_t position);

#ifdef __cplusplus
}
#endif

#endif
