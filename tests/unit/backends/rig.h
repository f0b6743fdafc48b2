/* Runs hand-written kernels on a backend with nothing else of Portfire in between. */
#ifndef TESTS_UNIT_BACKENDS_RIG_H
#define TESTS_UNIT_BACKENDS_RIG_H

#include "base/file.h"
#include "conform/kernels.h"
#include "plan/source.h"
#include "support.h"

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

/* Runs a part of the conformance suite, such as check_structures, which must pass. */
void rig_check(Rig *rig, void (*part)(Suite *suite));
/* One kernel that uses local memory, a barrier and any shuffles must be right. */
void check_groups(Rig *rig);

#endif
