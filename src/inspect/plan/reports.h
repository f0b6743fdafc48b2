/* Reports on plans. Whatever text they take from an archive is escaped for where it lands. */
#ifndef INSPECT_PLAN_REPORTS_H
#define INSPECT_PLAN_REPORTS_H

#include "base/json_string.h"
#include "pfx/pfx.h"
#include "runtime/executable.h"

/* `usages` has one for each kernel. It and `device` may be NULL. */
void report_kernels(Text *text, const Plan *plan, const Device *device,
                    const pf_kernel_usage *usages);
void report_kernel_ir(Text *text, const Plan *plan);
/* PF_VIEW_KERNELS, PF_VIEW_KERNEL_IR or PF_VIEW_SOURCE */
void report_plan(Text *text, pf_view view, const Plan *plan, const Device *device,
                 const pf_kernel_usage *usages);
void report_profile(Text *text, const Plan *plan, const Timeline *timeline);
void report_trace(Text *text, const Plan *plan, const Timeline *timeline);
void report_pfx(Text *text, const Pfx *pfx, pf_view view);

#endif
