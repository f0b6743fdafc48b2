/* Writing strings as JSON, in ASCII. */
#ifndef BASE_JSON_STRING_H
#define BASE_JSON_STRING_H

#include "base/text.h"

void json_print_string(Text *text, const char *string);
/* The same, and NULL as null. */
void json_quote(Text *text, const char *string);

#endif
