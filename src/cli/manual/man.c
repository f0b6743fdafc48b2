#include "manual.h"

#include <stdio.h>
#include <string.h>

/* \& keeps a leading dot or quote from being read as a request. */
static void print_roff(const char *before, const char *text, const char *after) {
    printf("%s\\&", before);
    print_escaped(text, "-\\");
    fputs(after, stdout);
}

static void print_command(const Command *command) {
    print_roff(".SS portfire ", command->name, " ");
    print_roff("", command->synopsis, "\n");
    print_roff("", command->summary, ".\n");
    const FlagRow *flag = NULL;
    for (int i = 0; (flag = flag_of(command, i)); i++) {
        fputs(".TP\n\\fB", stdout);
        if (flag->letter) {
            print_roff("", flag->letter, ", ");
        }
        print_roff("", flag->name, "\\fR");
        if (flag->value) {
            print_roff(" \\fI", flag->value, "\\fR");
        }
        print_roff("\n", flag->help, flag->repeatable ? " (repeatable)\n" : "\n");
    }
}

void print_man_page(void) {
    printf(".TH PORTFIRE 1 \"\" \"Portfire %s\" \"User Commands\"\n", pf_version());
    char line[256];
    while (fgets(line, sizeof line, stdin)) {
        if (strcmp(line, "@COMMANDS@\n") != 0) {
            fputs(line, stdout);
            continue;
        }
        EACH_COMMAND(command) {
            print_command(*command);
        }
    }
}
