#include "cli.h"

#include <math.h>
#include <portfire/operator.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_flag(const FlagRow *row) {
    enum { HELP_COLUMN = 32 };
    int width = printf("  %2s%s %s %s", row->letter ? row->letter : "", row->letter ? "," : " ",
                       row->name, row->value ? row->value : "");
    printf("%*s %s%s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", row->help,
           row->repeatable ? " (repeatable)" : "");
}

void print_help(const Command *command) {
    printf("usage: portfire %s %s\n\n%s.\n\n", command->name, command->synopsis, command->summary);
    for (const Flag *flag = command->flags; *flag != FLAG_END; flag++) {
        print_flag(&flag_rows[*flag]);
    }
    print_flag(&flag_rows[FLAG_HELP]);
}

_Noreturn void quit_with_usage(const Arguments *arguments, const char *format, ...) {
    char cause[1024];
    va_list list;
    va_start(list, format);
    vsnprintf(cause, sizeof cause, format, list);
    va_end(list);
    quit(PF_USAGE, "%s; see `portfire %s --help`", cause, arguments->command->name);
}

static bool is_spelled(const FlagRow *row, const char *word) {
    size_t length = strcspn(word, "=");
    return (strlen(row->name) == length && strncmp(word, row->name, length) == 0) ||
           (row->letter && strcmp(word, row->letter) == 0);
}

static Flag find_flag(const Arguments *arguments, const char *word) {
    for (const Flag *flag = arguments->command->flags; *flag != FLAG_END; flag++) {
        if (is_spelled(&flag_rows[*flag], word)) {
            return *flag;
        }
    }
    if (!is_spelled(&flag_rows[FLAG_HELP], word)) {
        quit_with_usage(arguments, "%s has no option %s", arguments->command->name, word);
    }
    return FLAG_HELP;
}

/* Returns how many of the words it took. */
static int take_flag(Arguments *arguments, int count, char **words) {
    Flag flag = find_flag(arguments, words[0]);
    const FlagRow *row = &flag_rows[flag];
    const char *joined = strchr(words[0], '=');
    if (joined && !row->value) {
        quit_with_usage(arguments, "%s takes no value", row->name);
    }
    bool separate = row->value && !joined;
    if (separate && count < 2) {
        quit_with_usage(arguments, "%s needs a value: %s", words[0], row->value);
    }
    FlagValues *values = &arguments->flags[flag];
    if (values->count && row->value && !row->repeatable) {
        quit_with_usage(arguments, "%s is given twice, but takes one value: %s", row->name,
                        row->value);
    }
    if (!values->items) {
        values->items = allocate((size_t)count, sizeof *values->items);
    }
    const char *value = joined ? joined + 1 : "";
    values->items[values->count++] = separate ? words[1] : value;
    return 1 + separate;
}

Arguments parse_arguments(const Command *command, int count, char **words) {
    Arguments arguments = {.command = command};
    bool flags_ended = false;
    for (int i = 0; i < count;) {
        if (!flags_ended && strcmp(words[i], "--") == 0) {
            flags_ended = true;
            i++;
        } else if (!flags_ended && words[i][0] == '-' && words[i][1]) {
            i += take_flag(&arguments, count - i, words + i);
        } else if (!arguments.model) {
            arguments.model = words[i++];
        } else {
            quit_with_usage(&arguments, "'%s' is one argument too many", words[i]);
        }
    }
    arguments.plugins = flag_values_joined(&arguments, FLAG_PLUGIN, ',');
    return arguments;
}

void free_arguments(const Arguments *arguments) {
    free(arguments->plugins);
    for (int flag = 0; flag < FLAG_COUNT; flag++) {
        free((void *)arguments->flags[flag].items);
    }
}

const char *flag_value(const Arguments *arguments, Flag flag) {
    const FlagValues *values = &arguments->flags[flag];
    return values->count ? values->items[0] : NULL;
}

char *flag_values_joined(const Arguments *arguments, Flag flag, char separator) {
    const FlagValues *values = &arguments->flags[flag];
    size_t length = 0;
    for (int i = 0; i < values->count; i++) {
        length += strlen(values->items[i]) + 1;
    }
    char *joined = allocate(length, 1);
    char *end = joined;
    for (int i = 0; i < values->count; i++) {
        if (i > 0) {
            *end++ = separator;
        }
        end = stpcpy(end, values->items[i]);
    }
    return joined;
}

pf_schedule schedule_flag(const Arguments *arguments, Flag flag) {
    const char *family = flag_value(arguments, flag);
    if (!family) {
        return PF_SCHEDULE_FOR_DEVICE;
    }
    if (strcmp(family, "cpu") != 0 && strcmp(family, "gpu") != 0) {
        quit_with_usage(arguments, "%s is cpu or gpu, not '%s'", flag_rows[flag].name, family);
    }
    return family[0] == 'c' ? PF_SCHEDULE_CPU : PF_SCHEDULE_GPU;
}

static pf_matmul matmul_flag(const Arguments *arguments) {
    static const char *const names[] = {"generated", "library"};
    const char *name = flag_value(arguments, FLAG_MATMUL);
    for (pf_matmul matmul = PF_MATMUL_GENERATED; matmul <= PF_MATMUL_LIBRARY; matmul++) {
        if (!name || strcmp(name, names[matmul]) == 0) {
            return matmul;
        }
    }
    quit_with_usage(arguments, "--matmul is generated or library, not '%s'", name);
}

static double tune_flag(const Arguments *arguments) {
    const char *text = flag_value(arguments, FLAG_TUNE);
    char *end = NULL;
    double seconds = text ? strtod(text, &end) : 0;
    if (text && (end == text || *end || !isfinite(seconds) || seconds < 0)) {
        quit_with_usage(arguments, "--tune is a number of seconds, not '%s'", text);
    }
    return seconds;
}

pf_options options_from(const Arguments *arguments) {
    return (pf_options){.size = sizeof(pf_options),
                        .device = flag_value(arguments, FLAG_DEVICE),
                        .schedule = schedule_flag(arguments, FLAG_SCHEDULE),
                        .matmul = matmul_flag(arguments),
                        .tune_seconds = tune_flag(arguments),
                        .passes = flag_value(arguments, FLAG_PASSES),
                        .print_after = flag_value(arguments, FLAG_PRINT_AFTER),
                        .plugins = arguments->plugins,
                        .communicator = communicator(),
                        .groups = groups_from(arguments),
                        .listen = listen_on_stderr};
}

pf_model *load_model(const Arguments *arguments) {
    if (!arguments->model) {
        quit_with_usage(arguments, "name a model, a .pt2 file from torch.export.save or a .pfx");
    }
    pf_model *model = NULL;
    progress("reading the model");
    check(pf_register_plugin_operators(
        &(pf_options){sizeof(pf_options), .plugins = arguments->plugins}));
    check(pf_model_load(arguments->model, &model));
    if (flag_value(arguments, FLAG_PROGRAM)) {
        check(pf_model_select(model, flag_value(arguments, FLAG_PROGRAM)));
    }
    progress("");
    return model;
}
