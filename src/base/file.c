#include "base/file.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

typedef struct OpenFile {
    int descriptor;
    Bytes mapping;
} OpenFile;

bool bytes_are_zero(Bytes bytes) {
    return !bytes.size || (!bytes.data[0] && !memcmp(bytes.data, bytes.data + 1, bytes.size - 1));
}

static void close_file(void *resource) {
    const OpenFile *file = resource;
    if (file->mapping.size) {
        munmap((void *)file->mapping.data, file->mapping.size);
    }
    if (file->descriptor >= 0) {
        close(file->descriptor);
    }
}

static OpenFile *adopt_descriptor(Arena *arena) {
    OpenFile *file = NEW(arena, OpenFile);
    file->descriptor = -1;
    arena_defer(arena, close_file, file);
    return file;
}

static _Noreturn void fail_reading(const char *path) {
    fail(PF_BAD_INPUT, "cannot read %s: %s%s", path, strerror(errno),
         errno == ENOENT || errno == EISDIR ? "; check the path" : "");
}

static bool write_all(int descriptor, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t step = write(descriptor, (const char *)data + done, bytes - done);
        if (step < 0 && errno != EINTR) {
            return false;
        }
        done += step > 0 ? (size_t)step : 0;
    }
    return true;
}

/* A pipe goes to a file in memory, so that file_release_pages is safe on all that we hand out. */
static OpenFile *spool(Arena *arena, int descriptor, const char *path) {
    OpenFile *copy = adopt_descriptor(arena);
    copy->descriptor = memfd_create("portfire", MFD_CLOEXEC);
    char chunk[1 << 14];
    for (;;) {
        ssize_t got = read(descriptor, chunk, sizeof chunk);
        if (!got) {
            return copy;
        }
        if (got < 0 ? errno != EINTR : !write_all(copy->descriptor, chunk, (size_t)got)) {
            fail_reading(path);
        }
    }
}

static OpenFile *open_mapped(Arena *arena, const char *path, struct stat *status) {
    OpenFile *file = adopt_descriptor(arena);
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (file->descriptor < 0 || fstat(file->descriptor, status)) {
        fail_reading(path);
    }
    if (S_ISDIR(status->st_mode)) {
        errno = EISDIR;
        fail_reading(path);
    }
    if (S_ISFIFO(status->st_mode) || S_ISSOCK(status->st_mode)) {
        file = spool(arena, file->descriptor, path);
        if (fstat(file->descriptor, status)) {
            fail_reading(path);
        }
    }
    if (!status->st_size) {
        file->mapping.data = (const uint8_t *)"";
        return file;
    }
    void *data = mmap(NULL, (size_t)status->st_size, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
    if (data == MAP_FAILED && errno == ENOMEM) {
        fail_out_of_memory();
    }
    if (data == MAP_FAILED) {
        fail_reading(path);
    }
    file->mapping = (Bytes){data, (size_t)status->st_size};
    return file;
}

Bytes file_read(Arena *arena, const char *path) {
    OpenFile *file = open_mapped(arena, path, &(struct stat){0});
    close(file->descriptor);
    file->descriptor = -1;
    return file->mapping;
}

struct WatchedFile {
    const char *path;
    OpenFile *open;
    struct stat status;
    /* Archives and .pfx files end with their checksums, which tell apart two files of one date. */
    Bytes end;
};

WatchedFile *file_watch(Arena *arena, const char *path, Bytes *contents) {
    enum { END_BYTES = 4096 };
    WatchedFile *file = NEW(arena, WatchedFile);
    file->path = string_copy(arena, path);
    file->open = open_mapped(arena, path, &file->status);
    *contents = file->open->mapping;
    size_t size = contents->size < END_BYTES ? contents->size : END_BYTES;
    file->end = (Bytes){arena_copy(arena, contents->data + contents->size - size, size, 1), size};
    return file;
}

static _Noreturn void fail_changed(const WatchedFile *file) {
    fail(PF_BAD_INPUT,
         "%s was overwritten after it was loaded; load it again. To replace a model that is in "
         "use, write the new one beside it and rename that",
         file->path);
}

void file_check_unchanged(const WatchedFile *file) {
    const Bytes contents = file->open->mapping;
    const struct stat *then = &file->status;
    struct stat now;
    if (fstat(file->open->descriptor, &now)) {
        fail_reading(file->path);
    }
    if (now.st_size != then->st_size || now.st_mtim.tv_sec != then->st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != then->st_mtim.tv_nsec ||
        memcmp(contents.data + contents.size - file->end.size, file->end.data, file->end.size) !=
            0) {
        fail_changed(file);
    }
}

/* Closing alone would not do, if the host has forked. */
static void end_lease(void *resource) {
    (void)fcntl(((const OpenFile *)resource)->descriptor, F_SETLEASE, F_UNLCK);
}

/* A writer sends a signal to the lease's owner, and a lease can lose its owner only once it exists.
 * Until then the owner is this thread, which blocks the signal and takes back one that came. */
static FileHold take_lease(int descriptor) {
    sigset_t urgent, before;
    sigemptyset(&urgent);
    sigaddset(&urgent, SIGURG);
    pthread_sigmask(SIG_BLOCK, &urgent, &before);
    const struct f_owner_ex this_thread = {F_OWNER_TID, gettid()};
    FileHold hold = FILE_HELD;
    if (fcntl(descriptor, F_SETSIG, SIGURG) || fcntl(descriptor, F_SETOWN_EX, &this_thread) ||
        fcntl(descriptor, F_SETLEASE, F_RDLCK)) {
        hold = errno == EAGAIN ? FILE_BUSY : FILE_NOT_HELD;
    } else if (!fcntl(descriptor, F_SETOWN, 0) && fcntl(descriptor, F_GETLEASE) == F_UNLCK) {
        sigtimedwait(&urgent, NULL, &(struct timespec){0});
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return hold;
}

/* Reading a mapping while it is truncated kills the process, and only a lease prevents that. It
 * belongs to an open file, so each holder opens its own. */
FileHold file_hold(Arena *holder, const WatchedFile *file) {
    OpenFile *lease = adopt_descriptor(holder);
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file->open->descriptor);
    lease->descriptor = open(link, O_RDONLY | O_CLOEXEC);
    const FileHold hold = lease->descriptor >= 0 ? take_lease(lease->descriptor) : FILE_NOT_HELD;
    if (hold == FILE_HELD) {
        arena_defer(holder, end_lease, lease);
    }
    file_check_unchanged(file);
    return hold;
}

void file_release_pages(Bytes part) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t skipped = -(uintptr_t)part.data % page;
    if (part.size >= skipped + page) {
        madvise((void *)(part.data + skipped), (part.size - skipped) / page * page, MADV_DONTNEED);
    }
}

