/* Settings in the environment. An empty variable counts as unset. */
#ifndef BASE_SETTING_H
#define BASE_SETTING_H

#include <stdint.h>

/* NULL if it is unset. */
const char *setting(const char *name);
/* The bytes of a variable that counts megabytes. Fails with PF_USAGE if it is no such number. */
int64_t setting_bytes(const char *name, int64_t unless_set);

#endif
