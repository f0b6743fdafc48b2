/* Prints the man page or a shell's completion script to standard output. */
#ifndef CLI_MANUAL_MANUAL_H
#define CLI_MANUAL_MANUAL_H

#include "cli.h"

#define EACH_COMMAND(command) for (const Command *const *command = commands; *command; command++)

/* A command's flags, with --help as the last; then NULL. */
const FlagRow *flag_of(const Command *command, int position);
/* Puts a backslash before each character that is among `special`. */
void print_escaped(const char *text, const char *special);

/* Fills in the template on standard input. */
void print_man_page(void);
void print_bash(void);
void print_zsh(void);
void print_fish(void);

#endif