struct NewFile {
    Arena *arena;
    const char *path;
    const char *draft;    /* its name until it is committed, if it has one */
    const char *nameless; /* else how /proc names it; neither for a stream */
    const char *backup;   /* another name for the file that it replaces, or NULL */
    OpenFile *open;
    bool in_place;
};

static _Noreturn void fail_writing(const char *path) {
    bool callers_fault = errno == ENOENT || errno == ENOTDIR || errno == EISDIR;
    fail(callers_fault ? PF_BAD_INPUT : PF_SYSTEM, "cannot write %s: %s%s", path, strerror(errno),
         callers_fault ? "; give a file name in a folder that exists" : "");
}

static void remove_draft(void *resource) {
    const NewFile *file = resource;
    if (file->draft) {
        unlink(file->draft);
    }
    if (file->backup) {
        unlink(file->backup);
    }
}

static const char *beside(const NewFile *file, const char *name) {
    const char *slash = strrchr(file->path, '/');
    return string_printf(file->arena, "%.*s%s", slash ? (int)(slash - file->path) + 1 : 0,
                         file->path, name);
}

/* Such a file vanishes if the process is killed. Not every file system has them. */
static void open_nameless(NewFile *file) {
    OpenFile *own = file->open;
    own->descriptor = open(beside(file, "."), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    const char *link = string_printf(file->arena, "/proc/self/fd/%d", own->descriptor);
    if (own->descriptor >= 0 && access(link, F_OK)) {
        close(own->descriptor);
        own->descriptor = -1;
    }
    file->nameless = own->descriptor >= 0 ? link : NULL;
}

static bool create_under(const NewFile *file, const char *name) {
    if (file->nameless) {
        return !linkat(AT_FDCWD, file->nameless, AT_FDCWD, name, AT_SYMLINK_FOLLOW);
    }
    file->open->descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return file->open->descriptor >= 0;
}

static const char *hidden_name(const NewFile *file, int attempt) {
    return beside(file,
                  string_printf(file->arena, ".portfire-%ld-%d.part", (long)getpid(), attempt));
}

static void make_draft(NewFile *file) {
    for (int attempt = 0; !file->draft; attempt++) {
        const char *draft = hidden_name(file, attempt);
        if (create_under(file, draft)) {
            file->draft = draft;
        } else if (errno != EEXIST) {
            fail_writing(file->path);
        }
    }
}

/* Moves file->path to where its symbolic links lead, which may not exist yet. Stops and returns
 * true at a link in /proc, such as the one behind /dev/stdout: that stands for an open file, not a
 * name. */
static bool follow_links(NewFile *file) {
    enum { MOST_LINKS = 40 };
    char target[PATH_MAX];
    for (int links = 0; links < MOST_LINKS; links++) {
        const ssize_t length = readlink(file->path, target, sizeof target);
        struct statfs folder;
        if (length <= 0) {
            return false;
        }
        if (!statfs(beside(file, "."), &folder) && folder.f_type == PROC_SUPER_MAGIC) {
            return true;
        }
        const char *name = string_printf(file->arena, "%.*s", (int)length, target);
        file->path = *name == '/' ? name : beside(file, name);
    }
    errno = ELOOP;
    fail_writing(file->path);
}

/* One of our own descriptors is duplicated, so that it keeps its position and its mode. */
static int open_stream(const NewFile *file) {
    struct stat folder, own;
    if (!stat(beside(file, "."), &folder) && !stat("/proc/self/fd", &own) &&
        folder.st_dev == own.st_dev && folder.st_ino == own.st_ino) {
        return fcntl((int)strtol(basename(file->path), NULL, 10), F_DUPFD_CLOEXEC, 0);
    }
    return open(file->path, O_WRONLY | O_APPEND | O_CLOEXEC);
}

NewFile *file_create(Arena *arena, const char *path) {
    NewFile *file = NEW(arena, NewFile);
    file->arena = arena;
    file->path = string_copy(arena, path);
    file->open = adopt_descriptor(arena);
    arena_defer(arena, remove_draft, file);
    struct stat status;
    const bool exists = !stat(path, &status);
    if (follow_links(file) || (exists && !S_ISREG(status.st_mode))) {
        file->open->descriptor = open_stream(file);
        if (file->open->descriptor < 0) {
            fail_writing(path);
        }
        return file;
    }
    if (exists && faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) && errno == EACCES) {
        fail_writing(path); /* a rename would replace it all the same */
    }
    open_nameless(file);
    if (!file->nameless) {
        make_draft(file);
    }
    if (exists) {
        fchmod(file->open->descriptor, status.st_mode & 0777);
    }
    return file;
}

