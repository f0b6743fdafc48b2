/* Reports to files. */
#include "api/runtime/call.h"
#include "base/file.h"

#include <string.h>

typedef struct SavingText {
    const char *text, *path;
} SavingText;

static void save(Arena *scratch, void *data) {
    const SavingText *call = data;
    NEED(call->text);
    NEED(call->path);
    NewFile *file = file_create(scratch, call->path);
    file_write(file, call->text, strlen(call->text));
    file_commit(file);
}

pf_error *pf_text_save(const char *text, const char *path) {
    return api_call_with_scratch(save, &(SavingText){text, path});
}
