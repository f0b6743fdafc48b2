/* A plugin with kernels for the two custom operators of spiking.py.
 *
 *     cc -shared -fPIC -Iinclude examples/operator/kernels.c -o kernels.so
 *     portfire run model.pt2 --plugin kernels.so
 *
 * A program of your own can pass the same definitions to pf_register_operator instead. */
#include <portfire/operator.h>

/* Lets a kernel be written as code. */
#define KERNEL(...) #__VA_ARGS__

/* clang-format off */
static const pf_operator operators[] = {
    /* One element for each index. */
    {.size = sizeof(pf_operator),
     .schema = "example::snake(Tensor x, Tensor frequency, float strength=1.) -> Tensor",
     .kernel = KERNEL(
         const f32 rate = frequency[index % frequency_count], wave = sin_f32(rate * x[index]);
         out0[index] = x[index] + strength * wave * wave / rate;
     )},

    /* One row for each index, and two results. */
    {.size = sizeof(pf_operator),
     .schema = "example::leaky_spikes(Tensor current, float leak) -> (Tensor, Tensor)",
     .row_dims = 1,
     .kernel = KERNEL(
         const i64 steps = current_size[current_rank - 1];
         f32 charge = 0;
         for (i64 at = index * steps; at < (index + 1) * steps; at++) {
             charge = charge * leak + current[at];
             out0[at] = charge > 1;
             charge = charge > 1 ? 0 : charge;
         }
         out1[index] = charge;
     )},
};
/* clang-format on */

const pf_operator *pf_operator_entry(int32_t position) {
    return (size_t)position < sizeof operators / sizeof *operators ? &operators[position] : NULL;
}
