/* The records of a .pfx. Their tags and names are the format: docs/reference/compiled-formats.md
 * lists them, and none may ever change. */
#ifndef PFX_SERIALIZERS_H
#define PFX_SERIALIZERS_H

#include "base/map.h"
#include "pfx/pfx.h"
#include "pfx/record.h"

/* The scope of a plan's records. A size names a symbol by its position here. */
typedef struct SymbolTable {
    SizePool *pool; /* when reading */
    Map positions;  /* when writing: by the symbol's id */
    VEC(const Symbol *) all;
} SymbolTable;

/* Of a Pfx, a PfxTarget, a Plan, a `const pf_kernel *`, a Size, and a `const Symbol *` in its
 * table. */
extern const Serializer index_serializer, target_serializer, plan_serializer, kernel_serializer,
    size_serializer, symbol_serializer;

/* Adds the symbol to a table that is being written. Counts from 1. */
int symbol_position(SymbolTable *table, const Symbol *symbol);
/* It may be NULL. */
const Symbol *code_symbol(Record *record, int tag, const Symbol *symbol);
/* It may be NO_DTYPE. */
DType code_dtype(Record *record, int tag, DType dtype);

#endif
