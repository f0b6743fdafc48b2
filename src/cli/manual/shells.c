#include "manual.h"

#include <stdio.h>
#include <string.h>

typedef enum Completion {
    COMPLETE_NOTHING,
    COMPLETE_FILE,
    COMPLETE_FOLDER,
    COMPLETE_CHOICE
} Completion;

static Completion completion_of(const FlagRow *flag) {
    if (strstr(flag->value, "FILE") || strstr(flag->value, ".so")) {
        return COMPLETE_FILE;
    }
    if (strstr(flag->value, "DIR")) {
        return COMPLETE_FOLDER;
    }
    return strchr(flag->value, '|') ? COMPLETE_CHOICE : COMPLETE_NOTHING;
}

/* `spellings` has the shell's text for each Completion; a choice's words and `after` follow its. */
static void print_completion(const FlagRow *flag, const char *const *spellings, const char *after) {
    const Completion completion = completion_of(flag);
    fputs(spellings[completion], stdout);
    if (completion == COMPLETE_CHOICE) {
        for (const char *at = flag->value; *at; at++) {
            putchar(*at == '|' ? ' ' : *at);
        }
        fputs(after, stdout);
    }
}

static bool takes_model(const Command *command) {
    return strstr(command->synopsis, "MODEL") != NULL;
}

static void print_bash_command(const Command *command) {
    static const char *const offers[] = {"return", "offer=(-f)", "offer=(-d)", "offer=(-W '"};
    printf("    %s)\n        case $previous in\n", command->name);
    const FlagRow *flag = NULL;
    for (int i = 0; (flag = flag_of(command, i)); i++) {
        if (flag->value) {
            printf("        %s%s%s) ", flag->name, flag->letter ? " | " : "",
                   flag->letter ? flag->letter : "");
            print_completion(flag, offers, "')");
            puts(" ;;");
        }
    }
    fputs("        *)\n            offer=(-W '", stdout);
    for (int i = 0; (flag = flag_of(command, i)); i++) {
        printf(" %s", flag->name);
    }
    puts("')");
    if (takes_model(command)) {
        puts("            [[ $word == -* ]] || offer=(-f)");
    }
    puts("            ;;\n        esac\n        ;;");
}

void print_bash(void) {
    fputs("# Completion for portfire, generated from its table of flags.\n"
          "_portfire() {\n"
          "    local word=$2 previous=$3 command=${COMP_WORDS[1]} offer names='",
          stdout);
    EACH_COMMAND(command) {
        printf(" %s", (*command)->name);
    }
    puts("'\n"
         "    COMPREPLY=()\n"
         "    # Bash breaks --flag=value and NAME=FILE into three words.\n"
         "    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
         "    ((COMP_CWORD > 1)) || command=\n"
         "    case $command in\n"
         "    '') offer=(-W \"help --help --version $names\") ;;\n"
         "    help) offer=(-W \"$names\") ;;");
    EACH_COMMAND(command) {
        print_bash_command(*command);
    }
    puts("    *) return ;;\n"
         "    esac\n"
         "    mapfile -t COMPREPLY < <(compgen \"${offer[@]}\" -- \"$word\")\n"
         "}\n"
         "complete -o filenames -F _portfire portfire");
}

#define ZSH_SPECIAL "\"$`\\"

static void print_zsh_flag(const FlagRow *flag, const char *spelling, const char *joiner) {
    static const char *const actions[] = {": ", ":_files", ":_files -/", ":("};
    printf(" \\\n        \"%s%s%s[", flag->repeatable ? "*" : "", spelling, joiner);
    print_escaped(flag->help, ZSH_SPECIAL "[]");
    putchar(']');
    if (flag->value) {
        putchar(':');
        print_escaped(flag->value, ZSH_SPECIAL ":");
        print_completion(flag, actions, ")");
    }
    putchar('"');
}

void print_zsh(void) {
    puts("#compdef portfire\n"
         "# Generated from the command's table of flags.\n"
         "local -a subcommands=(");
    EACH_COMMAND(command) {
        printf("    \"%s:", (*command)->name);
        print_escaped((*command)->summary, ZSH_SPECIAL);
        puts("\"");
    }
    puts(")\n"
         "if ((CURRENT == 2)) || [[ $words[2] == help ]]; then\n"
         "    _describe command subcommands\n"
         "    return\n"
         "fi\n"
         "shift words\n"
         "((CURRENT--))\n"
         "case $words[1] in");
    EACH_COMMAND(command) {
        printf("%s)\n    _arguments -S%s", (*command)->name,
               takes_model(*command) ? " '1:model:_files'" : "");
        const FlagRow *flag = NULL;
        for (int i = 0; (flag = flag_of(*command, i)); i++) {
            print_zsh_flag(flag, flag->name, flag->value ? "=" : "");
            if (flag->letter) {
                print_zsh_flag(flag, flag->letter, "");
            }
        }
        puts("\n    ;;");
    }
    puts("esac");
}

static void print_fish_description(const char *text) {
    fputs(" -d '", stdout);
    print_escaped(text, "'\\");
    puts("'");
}

static void print_fish_command(const Command *command) {
    static const char *const arguments[] = {" -x", " -r -F",
                                            " -x -a '(__fish_complete_directories)'", " -x -a '"};
    static const char within[] = "complete -c portfire -n '__fish_seen_subcommand_from";
    printf("complete -c portfire -n '__fish_use_subcommand; or __fish_seen_subcommand_from help' "
           "-a %s",
           command->name);
    print_fish_description(command->summary);
    if (takes_model(command)) {
        printf("%s %s' -F\n", within, command->name);
    }
    const FlagRow *flag = NULL;
    for (int i = 0; (flag = flag_of(command, i)); i++) {
        printf("%s %s' -l %s", within, command->name, flag->name + 2);
        if (flag->letter) {
            printf(" -s %s", flag->letter + 1);
        }
        if (flag->value) {
            print_completion(flag, arguments, "'");
        }
        print_fish_description(flag->help);
    }
}

void print_fish(void) {
    puts("# Completion for portfire, generated from its table of flags.\n"
         "complete -c portfire -f");
    EACH_COMMAND(command) {
        print_fish_command(*command);
    }
}
