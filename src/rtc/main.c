/* portfire-rtc hiprtc|nvrtc LIBRARY[:LIBRARY...] SOURCE OUTPUT [OPTION...]
 *
 * Compiles a file with the first of the libraries that loads. libportfire runs this program rather
 * than call them itself: hiprtc aborts on some input, and its LLVM clashes with PoCL's. */
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

/* The two libraries' functions differ in name alone. */
typedef int Create(void **program, const char *source, const char *name, int header_count,
                   const char *const *headers, const char *const *header_names);
typedef int Compile(void *program, int option_count, char *const *options);
typedef int GetSize(void *program, size_t *bytes);
typedef int Get(void *program, char *data);
typedef void Function(void);

typedef struct Compiler {
    const char *prefix;
    void *library, *program;
} Compiler;

static _Noreturn __attribute__((format(printf, 1, 2))) void quit(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    /* The process is about to go, so the compiler need not tidy up. */
    _Exit(EXIT_FAILURE);
}

static Function *find(const Compiler *compiler, const char *name, const char *suffix) {
    char whole[64];
    snprintf(whole, sizeof whole, "%s%s%s", compiler->prefix, name, suffix);
    union {
        void *address;
        Function *function;
    } found = {dlsym(compiler->library, whole)};
    if (!found.address) {
        quit("the library lacks %s", whole);
    }
    return found.function;
}

static void *open_first(char *names) {
    for (const char *name = strtok(names, ":"); name; name = strtok(NULL, ":")) {
        void *library = dlopen(name, RTLD_NOW);
        if (library) {
            return library;
        }
    }
    quit("not installed");
}

static char *read_text(const char *path) {
    FILE *file = fopen(path, "r");
    char *text = NULL;
    size_t room = 0;
    if (!file || getdelim(&text, &room, '\0', file) < 0 || fclose(file) != 0) {
        quit("cannot read %s: %m", path);
    }
    return text;
}

/* Calls the pair of functions NAMESize and NAME. */
static char *fetch(const Compiler *compiler, const char *name, size_t *bytes) {
    char *data = NULL;
    if (((GetSize *)find(compiler, name, "Size"))(compiler->program, bytes) != 0 ||
        !(data = calloc(*bytes + 1, 1)) ||
        (*bytes && ((Get *)find(compiler, name, ""))(compiler->program, data) != 0)) {
        quit("%s%s failed", compiler->prefix, name);
    }
    return data;
}

int main(int argc, char **argv) {
    enum { FIRST_OPTION = 5 };
    if (argc < FIRST_OPTION) {
        quit("portfire-rtc is a part of Portfire, and is not meant to be run by hand");
    }
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    Compiler compiler = {argv[1], open_first(argv[2])};
    int code = ((Create *)find(&compiler, "CreateProgram", ""))(
        &compiler.program, read_text(argv[3]), "kernels.hip", 0, NULL, NULL);
    if (code != 0) {
        quit("%sCreateProgram failed with code %d", compiler.prefix, code);
    }
    code = ((Compile *)find(&compiler, "CompileProgram", ""))(compiler.program, argc - FIRST_OPTION,
                                                              argv + FIRST_OPTION);
    size_t bytes = 0;
    if (code != 0) {
        quit("%sCompileProgram failed with code %d\n%s", compiler.prefix, code,
             fetch(&compiler, "GetProgramLog", &bytes));
    }
    const char *binary =
        fetch(&compiler, strcmp(compiler.prefix, "nvrtc") == 0 ? "GetCUBIN" : "GetCode", &bytes);
    FILE *file = fopen(argv[4], "w");
    if (!file || fwrite(binary, 1, bytes, file) != bytes || fclose(file) != 0) {
        quit("cannot write %s: %m", argv[4]);
    }
    _Exit(EXIT_SUCCESS);
}
