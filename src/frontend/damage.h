/* Refusing files that contradict their own format. */
#ifndef FRONTEND_DAMAGE_H
#define FRONTEND_DAMAGE_H

#include "base/error.h"

/* Fails with PF_BAD_INPUT, and adds the remedy to the cause. */
_Noreturn void fail_damaged(const char *format, ...) PRINTF_LIKE(1, 2);

#endif
