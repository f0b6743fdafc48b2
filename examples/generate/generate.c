/* Answers a question with a language model that `python -m portfire.chat MODEL -o FILE.pfx` saved.
 * The keys and values of the tokens so far are the program's state, and never leave the device. */
#include <portfire/portfire.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* The outputs of the file's program "facts". */
enum { LIMITS, ENDS, BEFORE, AFTER, STARTS, TEXT };

typedef struct Chat {
    pf_program *decoder, *facts;
    int64_t *tokens; /* has room for the context, and one more */
    int64_t count, context;
} Chat;

static void must(pf_error *error) {
    if (error) {
        fprintf(stderr, "generate: %s\n", pf_error_message(error));
        exit((int)pf_error_status(error));
    }
}

static _Noreturn void refuse(const char *why) {
    fprintf(stderr, "generate: %s\n", why);
    exit(PF_BAD_INPUT);
}

static int64_t fact_count(const Chat *chat, size_t fact) {
    return pf_tensor_count(pf_output(chat->facts, fact));
}

static int64_t fact_at(const Chat *chat, size_t fact, int64_t position) {
    return (int64_t)pf_tensor_element(pf_output(chat->facts, fact), position);
}

static Chat open_chat(const char *path) {
    Chat chat = {0};
    pf_model *model = NULL;
    must(pf_model_load(path, &model));
    must(pf_compile(model, NULL, &chat.decoder));
    must(pf_model_select(model, "facts"));
    const pf_options options = {sizeof options, .on_device = pf_program_device(chat.decoder)};
    must(pf_compile(model, &options, &chat.facts));
    pf_model_free(model);
    must(pf_run(chat.facts));
    chat.context = fact_at(&chat, LIMITS, 0);
    chat.tokens = calloc((size_t)chat.context + 1, sizeof *chat.tokens);
    if (!chat.tokens) {
        refuse("out of memory");
    }
    return chat;
}

/* A token beyond the tokenizer's has no text. */
static const char *text_of(const Chat *chat, int64_t token, size_t *length) {
    const bool known = token + 1 < fact_count(chat, STARTS);
    const int64_t start = known ? fact_at(chat, STARTS, token) : 0;
    *length = known ? (size_t)(fact_at(chat, STARTS, token + 1) - start) : 0;
    return (const char *)pf_output(chat->facts, TEXT)->data + start;
}

static void add_to_prompt(Chat *chat, int64_t token) {
    if (chat->count == chat->context) {
        refuse("the question is longer than the model's context");
    }
    chat->tokens[chat->count++] = token;
}

static void add_template(Chat *chat, size_t fact) {
    for (int64_t i = 0; i < fact_count(chat, fact); i++) {
        add_to_prompt(chat, fact_at(chat, fact, i));
    }
}

/* Takes the longest token each time. The model's own tokenizer may split rare words otherwise. */
static void add_text(Chat *chat, const char *text) {
    while (*text) {
        int64_t best = 0;
        size_t longest = 0, length = 0;
        const size_t left = strlen(text);
        for (int64_t token = 0; token + 1 < fact_count(chat, STARTS); token++) {
            const char *piece = text_of(chat, token, &length);
            if (length > longest && length <= left && memcmp(piece, text, length) == 0) {
                best = token;
                longest = length;
            }
        }
        if (!longest) {
            refuse("the model has no token for a character of the question");
        }
        add_to_prompt(chat, best);
        text += longest;
    }
}

/* Runs the tokens from `position` on, and returns the likeliest next one. */
static int64_t predict(const Chat *chat, int64_t position) {
    for (int64_t length = 0; position < chat->count; position += length) {
        const int64_t most = fact_at(chat, LIMITS, 1);
        length = chat->count - position < most ? chat->count - position : most;
        const pf_tensor tokens = {PF_INT64, 1, &length, chat->tokens + position};
        must(pf_bind(chat->decoder, "tokens", &tokens));
        must(pf_bind(chat->decoder, "position", &(pf_tensor){PF_INT64, 0, NULL, &position}));
        must(pf_run(chat->decoder));
    }
    const pf_tensor *output = pf_output(chat->decoder, 0);
    const float *logits = output->data;
    int64_t best = 0;
    for (int64_t token = 1, count = pf_tensor_count(output); token < count; token++) {
        best = logits[token] > logits[best] ? token : best;
    }
    return best;
}

static bool ends_answer(const Chat *chat, int64_t token) {
    for (int64_t i = 0; i < fact_count(chat, ENDS); i++) {
        if (fact_at(chat, ENDS, i) == token) {
            return true;
        }
    }
    return false;
}

static double seconds_now(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void answer(Chat *chat, long most) {
    int64_t token = predict(chat, 0);
    const double start = seconds_now();
    long count = 1;
    for (; !ends_answer(chat, token); count++) {
        size_t length = 0;
        const char *text = text_of(chat, token, &length);
        fwrite(text, 1, length, stdout);
        fflush(stdout);
        if (count == most || chat->count == chat->context) {
            break;
        }
        chat->tokens[chat->count++] = token;
        token = predict(chat, chat->count - 1);
    }
    printf("\n");
    fflush(stdout);
    fprintf(stderr, "%ld tokens, %.1f a second\n", count,
            count > 1 ? (double)(count - 1) / (seconds_now() - start) : 0);
}

int main(int argc, char **argv) {
    const long most = argc > 3 ? strtol(argv[3], NULL, 10) : 256;
    if (argc < 2 || argc > 4 || most < 1) {
        fprintf(stderr, "usage: generate FILE.pfx [QUESTION [MOST_TOKENS]]\n");
        return PF_USAGE;
    }
    Chat chat = open_chat(argv[1]);
    add_template(&chat, BEFORE);
    add_text(&chat, argc > 2 ? argv[2] : "Explain how a compiler works.");
    add_template(&chat, AFTER);
    if (!chat.count) {
        refuse("the question is empty");
    }
    answer(&chat, most);
    free(chat.tokens);
    pf_program_free(chat.facts);
    pf_program_free(chat.decoder);
    return 0;
}
