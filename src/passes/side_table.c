#include "passes/side_table.h"

/* Pages keep the table small for a subgraph, whose ids are few and close together. */
enum { PAGE_RECORDS = 256 };

void *side_record(SideTable *table, int id) {
    while (table->pages.count <= id / PAGE_RECORDS) {
        PUSH(table->arena, table->pages, NULL);
    }
    char **page = &table->pages.items[id / PAGE_RECORDS];
    if (!*page) {
        *page = arena_alloc(table->arena, PAGE_RECORDS, table->record_bytes);
    }
    return *page + (size_t)(id % PAGE_RECORDS) * table->record_bytes;
}
