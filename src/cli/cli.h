/* What the commands share. A command that fails prints why and exits, through check() or quit(). */
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include <portfire/portfire.h>
#include <stdbool.h>

#define PRINTF_LIKE(format, first) __attribute__((__format__(printf, format, first)))

/* The rows of the table of flags. */
typedef enum Flag {
    FLAG_END,
    FLAG_INPUT,
    FLAG_OUTPUT,
    FLAG_DEVICE,
    FLAG_SCHEDULE,
    FLAG_MATMUL,
    FLAG_TUNE,
    FLAG_PASSES,
    FLAG_PRINT_AFTER,
    FLAG_KEEP,
    FLAG_STATS,
    FLAG_LIST_PASSES,
    FLAG_PROGRAM,
    FLAG_LOAD_STATE,
    FLAG_STATE,
    FLAG_SEED,
    FLAG_GROUP,
    FLAG_RUNS,
    FLAG_JSON,
    FLAG_PROFILE,
    FLAG_TRACE,
    FLAG_GRAPH,
    FLAG_STAGES,
    FLAG_KERNELS,
    FLAG_IR,
    FLAG_SOURCE,
    FLAG_DOT,
    FLAG_OPS,
    FLAG_AGAINST,
    FLAG_AGAINST_DEVICE,
    FLAG_AGAINST_SCHEDULE,
    FLAG_AGAINST_PASSES,
    FLAG_TOLERANCE,
    FLAG_PLUGIN,
    FLAG_TARGET,
    FLAG_EMIT,
    FLAG_TARGETS,
    FLAG_HELP,
    FLAG_COUNT
} Flag;

typedef struct FlagRow {
    const char *name, *letter;
    /* NULL for a switch. Shells offer files for a FILE or a .so, folders for a DIR, and each word
     * of a choice such as cpu|gpu. */
    const char *value;
    const char *help;
    bool repeatable;
} FlagRow;

enum { MOST_FLAGS = 20 };

typedef struct FlagValues {
    const char **items;
    int count;
} FlagValues;

typedef struct Command Command;

typedef struct Arguments {
    const Command *command;
    const char *model; /* NULL if none was given */
    FlagValues flags[FLAG_COUNT];
    char *plugins; /* those of every --plugin, as one list */
} Arguments;

struct Command {
    const char *name, *synopsis, *summary;
    Flag flags[MOST_FLAGS];
    void (*run)(const Arguments *arguments);
};

extern const Command run_command, bench_command, opt_command, inspect_command, devices_command,
    diff_command, compile_command, conform_command;

/* tables.c */

extern const Command *const commands[]; /* ends with NULL */
extern const FlagRow flag_rows[FLAG_COUNT];

/* arguments.c */

Arguments parse_arguments(const Command *command, int count, char **words);
void free_arguments(const Arguments *arguments);
void print_help(const Command *command);
_Noreturn void quit_with_usage(const Arguments *arguments, const char *format, ...)
    PRINTF_LIKE(2, 3);
/* The first value given, "" for a switch; NULL if the flag is absent. */
const char *flag_value(const Arguments *arguments, Flag flag);
/* All the values given. The caller frees the text. */
char *flag_values_joined(const Arguments *arguments, Flag flag, char separator);
pf_schedule schedule_flag(const Arguments *arguments, Flag flag);
pf_options options_from(const Arguments *arguments);
pf_model *load_model(const Arguments *arguments);

/* messages.c */

void listen_on_stderr(void *unused, pf_message kind, const char *text);
void notice(const char *format, ...) PRINTF_LIKE(1, 2);
/* Shown only on a terminal, until the next message; "" takes it away. */
void progress(const char *stage);
_Noreturn void quit(pf_status status, const char *format, ...) PRINTF_LIKE(2, 3);
void check(pf_error *error);
void *allocate(size_t count, size_t size);
/* To standard output. Frees the text. */
void print_report(char *text);
void print_listing(const Arguments *arguments, pf_listing listing);
/* With control characters escaped, for a name that came from a file. */
void print_name(const char *name);

/* inputs.c */

/* The file that a word of -i names; NULL for a literal. */
const char *input_path(const char *word);
/* What -i names, or else the model's samples. */
pf_tensors *gather_inputs(const Arguments *arguments, const pf_model *model);

typedef struct Session {
    pf_program *program;
    pf_tensors *inputs;
} Session;

/* The model compiled, with its inputs bound. */
Session session_open(const Arguments *arguments);
void session_close(const Session *session);

/* outputs.c */

/* Quits if a file to be written would replace another of the command's, or has a misleading name.
 * Replaces "-" with a path for standard output. */
void prepare_outputs(Arguments *arguments);

/* ranks.c */

/* Under mpirun, first joins the other ranks if the command needs them, and fills in {rank}. */
Arguments parse_as_rank(const Command *command, int count, char **words);
/* NULL for a process on its own. */
pf_communicator *communicator(void);
const char *groups_from(const Arguments *arguments);
void check_no_rank_is_missing(const Arguments *arguments, const pf_program *program);
/* A heading for a report, if there are other ranks. */
void print_rank(void);
void leave_ranks(void);

/* summary.c */

void print_summary(const char *name, const pf_tensor *tensor);

#endif
