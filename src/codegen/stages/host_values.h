/* Computes, while compiling, what stages would compute from weights alone. */
#ifndef CODEGEN_STAGES_HOST_VALUES_H
#define CODEGEN_STAGES_HOST_VALUES_H

#include "codegen/stages/stage.h"

typedef struct HostValues HostValues;

/* A term's value; its dtype says which member. */
typedef union HostValue {
    int64_t integer;
    float single;
    double real;
} HostValue;

/* Takes the next `count` values and their addresses. Returns false to stop. */
typedef bool HostSink(void *data, const int64_t *addresses, const HostValue *values, int count);

/* For the stages as they are now. */
HostValues *host_values_new(Codegen *g);
/* How many bytes of weights the buffer is computed from; 0 if it needs anything else too. */
int64_t host_source_bytes(const HostValues *host, const Buffer *buffer);
/* What a map stored where `load` reads, before the store rounded it. NULL unless one map fills the
 * buffer. The buffer need not be known on the host. */
const Term *stored_value(const HostValues *host, const Term *load);
/* The term with such loads replaced, as far as it stays small. */
const Term *host_expanded(const HostValues *host, const Term *term);
/* Gives the sink the value and address of each point of a map. Returns false if the sink stopped,
 * or the map needs something that only a kernel can do. */
bool host_evaluate(HostValues *host, Stage map, HostSink *sink, void *data);
/* Frees what evaluating has kept. */
void host_values_clear(HostValues *host);

#endif
