/* Telling the embedder what is going on, since the library never prints. */
#ifndef RUNTIME_LISTENER_H
#define RUNTIME_LISTENER_H

#include "base/text.h"

typedef struct Listener {
    void (*listen)(void *data, pf_message kind, const char *text); /* may be NULL */
    void *data;
} Listener;

Listener listener_of(const pf_options *options);
void tell(const Listener *listener, Arena *scratch, pf_message kind, const char *format, ...)
    PRINTF_LIKE(4, 5);

#endif
