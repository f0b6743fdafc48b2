#include "base/error.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct pf_error {
    pf_status status;
    char *message;
};

typedef struct Guard {
    jmp_buf landing;
    pf_error *volatile error;
    Context *context;
    struct Guard *outer;
} Guard;

/* The library's only variable outside an object. It is NULL whenever the library is not running. */
static _Thread_local Guard *innermost;

/* Reporting a lack of memory must not need any. */
static const pf_error out_of_memory = {PF_SYSTEM, "out of host memory"};

pf_error *guard(void (*body)(void *data), void *data) {
    Guard self = {.outer = innermost, .context = innermost ? innermost->context : NULL};
    innermost = &self;
    if (!setjmp(self.landing)) {
        body(data);
    }
    innermost = self.outer;
    return self.error;
}

_Noreturn void fail_with(pf_error *error) {
    innermost->error = error;
    longjmp(innermost->landing, 1);
}

_Noreturn void fail_out_of_memory(void) {
    fail_with((pf_error *)&out_of_memory);
}

static void print_context(FILE *stream, const Context *context) {
    if (context) {
        print_context(stream, context->outer);
        const char *what = context->what ? context->what : "";
        const char *name = context->name ? context->name : "";
        if (*what || *name) {
            fprintf(stream, "%s%s%s: ", what, *what && *name ? " " : "", name);
        }
    }
}

_Noreturn void fail(pf_status status, const char *format, ...) {
    char *message = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&message, &length);
    if (!stream) {
        fail_out_of_memory();
    }
    print_context(stream, innermost->context);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stream, format, arguments);
    va_end(arguments);
    pf_error *error = fclose(stream) == 0 && message ? malloc(sizeof *error) : NULL;
    if (!error) {
        free(message);
        fail_out_of_memory();
    }
    *error = (pf_error){status, message};
    fail_with(error);
}

void context_enter(Context *context, const char *what, const char *name) {
    *context = (Context){what, name, innermost->context};
    innermost->context = context;
}

void context_leave(const Context *context) {
    innermost->context = context->outer;
}

pf_status pf_error_status(const pf_error *error) {
    return error ? error->status : PF_OK;
}

const char *pf_error_message(const pf_error *error) {
    return error ? error->message : "";
}

void pf_error_free(pf_error *error) {
    if (error && error != &out_of_memory) {
        free(error->message);
        free(error);
    }
}
