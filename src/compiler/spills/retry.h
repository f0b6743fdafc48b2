/* Plans whose kernels fit in the device's registers. */
#ifndef COMPILER_SPILLS_RETRY_H
#define COMPILER_SPILLS_RETRY_H

#include "codegen/codegen.h"
#include "runtime/device.h"

/* Compiles the plan, in place of any earlier one. Gives what each kernel takes, or NULL. */
typedef const pf_kernel_usage *(*PlanCompiler)(void *data, const Plan *plan);

/* Generates and compiles a plan, and again with smaller tiles wherever a kernel spills. */
void compile_without_spills(Program *program, const Device *device, CodegenOptions options,
                            const Listener *listener, PlanCompiler compile, void *data);

#endif
