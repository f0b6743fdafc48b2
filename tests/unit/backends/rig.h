/* Builds kernels by hand, and runs them on a backend with nothing else of Portfire in between. */
#ifndef TESTS_UNIT_BACKENDS_RIG_H
#define TESTS_UNIT_BACKENDS_RIG_H

#include "base/file.h"
#include "plan/print.h"
#include "support.h"

enum { NONE = -1 };

/* A kernel in the making, with the host's copy of each global memory. */
typedef struct Draft {
    VEC(pf_instruction) code;
    VEC(pf_memory) memories;
    VEC(void *) data;
    VEC(int64_t) scalars;
    int group_size, groups; /* 0 means 1 */
} Draft;

/* Global memories come first, and start as zeroes. */
int add_memory(Draft *draft, pf_space space, DType dtype, int64_t count, bool written);
int emit(Draft *draft, pf_op op, DType dtype, int lanes, int a, int b, int c, int64_t imm);
/* An operation whose result is like a. */
int emit_like(Draft *draft, pf_op op, int a, int b);
int emit_constant(Draft *draft, DType dtype, int lanes, double value);
int emit_index(Draft *draft, int value);
int emit_load(Draft *draft, int memory, int index, int lanes);
void emit_store(Draft *draft, int memory, int index, int value);
int emit_cast(Draft *draft, int value, DType dtype);
void emit_end(Draft *draft);

/* A plan of these kernels alone, named k0, k1 and so on. */
Plan *draft_plan(const Draft *drafts, int count);

/* Open until the test ends. */
typedef struct Rig {
    const pf_backend *backend;
    pf_backend_device *device;
    pf_device_info info;
    pf_report report;
} Rig;

Rig *rig_open(const pf_backend *backend);
/* A device that only compiles. */
Rig *rig_open_target(const pf_backend *backend, const char *target);
pf_module_source rig_source(const Rig *rig, const Draft *drafts, int count);
Bytes rig_compile(Rig *rig, const Draft *drafts, int count);
/* Compiles the drafts as one module, and launches each once. */
void rig_run(Rig *rig, Draft *drafts, int count);

#define RIG_CALL(rig, entry, ...)                                                                  \
    ck_assert_msg((rig)->backend->entry(__VA_ARGS__, &(rig)->report) == PF_OK, "%.3000s",          \
                  (rig)->report.text)

/* operations.c: every operation on every dtype at these lanes, against reference.c. */
void check_operations(Rig *rig, int lanes);
enum { OPERATION_DRAFTS = 10 };
void draft_operations(Draft drafts[OPERATION_DRAFTS], int lanes);
/* reference.c: runs a draft without control flow on the host, in its own memories. */
void run_on_host(const Draft *draft);
/* structures.c: loops, branches, variables and private memory; then groups, barriers and waves. */
void check_control_flow(Rig *rig);
void check_groups(Rig *rig);
void draft_groups(Draft *draft, const pf_device_info *device, bool with_barrier);
/* The number of results that are wrong. */
int count_group_faults(const Draft *draft, const pf_device_info *device);
/* matrix.c: one PF_OP_MATRIX on a wave. */
void draft_matrix(Draft *draft, const pf_device_info *device, DType dtype);
void check_matrix(Rig *rig, DType dtype);

#endif
