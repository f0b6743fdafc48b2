/* Routines: sequential algorithms that a CPU runs whole, on one matrix or a few signals in its
 * cache. Where a program may use them, expansions call `portfire.routine` in place of a loop of
 * launches.
 *
 * `self`, `other` and the result share their leading dimensions, and are float32 or float64. The
 * rows of a resulting matrix are padded to a multiple of ROUTINE_ALIGNMENT elements.
 *
 * The kinds up to ROUTINE_Q also take `complex` matrices, in which each row of real parts is
 * followed by one of imaginary parts. */
#ifndef IR_ROUTINE_H
#define IR_ROUTINE_H

enum { ROUTINE_ALIGNMENT = 16, LARGEST_BUTTERFLY = 13 };
enum { TRIDIAGONAL_SPARE_ROWS = 7, TRIDIAGONAL_BAND = 1, EIGEN_STRIP = 128 };

typedef enum RoutineKind {
    /* U, for self = U^H U. Only the upper triangle of either counts. */
    ROUTINE_CHOLESKY,
    /* The transposed LU factors of the transposed self. Two more rows hold the order of the
     * factorised rows, and the row that each step took, as the bits of integers. */
    ROUTINE_LU,
    /* Solves for the right-hand sides in self with the lower triangle of other. */
    ROUTINE_SOLVE,
    ROUTINE_SOLVE_UNIT, /* the same with 1 on the diagonal */
    /* Householder's QR of the transposed self, transposed. The column after the padded matrix holds
     * the reflections' factors. */
    ROUTINE_QR,
    /* Multiplies each row of self, as a column, by the Q that other holds in that form. */
    ROUTINE_TIMES_Q,
    ROUTINE_TIMES_TRANSPOSED_Q, /* by Q^H */
    ROUTINE_Q, /* as ROUTINE_TIMES_Q, for an identity: no reflection reaches an earlier row */
    /* Q and T, for a symmetric self = Q T Q^T in float64 with elements of at most 1. Q is held as
     * by ROUTINE_QR. TRIDIAGONAL_SPARE_ROWS more rows follow its n. Row n + TRIDIAGONAL_BAND is
     * T's diagonal, and the next row has the elements beside the diagonal. */
    ROUTINE_TRIDIAGONAL,
    /* From those two rows. The first of two rows holds the eigenvalues, in any order. */
    ROUTINE_EIGENVALUES,
    /* T's vectors as rows, cut into s strips of EIGEN_STRIP columns that follow one another. Each
     * strip starts with 2 s more rows, of which the first s hold the eigenvalues. */
    ROUTINE_EIGENVECTORS,
    /* Unscaled Fourier transforms of the rows of a matrix, in which a complex number takes two
     * columns. `other` has the real and the imaginary parts of the n roots of unity as its rows.
     * No prime factor of n is above LARGEST_BUTTERFLY, and rows are not padded. */
    ROUTINE_FFT,         /* gives as many frequencies as the result has room for */
    ROUTINE_FFT_OF_REAL, /* likewise; frequencies 0 and n / 2 are exactly real */
    ROUTINE_INVERSE_FFT,
    ROUTINE_INVERSE_FFT_TO_REAL, /* from the first n / 2 + 1 frequencies */
    ROUTINE_KINDS
} RoutineKind;

#endif
