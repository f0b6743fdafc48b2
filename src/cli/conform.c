#include "cli.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

/* A file to attach to a bug. It is written as the checks go, so it outlasts a crash. */
typedef struct BugReport {
    const char *path;
    char *devices;
    FILE *file; /* NULL until the device has opened */
} BugReport;

static void describe_machine(FILE *file, const char *devices) {
    /* Only these, since other variables may hold secrets. */
    static const char *const prefixes[] = {"PORTFIRE_", "ROCM_", "ROCR_",    "HIP_",  "HSA_",
                                           "CUDA_",     "OCL_",  "RUSTICL_", "POCL_", NULL};
    struct utsname system = {0};
    (void)uname(&system);
    fprintf(file, "Portfire %s on %s %s, %s\n", pf_version(), system.sysname, system.release,
            system.machine);
    for (char **variable = environ; *variable; variable++) {
        for (const char *const *prefix = prefixes; *prefix; prefix++) {
            if (strncmp(*variable, *prefix, strlen(*prefix)) == 0) {
                fprintf(file, "%s\n", *variable);
            }
        }
    }
    fprintf(file, "\n%s\n", devices);
}

static void add_to_report(BugReport *report, const char *rows) {
    /* Behind these is a file that is open already, perhaps a log. */
    const bool is_open = !strncmp(report->path, "/proc/", 6) || !strncmp(report->path, "/dev/", 5);
    if (!report->file && (report->file = fopen(report->path, is_open ? "ae" : "we"))) {
        describe_machine(report->file, report->devices);
    }
    if (!report->file || fputs(rows, report->file) < 0 || fflush(report->file) != 0) {
        quit(report->file ? PF_SYSTEM : PF_BAD_INPUT, "cannot write %s: %s", report->path,
             strerror(errno));
    }
}

static void listen_for_rows(void *data, pf_message kind, const char *text) {
    BugReport *report = data;
    if (kind != PF_MESSAGE_ROWS) {
        listen_on_stderr(NULL, kind, text);
        return;
    }
    progress("");
    fputs(text, stdout);
    fflush(stdout);
    if (report->path) {
        add_to_report(report, text);
    }
}

static void conform(const Arguments *arguments) {
    if (arguments->model) {
        quit_with_usage(arguments, "'%s' is one argument too many", arguments->model);
    }
    pf_options options = options_from(arguments);
    BugReport report = {flag_value(arguments, FLAG_OUTPUT)};
    if (report.path) {
        check(pf_list(PF_LIST_DEVICES, &options, &report.devices));
    }
    options.listen = listen_for_rows;
    options.listener = &report;
    char *table = NULL;
    pf_error *error = pf_conform(&options, &table);
    if (pf_error_status(error) == PF_MISMATCH) {
        quit(PF_MISMATCH, "the device does not conform");
    }
    check(error);
    if (report.file) {
        (void)fclose(report.file); /* each row has been flushed */
    }
    pf_text_free(report.devices);
    pf_text_free(table);
}

const Command conform_command = {
    "conform",
    "[--device DEVICE] [-o REPORT]",
    "Test a device and its backend against references on the host",
    {FLAG_DEVICE, FLAG_OUTPUT, FLAG_PLUGIN, FLAG_SCHEDULE, FLAG_MATMUL},
    conform};
