/* The values of -i: FILE, NAME=FILE, or NAME=LITERAL as Python writes it. */
#include "cli.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void add_file(pf_tensors *inputs, const char *name, const char *path, bool alone) {
    pf_tensors *file = NULL;
    check(pf_tensors_load(path, &file));
    size_t count = pf_tensors_count(file);
    if (name && count != 1) {
        quit(PF_BAD_INPUT, "%s holds %zu tensors, so it cannot be input '%s'; write -i %s", path,
             count, name, path);
    }
    for (size_t i = 0; i < count; i++) {
        const char *chosen = name ? name : pf_tensors_name(file, i);
        if (!*chosen && !alone) {
            quit(PF_USAGE, "%s does not say which input it is; write -i NAME=%s", path, path);
        }
        check(pf_tensors_add(inputs, chosen, pf_tensors_at(file, i)));
    }
    pf_tensors_free(file);
}

/* A tensor, with the memory that it points to. */
typedef struct Literal {
    pf_tensor tensor;
    double real;
    int64_t integer;
    uint8_t truth;
} Literal;

/* False if the text is no literal. */
static bool parse_literal(const char *text, Literal *literal) {
    char *integer_end = NULL;
    char *real_end = NULL;
    errno = 0;
    literal->real = strtod(text, &real_end);
    if (!*real_end && errno == ERANGE && isinf(literal->real)) {
        quit(PF_BAD_INPUT, "%s is too large for a float", text);
    }
    errno = 0;
    literal->integer = strtoll(text, &integer_end, 10);
    literal->truth = strcmp(text, "True") == 0;
    const int64_t quoted = (int64_t)strlen(text) - 2;
    if (*text && !*integer_end && errno == 0) {
        literal->tensor = (pf_tensor){PF_INT64, 0, NULL, &literal->integer};
    } else if (*text && !*real_end) {
        literal->tensor = (pf_tensor){PF_FLOAT64, 0, NULL, &literal->real};
    } else if (literal->truth || strcmp(text, "False") == 0) {
        literal->tensor = (pf_tensor){PF_BOOL, 0, NULL, &literal->truth};
    } else if (quoted >= 0 && (*text == '\'' || *text == '"') && text[quoted + 1] == *text) {
        literal->integer = quoted;
        literal->tensor = (pf_tensor){PF_UINT8, 1, &literal->integer, text + 1};
    } else {
        return false;
    }
    return true;
}

/* The word without its NAME=, if it has one. */
static const char *input_value(const char *word) {
    size_t length = strcspn(word, "=/");
    return word[length] != '=' || access(word, F_OK) == 0 ? word : word + length + 1;
}

const char *input_path(const char *word) {
    const char *value = input_value(word);
    if (value != word && parse_literal(value, &(Literal){0})) {
        return NULL;
    }
    return strcmp(value, "-") == 0 ? "/dev/stdin" : value;
}

static void add_input(pf_tensors *inputs, const char *word, bool alone) {
    const char *value = input_value(word);
    if (value == word) {
        add_file(inputs, NULL, input_path(word), alone);
        return;
    }
    size_t length = (size_t)(value - word) - 1;
    char *name = memcpy(allocate(length + 1, 1), word, length);
    Literal literal;
    if (parse_literal(value, &literal)) {
        check(pf_tensors_add(inputs, name, &literal.tensor));
    } else {
        add_file(inputs, name, input_path(word), alone);
    }
    free(name);
}

pf_tensors *gather_inputs(const Arguments *arguments, const pf_model *model) {
    const FlagValues *words = &arguments->flags[FLAG_INPUT];
    pf_tensors *inputs = NULL;
    if (words->count == 0) {
        check(pf_model_samples(model, &inputs));
        if (pf_tensors_count(inputs)) {
            notice("no -i was given, so using the archive's sample inputs");
        }
        return inputs;
    }
    check(pf_tensors_new(&inputs));
    for (int i = 0; i < words->count; i++) {
        add_input(inputs, words->items[i], words->count == 1);
    }
    return inputs;
}

Session session_open(const Arguments *arguments) {
    pf_options options = options_from(arguments);
    pf_model *model = load_model(arguments);
    Session session = {.inputs = gather_inputs(arguments, model)};
    options.inputs = session.inputs;
    check(pf_compile(model, &options, &session.program));
    pf_model_free(model);
    check_no_rank_is_missing(arguments, session.program);
    for (size_t i = 0; i < pf_tensors_count(session.inputs); i++) {
        check(pf_bind(session.program, pf_tensors_name(session.inputs, i),
                      pf_tensors_at(session.inputs, i)));
    }
    return session;
}

void session_close(const Session *session) {
    pf_program_free(session->program);
    pf_tensors_free(session->inputs);
}
