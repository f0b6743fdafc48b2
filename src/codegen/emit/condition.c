#include "codegen/emit/condition.h"

PlanMark mark_plan(const Codegen *g) {
    return (PlanMark){g->plan->steps.count, g->plan->buffers.count, g->buffers.count};
}

void run_only_if(Codegen *g, PlanMark start, PlanMark end, Size condition) {
    if (size_is(condition, 1)) {
        return;
    }
    for (int i = start.steps; i < end.steps; i++) {
        Step *step = &g->plan->steps.items[i];
        step->groups = size_mul(step->groups, condition);
        step->condition =
            size_is(step->condition, 0) ? condition : size_and(step->condition, condition);
    }
    for (int id = start.buffers; id < end.buffers; id++) {
        int position = g->plan_positions.items[id];
        PlanBuffer *buffer = position < 0 ? NULL : &g->plan->buffers.items[position];
        if (buffer && buffer->role == BUFFER_TEMPORARY) {
            buffer->count = size_mul(buffer->count, condition);
        }
    }
}
