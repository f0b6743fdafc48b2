#include "cli.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static void print_overview(FILE *stream) {
    fputs("usage: portfire COMMAND [OPTIONS]\n\n"
          "Compiles and runs PyTorch programs saved by torch.export.save.\n\n",
          stream);
    for (const Command *const *command = commands; *command; command++) {
        fprintf(stream, "  %-9s %s\n", (*command)->name, (*command)->summary);
    }
    fputs("\n`portfire COMMAND --help` lists a command's options, and `portfire --version` gives "
          "the version.\n"
          "Exit status: 0 done, 1 a comparison failed, 2 usage, 3 bad input, 4 unsupported,\n"
          "5 device or system failure.\n",
          stream);
}

static const Command *find_command(const char *name) {
    for (const Command *const *command = commands; *command; command++) {
        if (strcmp((*command)->name, name) == 0) {
            return *command;
        }
    }
    quit(PF_USAGE, "there is no command '%s'; see `portfire --help`", name);
}

static void dispatch(const Command *command, int count, char **words) {
    Arguments arguments = parse_as_rank(command, count, words);
    if (flag_value(&arguments, FLAG_HELP)) {
        print_help(command);
    } else {
        prepare_outputs(&arguments);
        command->run(&arguments);
    }
    free_arguments(&arguments);
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return PF_USAGE;
    }
    const char *first = argv[1];
    if (strcmp(first, "help") == 0 && argc > 2) {
        print_help(find_command(argv[2]));
    } else if (strcmp(first, "help") == 0 || strcmp(first, "--help") == 0 ||
               strcmp(first, "-h") == 0) {
        print_overview(stdout);
    } else if (strcmp(first, "--version") == 0) {
        printf("portfire %s\n", pf_version());
    } else {
        dispatch(find_command(first), argc - 2, argv + 2);
    }
    if (fflush(stdout) != 0 || ferror(stdout)) {
        quit(PF_SYSTEM, "cannot write to standard output: %s", strerror(errno));
    }
    leave_ranks();
    return PF_OK;
}
