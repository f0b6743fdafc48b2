/* Running as one of several ranks. */
#include "cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char placeholder[] = "{rank}";

/* One process is one rank, and quit() must reach the others from anywhere. */
static struct {
    pf_communicator *communicator;
    char **words; /* the command line with the rank filled in, ending with NULL */
    char *next_model, *groups;
} ranks;

static bool was_launched(void) {
    return getenv("OMPI_COMM_WORLD_SIZE") || getenv("PMIX_RANK");
}

static char *with_rank(const char *word, int rank) {
    /* Any rank has fewer than twice as many digits as the placeholder has characters. */
    const size_t size = 2 * strlen(word) + 1;
    char *expanded = allocate(size, 1);
    size_t length = 0;
    for (const char *at; (at = strstr(word, placeholder)); word = at + strlen(placeholder)) {
        length += (size_t)snprintf(expanded + length, size - length, "%.*s%d", (int)(at - word),
                                   word, rank);
    }
    snprintf(expanded + length, size - length, "%s", word);
    return expanded;
}

static bool takes_groups(const Command *command) {
    const Flag *flag = command->flags;
    while (*flag != FLAG_END && *flag != FLAG_GROUP) {
        flag++;
    }
    return *flag == FLAG_GROUP;
}

static void join_others(bool needed) {
    pf_error *error = pf_communicator_new(NULL, &ranks.communicator);
    /* A model for one device runs without the module, whatever started it. */
    if (error && !needed && pf_error_status(error) == PF_UNSUPPORTED) {
        notice("%s", pf_error_message(error));
        pf_error_free(error);
        return;
    }
    check(error);
    /* So that the reports of the ranks do not interleave. */
    static char buffer[1 << 16];
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
}

/* Each rank has its own model, and the last to write would win. That holds on a network's file
 * system too, where the library cannot tell. All may share such as /dev/null. */
static void refuse_shared_outputs(const Arguments *as_given) {
    static const Flag outputs[] = {FLAG_OUTPUT, FLAG_STATE, FLAG_TRACE, FLAG_EMIT, FLAG_END};
    for (const Flag *flag = outputs; *flag != FLAG_END; flag++) {
        const char *path = flag_value(as_given, *flag);
        struct stat status;
        if (path && !strstr(path, placeholder) &&
            (stat(path, &status) != 0 || !S_ISCHR(status.st_mode))) {
            quit(PF_USAGE, "every rank would write %s; put {rank} in the name", path);
        }
    }
}

Arguments parse_as_rank(const Command *command, int count, char **words) {
    const char *varying = NULL;
    for (int i = 0; i < count; i++) {
        varying = !varying && strstr(words[i], placeholder) ? words[i] : varying;
    }
    if (varying && !was_launched()) {
        quit(PF_USAGE, "'%s' is for several ranks; start them as in `mpirun -n 2 portfire %s ...`",
             varying, command->name);
    }
    if (varying || (was_launched() && takes_groups(command))) {
        join_others(varying != NULL);
    }
    Arguments as_given = parse_arguments(command, count, words);
    if (!varying) {
        return as_given;
    }
    if (as_given.model && strstr(as_given.model, placeholder)) {
        const int size = pf_communicator_size(ranks.communicator);
        ranks.next_model = with_rank(as_given.model, size);
        if (size > 1) {
            refuse_shared_outputs(&as_given);
        }
    }
    free_arguments(&as_given);
    ranks.words = allocate((size_t)count + 1, sizeof *ranks.words);
    for (int i = 0; i < count; i++) {
        ranks.words[i] = with_rank(words[i], pf_communicator_rank(ranks.communicator));
    }
    return parse_arguments(command, count, ranks.words);
}

pf_communicator *communicator(void) {
    return ranks.communicator;
}

const char *groups_from(const Arguments *arguments) {
    if (!ranks.groups) {
        ranks.groups = flag_values_joined(arguments, FLAG_GROUP, ';');
    }
    return ranks.groups;
}

static bool lists_the_world(const Arguments *arguments) {
    const FlagValues *groups = &arguments->flags[FLAG_GROUP];
    for (int i = 0; i < groups->count; i++) {
        if (strncmp(groups->items[i], "0=", 2) == 0) {
            return true;
        }
    }
    return false;
}

/* An all_reduce does not say how many ranks it was exported for, and too few would go unnoticed. */
void check_no_rank_is_missing(const Arguments *arguments, const pf_program *program) {
    pf_statistics facts = {.size = sizeof facts};
    pf_program_statistics(program, &facts);
    if (!facts.ranks && ranks.next_model && access(ranks.next_model, F_OK) == 0 &&
        !lists_the_world(arguments)) {
        quit(PF_BAD_INPUT,
             "the number of ranks is %d, but %s exists too; start a rank for each archive with "
             "mpirun -n, or remove that file, or list all the ranks as in --group 0=0,1",
             pf_communicator_size(ranks.communicator), ranks.next_model);
    }
}

void print_rank(void) {
    if (ranks.communicator) {
        printf("rank       %d of %d\n", pf_communicator_rank(ranks.communicator),
               pf_communicator_size(ranks.communicator));
    }
}

void leave_ranks(void) {
    pf_communicator_free(ranks.communicator);
    for (char **word = ranks.words; word && *word; word++) {
        free(*word);
    }
    free((void *)ranks.words);
    free(ranks.next_model);
    free(ranks.groups);
    memset(&ranks, 0, sizeof ranks);
}
