#include "backends/common/process.h"

#include "base/file.h"
#include "base/installed.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Returns an error number. */
static int spawn(pid_t *child, char *const *words, const char *log_path) {
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error) {
        return error;
    }
    error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!error) {
        error = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log_path,
                                                 O_WRONLY | O_CREAT | O_TRUNC, 0600);
    }
    if (!error) {
        error = posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    }
    if (!error) {
        error = posix_spawn(child, words[0], &actions, NULL, words, environ);
    }
    (void)posix_spawn_file_actions_destroy(&actions);
    return error;
}

Outcome process_run(Arena *arena, Strings words, const char *folder) {
    enum { MOST_LOG_BYTES = 900 };
    const char *log_path = string_printf(arena, "%s/log", folder);
    PUSH(arena, words, NULL);
    pid_t child = 0;
    errno = spawn(&child, (char *const *)words.items, log_path);
    if (errno) {
        return (Outcome){-1, string_printf(arena, "cannot be started: %m")};
    }
    /* In a host that ignores SIGCHLD, this waits and then fails; the child's files must tell. */
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    const Bytes log = file_read(arena, log_path);
    int length = log.size < MOST_LOG_BYTES ? (int)log.size : MOST_LOG_BYTES;
    while (length && log.data[length - 1] == '\n') {
        length--;
    }
    const char *printed = length ? string_printf(arena, "%.*s", length, log.data) : "";
    if (WIFSIGNALED(status)) {
        return (Outcome){-1, string_printf(arena, "crashed (%s)%s%s", strsignal(WTERMSIG(status)),
                                           length ? ": " : "", printed)};
    }
    return (Outcome){WEXITSTATUS(status), printed};
}

const char *program_on_path(Arena *arena, const char *name) {
    for (const char *rest = secure_getenv("PATH"); rest && *rest;) {
        const int length = (int)strcspn(rest, ":");
        const char *path = string_printf(arena, "%.*s/%s", length, rest, name);
        /* A relative entry would run whatever lies beside a downloaded model. */
        if (*rest == '/' && access(path, X_OK) == 0) {
            return path;
        }
        rest += length + (rest[length] == ':');
    }
    return NULL;
}

const char *program_of_ours(Arena *arena, const char *name) {
    /* From bin/, a build's folders, lib/, and lib/TRIPLET/. */
    static const char *const places[] = {".", "..", "../bin", "../../bin", NULL};
    const char *path = installed_file(arena, name, places);
    return path ? path : program_on_path(arena, name);
}