void file_write(NewFile *file, const void *data, size_t bytes) {
    if (!write_all(file->open->descriptor, data, bytes)) {
        fail_writing(file->path);
    }
}

void file_sync(NewFile *file) {
    if ((file->draft || file->nameless) && fdatasync(file->open->descriptor) && errno != EINVAL) {
        fail_writing(file->path);
    }
}

void file_commit(NewFile *file) {
    int descriptor = file->open->descriptor;
    file_sync(file);
    if (file->nameless) { /* a link cannot replace a file, as a rename can */
        make_draft(file);
    }
    file->open->descriptor = -1;
    if (close(descriptor) || (file->draft && rename(file->draft, file->path))) {
        fail_writing(file->path);
    }
    file->in_place = file->draft != NULL;
    file->draft = NULL;
}

void file_commit_revocably(NewFile *file) {
    for (int attempt = 0; (file->draft || file->nameless) && !file->backup; attempt++) {
        const char *backup = hidden_name(file, attempt);
        if (!link(file->path, backup)) {
            file->backup = backup;
        } else if (errno != EEXIST) {
            break;
        }
    }
    file_commit(file);
}

void file_revoke(NewFile *file) {
    if (file->in_place && file->backup) {
        (void)rename(file->backup, file->path);
        file->backup = NULL;
    } else if (file->in_place) {
        unlink(file->path);
    }
}

void directory_create(Arena *arena, const char *path) {
    char *partial = (char *)string_printf(arena, "%s/", path);
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        if (mkdir(partial, 0777) && errno != EEXIST) {
            fail(PF_SYSTEM, "cannot create the folder %s: %s", partial, strerror(errno));
        }
        *slash = '/';
    }
}
