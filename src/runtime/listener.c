#include "runtime/listener.h"

#include "base/printable.h"

void tell(const Listener *listener, Arena *scratch, pf_message kind, const char *format, ...) {
    if (!listener->listen) {
        return;
    }
    Text text = {.arena = scratch};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&text, format, arguments);
    va_end(arguments);
    listener->listen(listener->data, kind, printable_lines(scratch, text_string(&text)));
}

Listener listener_of(const pf_options *options) {
    return (Listener){options->listen, options->listener};
}
