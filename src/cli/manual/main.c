#include "manual.h"

#include <stdio.h>
#include <string.h>

const FlagRow *flag_of(const Command *command, int position) {
    if (position > 0 && command->flags[position - 1] == FLAG_END) {
        return NULL;
    }
    return &flag_rows[command->flags[position] == FLAG_END ? FLAG_HELP : command->flags[position]];
}

void print_escaped(const char *text, const char *special) {
    for (; *text; text++) {
        printf("%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*print)(void);
    } formats[] = {
        {"man", print_man_page}, {"bash", print_bash}, {"zsh", print_zsh}, {"fish", print_fish}};
    for (size_t i = 0; argc == 2 && i < sizeof formats / sizeof *formats; i++) {
        if (strcmp(argv[1], formats[i].name) == 0) {
            formats[i].print();
            return fflush(stdout) != 0 || ferror(stdout) ? PF_SYSTEM : PF_OK;
        }
    }
    fputs("usage: portfire-manual man|bash|zsh|fish\n", stderr);
    return PF_USAGE;
}
