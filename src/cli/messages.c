#include "cli.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void progress(const char *stage) {
    const char *terminal = getenv("TERM");
    if (isatty(STDERR_FILENO) && terminal && strcmp(terminal, "dumb") != 0) {
        fprintf(stderr, "\r\033[K%s%s", stage, *stage ? "..." : "");
    }
}

static char *say(const char *format, va_list arguments) PRINTF_LIKE(1, 0);

/* In one write, so that the lines of several ranks do not mix. The caller frees the text. */
static char *say(const char *format, va_list arguments) {
    progress("");
    char *text = NULL;
    if (vasprintf(&text, format, arguments) < 0) {
        fputs("portfire: out of host memory\n", stderr);
        return NULL;
    }
    if (communicator()) {
        fprintf(stderr, "portfire: rank %d: %s\n", pf_communicator_rank(communicator()), text);
    } else {
        fprintf(stderr, "portfire: %s\n", text);
    }
    return text;
}

void notice(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    free(say(format, arguments));
    va_end(arguments);
}

_Noreturn void quit(pf_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *cause = say(format, arguments);
    va_end(arguments);
    fflush(stdout);
    /* Ranks that are waiting end by themselves, and mpirun ends those that are busy. */
    pf_communicator_fail(communicator(), status, cause);
    /* A driver's threads may be at work, and its exit handlers would race with them. */
    _exit((int)status);
}

void check(pf_error *error) {
    if (error) {
        quit(pf_error_status(error), "%s", pf_error_message(error));
    }
}

void listen_on_stderr(void *unused, pf_message kind, const char *text) {
    (void)unused;
    if (kind == PF_MESSAGE_PROGRESS) {
        progress(text);
    } else if (kind == PF_MESSAGE_DUMP) {
        progress("");
        fprintf(stderr, "%s\n", text);
    } else {
        notice("%s", text);
    }
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) {
        quit(PF_SYSTEM, "out of host memory");
    }
    return memory;
}

void print_report(char *text) {
    progress("");
    fputs(text, stdout);
    pf_text_free(text);
}

void print_listing(const Arguments *arguments, pf_listing listing) {
    if (arguments->model) {
        quit_with_usage(arguments, "'%s' is one argument too many", arguments->model);
    }
    pf_options options = options_from(arguments);
    char *text = NULL;
    check(pf_list(listing, &options, &text));
    print_report(text);
}

void print_name(const char *name) {
    for (const unsigned char *at = (const unsigned char *)name; *at; at++) {
        printf(*at >= ' ' && *at <= '~' ? "%c" : "\\x%02x", *at);
    }
}
