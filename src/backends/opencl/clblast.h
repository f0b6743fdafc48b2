/* Matrix products by CLBlast. Its part of clblast_c.h is declared here, so that building Portfire
 * does not need it; a unit test holds the two against each other. */
#ifndef BACKENDS_OPENCL_CLBLAST_H
#define BACKENDS_OPENCL_CLBLAST_H

#include "backends/opencl/opencl.h"

enum { CLBLAST_ROW_MAJOR = 101, CLBLAST_AS_IT_IS = 111, CLBLAST_TRANSPOSED = 112 };

typedef int Sgemm(unsigned layout, unsigned a_transpose, unsigned b_transpose, size_t m, size_t n,
                  size_t k, float alpha, cl_mem a, size_t a_offset, size_t a_leading, cl_mem b,
                  size_t b_offset, size_t b_leading, float beta, cl_mem c, size_t c_offset,
                  size_t c_leading, cl_command_queue *queue, cl_event *event);
typedef int SgemmStridedBatched(unsigned layout, unsigned a_transpose, unsigned b_transpose,
                                size_t m, size_t n, size_t k, float alpha, cl_mem a,
                                size_t a_offset, size_t a_leading, size_t a_stride, cl_mem b,
                                size_t b_offset, size_t b_leading, size_t b_stride, float beta,
                                cl_mem c, size_t c_offset, size_t c_leading, size_t c_stride,
                                size_t batches, cl_command_queue *queue, cl_event *event);

pf_status clblast_open(pf_backend_device *device, pf_report *report);
/* Takes a device that never opened it. */
void clblast_close(OpenCLDevice *device);
/* Fails if the matrices lie beyond what CLBlast can address. */
pf_status clblast_accepts(const pf_matmul_arguments *product, pf_report *report);
pf_status clblast_multiply(OpenCLDevice *device, const pf_matmul_arguments *product,
                           pf_report *report);

#endif
