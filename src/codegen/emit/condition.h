/* Launches that run only for some sizes. For other sizes they have no groups. */
#ifndef CODEGEN_EMIT_CONDITION_H
#define CODEGEN_EMIT_CONDITION_H

#include "codegen/stages/stage.h"

/* How far the plan has grown. */
typedef struct PlanMark {
    int steps, plan_buffers, buffers;
} PlanMark;

PlanMark mark_plan(const Codegen *g);
/* Makes the launches between the marks conditional. Where the condition is false, the temporaries
 * made there take no memory. */
void run_only_if(Codegen *g, PlanMark start, PlanMark end, Size condition);

#endif
