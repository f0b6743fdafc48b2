/* Reports. Whatever text they take from an archive is escaped for where it lands. */
#ifndef API_VIEWS_H
#define API_VIEWS_H

#include "ir/graph.h"
#include "runtime/executable.h"

void view_summary(Text *text, const Program *program);
void view_json(Text *text, const Program *program);
/* `plan` was generated from a copy of the program. */
void view_dot(Text *text, const Program *program, const Plan *plan);
void view_kernels(Text *text, const Plan *plan);
void view_profile(Text *text, const Plan *plan, const Timeline *timeline);
void view_trace(Text *text, const Plan *plan, const Timeline *timeline);
/* As a JSON string, and NULL as null. */
void json_quote(Text *text, const char *string);

#endif
