/* Usage: minimal digits/digits.pt2 */
#include <portfire/portfire.h>
#include <stdio.h>

int main(int argc, char **argv) {
    float pixels[8][8] = {{0, 1, 1, 1, 1, 1, 1}};
    for (int y = 1; y < 8; y++) { /* a bar and a slanting stroke make a seven */
        pixels[y][5 - y / 2] = pixels[y][6 - y / 2] = 1;
    }
    pf_tensor picture = {PF_FLOAT32, 4, (int64_t[]){1, 1, 8, 8}, pixels};

    pf_model *model = NULL;
    pf_program *program = NULL;
    pf_error *error = pf_model_load(argc > 1 ? argv[1] : "digits.pt2", &model);
    error = error ? error : pf_compile(model, NULL, &program);
    error = error ? error : pf_bind(program, "picture", &picture);
    error = error ? error : pf_run(program);

    int status = error ? (int)pf_error_status(error) : 0;
    if (error) {
        fprintf(stderr, "%s\n", pf_error_message(error));
    }
    for (int digit = 0; !error && digit < 10; digit++) {
        if (pf_tensor_element(pf_output(program, 0), digit) > 0.5) {
            printf("This is a %d.\n", digit);
        }
    }
    pf_error_free(error);
    pf_program_free(program);
    pf_model_free(model);
    return status;
}
