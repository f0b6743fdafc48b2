/* Models that were compiled ahead of time. */
#ifndef API_AHEAD_H
#define API_AHEAD_H

#include "api/model.h"

void model_read_pfx(pf_model *model);
_Noreturn void fail_without_graph(void);
void view_pfx(Text *text, const Pfx *pfx, pf_view view);

#endif
