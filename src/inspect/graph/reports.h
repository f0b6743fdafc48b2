/* Reports on graphs. Whatever text they take from an archive is escaped for where it lands. */
#ifndef INSPECT_GRAPH_REPORTS_H
#define INSPECT_GRAPH_REPORTS_H

#include "base/json_string.h"
#include "ir/graph.h"
#include "plan/plan.h"

void report_summary(Text *text, const Program *program);
void report_json(Text *text, const Program *program);
/* `plan` was generated from a copy of the program. */
void report_dot(Text *text, const Program *program, const Plan *plan);

#endif
