#include "cli.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { DEFAULT_RUNS = 20, MOST_RUNS = 1000000, WARM_UP_RUNS = 2 };

typedef struct Times {
    int runs;
    double first, least, median, most; /* in milliseconds */
    double in_collectives;             /* likewise, and a median too */
} Times;

static int runs_wanted(const Arguments *arguments) {
    const char *text = flag_value(arguments, FLAG_RUNS);
    if (!text) {
        return DEFAULT_RUNS;
    }
    char *end = NULL;
    long runs = strtol(text, &end, 10);
    if (*end || runs < 1 || runs > MOST_RUNS) {
        quit_with_usage(arguments, "--runs is a number from 1 to %d, not '%s'", MOST_RUNS, text);
    }
    return (int)runs;
}

static double milliseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

/* Every run starts from the same state: a cache that filled up would end the runs early. */
static double time_run(pf_program *program) {
    check(pf_state_reset(program));
    double start = milliseconds_now();
    check(pf_run(program));
    return milliseconds_now() - start;
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

static double sort_for_median(double *times, int count) {
    qsort(times, (size_t)count, sizeof *times, ascending);
    return (times[(count - 1) / 2] + times[count / 2]) / 2;
}

static pf_statistics statistics_of(const pf_program *program) {
    pf_statistics facts = {.size = sizeof facts};
    pf_program_statistics(program, &facts);
    return facts;
}

static Times time_runs(pf_program *program, int runs) {
    progress("warming up");
    Times times = {.runs = runs, .first = time_run(program)};
    for (int i = 0; i < WARM_UP_RUNS; i++) {
        time_run(program);
    }
    progress("timing");
    double *each = allocate((size_t)runs, sizeof *each);
    double *in_collectives = allocate((size_t)runs, sizeof *each);
    for (int i = 0; i < runs; i++) {
        each[i] = time_run(program);
        in_collectives[i] = 1e3 * statistics_of(program).collective_seconds;
    }
    progress("");
    times.in_collectives = sort_for_median(in_collectives, runs);
    times.median = sort_for_median(each, runs);
    times.least = each[0];
    times.most = each[runs - 1];
    free(each);
    free(in_collectives);
    return times;
}

static void print_json_string(const char *text) {
    putchar('"');
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        printf(*at >= ' ' && *at <= '~' && *at != '"' && *at != '\\' ? "%c" : "\\u%04x", *at);
    }
    putchar('"');
}

static void print_json(const Times *times, const pf_statistics *facts) {
    printf("{\"median_ms\": %.6f, \"min_ms\": %.6f, \"max_ms\": %.6f, \"first_run_ms\": %.6f, "
           "\"runs\": %d, \"compile_s\": %.6f, \"from_cache\": %s, \"kernels\": %" PRId64
           ", \"launches\": %" PRId64 ", \"peak_device_bytes\": %" PRId64
           ", \"weight_bytes\": %" PRId64 ", \"device\": ",
           times->median, times->least, times->most, times->first, times->runs,
           facts->compile_seconds, facts->from_cache ? "true" : "false", facts->kernels,
           facts->launches, facts->peak_device_bytes, facts->weight_bytes);
    print_json_string(facts->device);
    fputs(", \"device_name\": ", stdout);
    print_json_string(facts->device_name);
    if (communicator()) {
        printf(", \"rank\": %d, \"ranks\": %d, \"collectives\": %" PRId64
               ", \"collective_ms\": %.6f, \"sent_bytes\": %" PRId64,
               pf_communicator_rank(communicator()), pf_communicator_size(communicator()),
               facts->collectives, times->in_collectives, facts->sent_bytes);
    }
    puts("}");
}

static void print_table(const Times *times, const pf_statistics *facts) {
    print_rank();
    printf("median     %.3f ms (from %.3f to %.3f over %d runs)\n", times->median, times->least,
           times->most, times->runs);
    printf("compiling  %.2f s%s, then %.1f ms for the first run\n", facts->compile_seconds,
           facts->from_cache ? " with the cache" : "", times->first);
    printf("kernels    %" PRId64 ", in %" PRId64 " launches\n", facts->kernels, facts->launches);
    if (facts->collectives) {
        printf("exchanges  %.3f ms in %" PRId64 " collectives, which send %.3f MB\n",
               times->in_collectives, facts->collectives, (double)facts->sent_bytes / 1e6);
    }
    printf("memory     %.1f MB, of which %.1f MB are weights\n",
           (double)facts->peak_device_bytes / 1e6, (double)facts->weight_bytes / 1e6);
    printf("device     %s, %s\n", facts->device, facts->device_name);
}

static void write_trace(const pf_program *program, const char *path) {
    char *trace = NULL;
    check(pf_program_describe(program, PF_VIEW_TRACE, &trace));
    check(pf_text_save(trace, path));
    pf_text_free(trace);
}

static void profile(const Arguments *arguments, pf_program *program, int runs) {
    progress("profiling");
    check(pf_state_reset(program));
    check(pf_profile(program, runs));
    progress("");
    if (flag_value(arguments, FLAG_TRACE)) {
        write_trace(program, flag_value(arguments, FLAG_TRACE));
    }
    if (!flag_value(arguments, FLAG_PROFILE)) {
        return;
    }
    char *table = NULL;
    check(pf_program_describe(program, PF_VIEW_PROFILE, &table));
    putchar('\n');
    print_report(table);
}

static void bench(const Arguments *arguments) {
    int runs = runs_wanted(arguments);
    if (flag_value(arguments, FLAG_JSON) && flag_value(arguments, FLAG_PROFILE)) {
        quit_with_usage(arguments, "--profile prints a table; with --json, use --trace FILE");
    }
    Session session = session_open(arguments);
    Times times = time_runs(session.program, runs);
    pf_statistics facts = statistics_of(session.program);
    if (flag_value(arguments, FLAG_JSON)) {
        print_json(&times, &facts);
    } else {
        print_table(&times, &facts);
    }
    if (flag_value(arguments, FLAG_PROFILE) || flag_value(arguments, FLAG_TRACE)) {
        profile(arguments, session.program, runs);
    }
    session_close(&session);
}

const Command bench_command = {"bench",
                               "MODEL [-i [NAME=]FILE]... [--runs N] [--json]",
                               "Time a model, from host inputs to host outputs",
                               {FLAG_INPUT, FLAG_RUNS, FLAG_JSON, FLAG_PROFILE, FLAG_TRACE,
                                FLAG_DEVICE, FLAG_PLUGIN, FLAG_PROGRAM, FLAG_SCHEDULE, FLAG_MATMUL,
                                FLAG_TUNE, FLAG_GROUP, FLAG_PASSES},
                               bench};
