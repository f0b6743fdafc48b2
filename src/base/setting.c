#include "base/setting.h"

#include "base/error.h"

#include <stdlib.h>

enum { MOST_MEGABYTES = 1 << 30 };

const char *setting(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

int64_t setting_bytes(const char *name, int64_t unless_set) {
    const char *text = setting(name);
    if (!text) {
        return unless_set;
    }
    char *end = NULL;
    const long long megabytes = strtoll(text, &end, 10);
    if (*end || megabytes < 0 || megabytes > MOST_MEGABYTES) {
        fail(PF_USAGE, "%s is '%s'; set it to a whole number of megabytes", name, text);
    }
    return megabytes * 1000000;
}
