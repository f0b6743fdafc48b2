/* Times a model that is one all_reduce of its input, in turns with MPI_Allreduce of the same data.
 * bench/all-reduce builds and runs it. */
#include <mpi.h>
#include <portfire/portfire.h>
#include <stdio.h>
#include <stdlib.h>

enum { RUNS = 7 };

static void check(pf_error *error) {
    if (error) {
        fprintf(stderr, "%s\n", pf_error_message(error));
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static int by_value(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

/* Of the slowest rank in each run. */
static double median_ms(double *seconds) {
    MPI_Allreduce(MPI_IN_PLACE, seconds, RUNS, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    qsort(seconds, RUNS, sizeof *seconds, by_value);
    return 1e3 * seconds[RUNS / 2];
}

static double time_together(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Wtime();
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    pf_options options = {.size = sizeof options, .device = "cpu"};
    pf_model *model = NULL;
    pf_program *program = NULL;
    check(pf_communicator_new(NULL, &options.communicator));
    check(pf_model_load(argv[1], &model));
    check(pf_compile(model, &options, &program));
    const int rank = pf_communicator_rank(options.communicator);
    const int64_t count = pf_port_at(program, PF_INPUTS, 0)->shape[0];
    float *source = aligned_alloc(4096, count * sizeof(float)),
          *sum = malloc(count * sizeof(float));
    for (int64_t i = 0; i < count; i++) {
        source[i] = (float)(i % 1000 + rank);
    }
    check(pf_bind(program, "", &(pf_tensor){PF_FLOAT32, 1, &count, source}));

    double bare[1 + RUNS], ours[1 + RUNS]; /* the first of each warms up */
    for (int run = 0; run <= RUNS; run++) {
        double start = time_together();
        MPI_Allreduce(source, sum, (int)count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        bare[run] = MPI_Wtime() - start;
        start = time_together();
        check(pf_run(program));
        ours[run] = MPI_Wtime() - start;
    }
    int64_t wrong = 0;
    for (int64_t i = 0; i < count; i++) {
        wrong += ((const float *)pf_output(program, 0)->data)[i] != sum[i];
    }
    pf_statistics statistics = {.size = sizeof statistics};
    pf_program_statistics(program, &statistics);
    const double bare_ms = median_ms(bare + 1), our_ms = median_ms(ours + 1);
    if (rank == 0) {
        printf("| %d | %.0f ms | %.0f ms | %.2f | %.0f MiB |\n",
               pf_communicator_size(options.communicator), our_ms, bare_ms, our_ms / bare_ms,
               (double)statistics.sent_bytes / (1 << 20));
    }
    pf_program_free(program);
    pf_model_free(model);
    pf_communicator_free(options.communicator);
    MPI_Finalize();
    free(source);
    free(sum);
    return wrong != 0;
}
