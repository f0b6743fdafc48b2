/* Reports. Whatever text they take from an archive is escaped for where it lands. */
#ifndef API_VIEWS_H
#define API_VIEWS_H

#include "base/json_string.h"
#include "ir/graph.h"
#include "runtime/executable.h"

void view_summary(Text *text, const Program *program);
void view_json(Text *text, const Program *program);
/* `plan` was generated from a copy of the program. */
void view_dot(Text *text, const Program *program, const Plan *plan);
void view_kernels(Text *text, const Plan *plan);
/* PF_VIEW_KERNELS or PF_VIEW_SOURCE */
void view_plan(Text *text, pf_view view, const Plan *plan, const Device *device);
void view_profile(Text *text, const Plan *plan, const Timeline *timeline);
void view_trace(Text *text, const Plan *plan, const Timeline *timeline);

#endif
