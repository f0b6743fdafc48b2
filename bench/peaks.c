/* What this machine's cores can do together, printed as JSON: float32 multiply-adds on registers,
 * and copying. Build it with -O2 -march=native -ffp-contract=fast -fopenmp.
 *
 * Usage: peaks BYTES */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 24 };
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#elif defined(__aarch64__)
enum { LANES = 4, CHAINS = 24 };
#else
enum { LANES = 4, CHAINS = 12 };
#endif
enum { STEPS = 1000000, FMA_TRIALS = 31, COPY_TRIALS = 7, PAGE = 4096 };

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

/* One thread's part of the work. */
typedef struct Share {
    Vector *from, *to;
    size_t count;
} Share;

/* The chains are independent and fit the registers, so nothing but the arithmetic units limits. */
static void multiply_add(const Share *share) {
    Vector chains[CHAINS];
    const Vector factor = share->from[0] * 0.5F;
    const Vector term = share->from[1];
#pragma GCC unroll 32
    for (int k = 0; k < CHAINS; k++) {
        chains[k] = share->from[k];
    }
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 32
        for (int k = 0; k < CHAINS; k++) {
            chains[k] = chains[k] * factor + term;
        }
    }
#pragma GCC unroll 32
    for (int k = 0; k < CHAINS; k++) {
        share->to[k] = chains[k];
    }
}

static void copy_by_loop(const Share *share) {
    /* Being volatile keeps this from becoming memcpy, which may write past the caches. */
    volatile Vector *to = share->to;
    for (size_t i = 0; i < share->count; i++) {
        to[i] = share->from[i];
    }
}

static void copy_by_memcpy(const Share *share) {
    memcpy(share->to, share->from, share->count * sizeof(Vector));
}

static void fill(const Share *share) {
    for (size_t i = 0; i < share->count; i++) {
        share->from[i] = share->to[i] = (Vector){0} + 1.0F;
    }
}

static double time_share(void (*work)(const Share *), const Share *whole) {
    size_t count = whole->count / (size_t)omp_get_num_threads();
    size_t first = count * (size_t)omp_get_thread_num();
    double start = omp_get_wtime();
    work(&(Share){whole->from + first, whole->to + first, count});
    return omp_get_wtime() - start;
}

/* The cores share the memory, so this waits for the last. */
static double wholes_a_second(void (*work)(const Share *), const Share *whole) {
    double start = omp_get_wtime();
#pragma omp parallel
    time_share(work, whole);
    return 1 / (omp_get_wtime() - start);
}

/* Each core counts at its own speed, as it does for a kernel whose work is dealt out. */
static double shares_a_second(void (*work)(const Share *), const Share *whole) {
    double rate = 0;
#pragma omp parallel reduction(+ : rate)
    {
#pragma omp barrier
        rate += 1 / time_share(work, whole);
    }
    return rate;
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median_copies_a_second(void (*copy)(const Share *), const Share *whole) {
    double rates[COPY_TRIALS];
    for (int i = 0; i < COPY_TRIALS; i++) {
        rates[i] = wholes_a_second(copy, whole);
    }
    qsort(rates, COPY_TRIALS, sizeof *rates, ascending);
    return rates[COPY_TRIALS / 2];
}

int main(int count, char **words) {
    size_t threads = (size_t)omp_get_max_threads();
    size_t bytes = count == 2 ? strtoull(words[1], NULL, 10) / PAGE * PAGE : 0;
    if (bytes < threads * PAGE) {
        fprintf(stderr, "usage: peaks BYTES, with at least %zu bytes\n", threads * PAGE);
        return 2;
    }
    Vector *memory = aligned_alloc(PAGE, 2 * bytes);
    if (!memory) {
        perror("peaks");
        return 1;
    }
    Share whole = {memory, memory + bytes / sizeof(Vector), bytes / sizeof(Vector)};
    wholes_a_second(fill, &whole);
    double fma[FMA_TRIALS];
    for (int i = 0; i < FMA_TRIALS; i++) {
        fma[i] = 2e-9 * LANES * CHAINS * STEPS * shares_a_second(multiply_add, &whole);
    }
    qsort(fma, FMA_TRIALS, sizeof *fma, ascending);
    double gigabytes = 2e-9 * (double)bytes;
    printf("{\"fma\": %.3f, \"fastest_fma\": %.3f, ", fma[FMA_TRIALS / 2], fma[FMA_TRIALS - 1]);
    printf("\"loop\": %.3f, ", gigabytes * median_copies_a_second(copy_by_loop, &whole));
    printf("\"memcpy\": %.3f}\n", gigabytes * median_copies_a_second(copy_by_memcpy, &whole));
    free(memory);
    return 0;
}
