/* Draws handwritten digits, and under each what the model reads: one compile, many runs. */
#include <portfire/portfire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIDE = 8, PIXELS = SIDE * SIDE, ACROSS = 4 };

static const int64_t picture_shape[] = {1, 1, SIDE, SIDE};

static void must(pf_error *error) {
    if (error) {
        fprintf(stderr, "digits: %s\n", pf_error_message(error));
        exit((int)pf_error_status(error));
    }
}

static void draw_line(const pf_tensor *pictures, int64_t picture, int y) {
    static const char inks[] = " .:*#@";
    for (int x = 0; x < SIDE; x++) {
        double ink = pf_tensor_element(pictures, picture * PIXELS + y * SIDE + x);
        char mark = inks[ink >= 1 ? 5 : ink > 0 ? (int)(ink * 6) : 0];
        printf("%c%c", mark, mark);
    }
    printf("   ");
}

static void print_reading(pf_program *program, const pf_tensor *pictures, int64_t picture) {
    const char *pixels = (const char *)pictures->data + picture * PIXELS * sizeof(float);
    must(pf_bind(program, "picture", &(pf_tensor){PF_FLOAT32, 4, picture_shape, pixels}));
    must(pf_run(program));
    const pf_tensor *chances = pf_output(program, 0);
    int64_t best = 0;
    for (int64_t digit = 1; digit < pf_tensor_count(chances); digit++) {
        if (pf_tensor_element(chances, digit) > pf_tensor_element(chances, best)) {
            best = digit;
        }
    }
    printf(" reads %d (%3.0f%%)    ", (int)best, 100 * pf_tensor_element(chances, best));
}

static void show(pf_program *program, const pf_tensor *pictures, int64_t first, int64_t end) {
    for (int y = 0; y <= SIDE; y++) {
        printf("\n");
        for (int64_t picture = first; picture < end; picture++) {
            if (y < SIDE) {
                draw_line(pictures, picture, y);
            } else {
                print_reading(program, pictures, picture);
            }
        }
    }
    printf("\n");
}

static int holds_pictures(const pf_tensor *tensor) {
    return tensor && tensor->dtype == PF_FLOAT32 && tensor->rank == 4 &&
           memcmp(tensor->shape + 1, picture_shape + 1, 3 * sizeof(int64_t)) == 0;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: digits MODEL.pt2 PICTURES.safetensors\n");
        return PF_USAGE;
    }
    pf_tensors *file;
    must(pf_tensors_load(argv[2], &file));
    const pf_tensor *pictures = pf_tensors_at(file, 0);
    if (!holds_pictures(pictures)) {
        fprintf(stderr, "digits: %s must hold a float32 tensor of shape [N, 1, 8, 8]\n", argv[2]);
        pf_tensors_free(file);
        return PF_BAD_INPUT;
    }

    pf_model *model;
    pf_program *program;
    must(pf_model_load(argv[1], &model));
    must(pf_compile(model, NULL, &program));
    pf_model_free(model);

    int64_t count = pictures->shape[0];
    for (int64_t first = 0; first < count; first += ACROSS) {
        show(program, pictures, first, first + ACROSS < count ? first + ACROSS : count);
    }

    pf_statistics statistics = {.size = sizeof statistics};
    pf_program_statistics(program, &statistics);
    printf("\nRead by %d generated kernels on %s (%s).\n", (int)statistics.kernels,
           statistics.device, statistics.device_name);
    pf_program_free(program);
    pf_tensors_free(file);
    return 0;
}
