/* Generates text with a decoder from export.py: one run for each token. The keys and values of the
 * tokens so far are the program's state, and never leave the device. */
#include <portfire/portfire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct Decoder {
    pf_program *program;
    int64_t token, position; /* bound once: each run reads them afresh */
} Decoder;

static void must(pf_error *error) {
    if (error) {
        fprintf(stderr, "generate: %s\n", pf_error_message(error));
        exit((int)pf_error_status(error));
    }
}

static const pf_tensor *find(const pf_tensors *words, const char *name) {
    for (size_t i = 0; i < pf_tensors_count(words); i++) {
        if (strcmp(pf_tensors_name(words, i), name) == 0) {
            return pf_tensors_at(words, i);
        }
    }
    fprintf(stderr, "generate: the file of words has no '%s'; make it with export.py\n", name);
    exit(PF_BAD_INPUT);
}

/* -1 outside the tensor. */
static int64_t element(const pf_tensor *tensor, int64_t position) {
    return position >= 0 && position < pf_tensor_count(tensor)
               ? (int64_t)pf_tensor_element(tensor, position)
               : -1;
}

static void print_token(const pf_tensors *words, int64_t token) {
    const pf_tensor *starts = find(words, "starts");
    const pf_tensor *text = find(words, "text");
    for (int64_t at = element(starts, token); at < element(starts, token + 1); at++) {
        putchar((int)element(text, at));
    }
    fflush(stdout);
}

static void open_decoder(Decoder *decoder, const char *path) {
    static const int64_t one[] = {1};
    pf_model *model = NULL;
    must(pf_model_load(path, &model));
    must(pf_compile(model, NULL, &decoder->program));
    pf_model_free(model);
    must(pf_bind(decoder->program, "token", &(pf_tensor){PF_INT64, 1, one, &decoder->token}));
    must(pf_bind(decoder->program, "position", &(pf_tensor){PF_INT64, 1, one, &decoder->position}));
}

static int64_t token_after(Decoder *decoder, int64_t token) {
    decoder->token = token;
    must(pf_run(decoder->program));
    decoder->position++;
    return element(pf_output(decoder->program, 0), 0);
}

static double seconds_now(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void answer(Decoder *decoder, const pf_tensors *words, long most) {
    const pf_tensor *prompt = find(words, "prompt");
    const int64_t end = element(find(words, "end"), 0);
    int64_t token = end;
    for (int64_t i = 0; i < pf_tensor_count(prompt); i++) {
        token = token_after(decoder, element(prompt, i));
    }
    double start = seconds_now();
    long count = 1;
    for (; token != end; count++) {
        print_token(words, token);
        if (count == most) {
            break;
        }
        token = token_after(decoder, token);
    }
    double seconds = seconds_now() - start;
    printf("\n");
    fflush(stdout);
    fprintf(stderr, "Portfire: %ld tokens, %.1f a second\n", count,
            count > 1 ? (double)(count - 1) / seconds : 0);
}

int main(int argc, char **argv) {
    long most = argc == 4 ? strtol(argv[3], NULL, 10) : 0;
    if (most < 1) {
        fprintf(stderr, "usage: generate DECODER.pt2 WORDS.safetensors TOKENS\n");
        return PF_USAGE;
    }
    pf_tensors *words = NULL;
    must(pf_tensors_load(argv[2], &words));
    Decoder decoder = {0};
    open_decoder(&decoder, argv[1]);
    answer(&decoder, words, most);
    pf_program_free(decoder.program);
    pf_tensors_free(words);
    return 0;
}
