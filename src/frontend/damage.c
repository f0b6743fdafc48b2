#include "frontend/damage.h"

#include <stdarg.h>
#include <stdio.h>

void fail_damaged(const char *format, ...) {
    char cause[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    fail(PF_BAD_INPUT, "%s; the file is damaged or was edited, so copy or save it again", cause);
}
