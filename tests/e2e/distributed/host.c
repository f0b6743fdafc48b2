/* A host that uses MPI itself. Its four ranks form two pairs, and each pair runs a model that sums
 * args_0[args_1] over its ranks. Every failure must be an error on both, and harm nothing later. */
#include <mpi.h>
#include <portfire/portfire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void require(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "host: wrong: %s\n", what);
        exit(1);
    }
}

static void succeed(pf_error *error) {
    require(!error, error ? pf_error_message(error) : "");
}

static void expect(pf_error *error, pf_status status, const char *words) {
    require(error != NULL, words);
    require(pf_error_status(error) == status && strstr(pf_error_message(error), words),
            pf_error_message(error));
    pf_error_free(error);
}

static pf_program *compile(const char *path, pf_communicator *communicator, int second) {
    pf_model *model = NULL;
    pf_program *program = NULL;
    succeed(pf_model_load(path, &model));
    pf_options options = {.size = sizeof options, .communicator = communicator};
    options.device = second ? "abacus" : "cpu";
    expect(pf_compile(model, &options, &program), PF_USAGE,
           second ? "does not name a device" : "rank 1 failed: 'abacus'");
    options.device = "cpu";
    options.tune_seconds = -second;
    expect(pf_compile(model, &options, &program), PF_USAGE, "tune_seconds is -1");
    options.tune_seconds = 0;
    succeed(pf_compile(model, &options, &program));
    pf_model_free(model);
    return program;
}

static void run_well(pf_program *program, double sum) {
    succeed(pf_run(program));
    require(pf_tensor_element(pf_output(program, 0), 0) == sum, "the sum");
}

int main(int argc, char **argv) {
    int rank = 0;
    MPI_Comm pair = MPI_COMM_NULL;
    pf_communicator *communicator = NULL;
    expect(pf_communicator_new(&pair, &communicator), PF_SYSTEM, "MPI_Init has not been called");
    MPI_Init(&argc, &argv);
    expect(pf_communicator_new(&pair, &communicator), PF_SYSTEM, "MPI_COMM_NULL");
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &pair);
    succeed(pf_communicator_new(&pair, &communicator));
    const int second = pf_communicator_rank(communicator);
    require(second == rank / 2 && pf_communicator_size(communicator) == 2, "the rank and size");

    pf_program *program = compile(argv[1], communicator, second);
    float x[4] = {(float)rank, 10.0F * (float)rank};
    int64_t index = 0;
    succeed(pf_bind(program, "args_0", &(pf_tensor){PF_FLOAT32, 1, (int64_t[]){4}, x}));
    succeed(pf_bind(program, "args_1", &(pf_tensor){PF_INT64, 1, (int64_t[]){1}, &index}));
    const int sum = 2 + 2 * (rank % 2);
    run_well(program, sum);

    expect(pf_profile(program, !second), PF_USAGE, "at least one run");
    index = second ? 7 : 0;
    expect(pf_run(program), PF_BAD_INPUT, "out of range");
    if (second) {
        pf_communicator_fail(communicator, PF_BAD_INPUT, "no input came");
    } else {
        expect(pf_run(program), PF_BAD_INPUT, "rank 1 failed: no input came");
    }
    index = 1;
    run_well(program, 10 * sum);

    pf_communicator_free(communicator);
    run_well(program, 10 * sum);
    if (!second) {
        expect(pf_run(program), PF_SYSTEM, "rank 1 has left");
    }
    pf_program_free(program);

    succeed(pf_communicator_new(NULL, &communicator));
    int ranks = 0;
    MPI_Allreduce(&(int){1}, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    require(ranks == pf_communicator_size(communicator), "the host's own collective");
    MPI_Comm_free(&pair);
    MPI_Finalize();
    pf_communicator_free(communicator);
    expect(pf_communicator_new(NULL, &communicator), PF_SYSTEM, "MPI_Finalize has been called");
    puts("all is well");
    return 0;
}
