/* Schedules for CPUs: groups of one thread, explicit vectors, register tiles, packed weights. */
#ifndef CODEGEN_CPU_CPU_H
#define CODEGEN_CPU_CPU_H

#include "codegen/emit/emit.h"
#include "codegen/knobs/knob.h"
#include "codegen/stages/fuse.h"
#include "codegen/stages/pack.h"

/* How many elements of this dtype fill a vector register. */
int cpu_lanes(const Codegen *g, DType dtype);

/* A map or reduction in a kernel of its own, by whichever schedule suits it. */
void cpu_schedule_alone(Codegen *g, Stage *stage);
/* Finishes a stage whose TERM_RESULT is the sum of `partial` over `parts`, in a kernel of its own.
 */
void cpu_add_up_parts(Codegen *g, const Stage *stage, const Loops *parts, const Term *partial);

/* Maps and reductions: nest.c */

void cpu_schedule_nest(Codegen *g, Stage *stage);
void cpu_schedule_rows(Codegen *g, RowGroup *group, Stage *const *whole);
/* The loop that a map or reduction is vectorised along, or NULL. */
const Symbol *cpu_vector_loop(const Stage *stage);
/* Whether the stage reads its own target, so that no point may be run twice. */
bool cpu_works_in_place(Codegen *g, const Stage *stage);
/* The stage's store and loads that stream through large buffers along this loop. */
Terms cpu_streams(Codegen *g, const Stage *stage, const Symbol *along);
/* Stores the stage's value for `count` steps of `variable` from `start`, in vectors of `width` as
 * far as they go. `result` may use the variable. */
void cpu_store_run(Kernel *k, const Stage *stage, const Substitution *point, const Term *result,
                   const Symbol *variable, Size start, Size count, int width);

/* Opens a loop over pieces of `length`, which must not exceed `extent`, and returns each one's
 * start. The last overlaps the one before, and so stores some results twice. */
Size cpu_loop_over_pieces(Kernel *k, Size extent, int length);
/* The same loop, shared among threads in parts of `most` pieces. The last part takes what is left,
 * so that one thread stores both of the pieces that overlap. */
Size cpu_part_count(Size extent, int length, int64_t most);
Size cpu_loop_over_part(Kernel *k, Size extent, int length, int64_t most, Size part);

/* Register tiles: tile.c */

enum { MAX_TILE_ROWS = 14, MAX_TILE_VECTORS = 4 };

typedef struct TileShape {
    int rows, vectors, lanes;
} TileShape;

/* Accumulates the products of a scalar for each row and a vector for each column of vectors. */
typedef struct Tile {
    TileShape shape;
    Lanes lanes;
    Ref sums[MAX_TILE_ROWS][MAX_TILE_VECTORS];
    bool in_pairs; /* a copy of Stage.in_pairs */
} Tile;

/* The most rows that fit in the registers beside that many vectors. */
int tile_most_rows(const Codegen *g, int vectors);
/* Cycles for one step of the tile. */
double tile_cycles(TileShape shape);
Tile tile_begin(Kernel *k, TileShape shape, DType dtype);
/* `vector` is a term of `column`. */
void tile_step(Kernel *k, Tile *tile, const Term *const *scalars, const Term *vector,
               const Symbol *column);
void tile_add(Kernel *k, Tile *tile, const Tile *other);
/* Stores the accumulators to `array`, row after row from `offset`. */
void tile_store(Kernel *k, const Tile *tile, const Buffer *array, Size offset);

/* Where a tile lies among a contraction's results. */
typedef struct TileExtent {
    Substitution point; /* the batch */
    Loops rows;
    const Symbol *column;
    Size first_row, row_count, first_column;
    int64_t width;
} TileExtent;

/* Prefetches what the stage's store will read and write, so that it arrives while the tile is
 * multiplied. */
void cpu_prefetch_results(Kernel *k, const Stage *stage, const TileExtent *tile);

/* Whether the rows of a tile may run past the end of `loop`, reading what lies there. Rows at fixed
 * distances share one address register, and clamped ones each need their own. */
bool tile_can_overrun(const Term *scalar, const Symbol *loop);
/* Enlarges the buffer so that such reads stay inside it. */
void tile_allow_overrun(Codegen *g, const Term *scalar, const Symbol *loop, int rows);

/* bfloat16.c */
/* Makes a contraction with bfloat16 weights take two steps at once, if the device has the dot
 * instruction. */
bool cpu_pair_up(Codegen *g, Stage *stage);
Ref cpu_load_pair(Kernel *k, const Term *first);

/* window.c */

bool cpu_slides_window(const Codegen *g, const Stage *stage);
void cpu_schedule_window(Codegen *g, Stage *stage);

/* transpose.c */

/* Stores `from` to the load `to` for a square of `row` and `column`, whose extents are one vector.
 * `from` is read in vectors along the column, and `to` is written in vectors along the row. */
void cpu_transpose_square(Kernel *k, const Term *from, const Term *to, const Symbol *row,
                          const Symbol *column);

/* Whether the stage is a map that reads along one loop and writes along another. */
bool cpu_transposes(Codegen *g, const Stage *stage);
void cpu_schedule_transpose(Codegen *g, Stage *stage);

/* deinterleave.c */

/* Whether the stage is a copy whose innermost loop reads one element of each of many short runs. */
bool cpu_deinterleaves(Codegen *g, const Stage *stage);
void cpu_schedule_deinterleaving(Codegen *g, Stage *stage);

/* routine.c */

void cpu_schedule_routine(Codegen *g, Stage *stage);

/* weight_gradient.c */

bool cpu_sums_over_images(const Stage *stage);
void cpu_schedule_weight_gradient(Codegen *g, Stage *stage);

/* matmul.c */

/* False if a plain reduction would serve the contraction better. */
bool cpu_tiles_contraction(const Stage *stage);
/* Which operand is read as scalars. */
int cpu_scalar_operand(const Stage *stage);
/* Packs a weight once, and any other operand in each run, by a kernel that is scheduled here. */
void cpu_pack_operand(Codegen *g, Stage *stage, int position, const Panels *panels);
void cpu_schedule_contraction(Codegen *g, Stage *stage);

/* thin_matmul.c */

/* Whether the stage multiplies too few rows by an input to pay for packing that. */
bool cpu_is_thin_product(const Stage *stage);
void cpu_schedule_thin_product(Codegen *g, Stage *stage);

/* packed_matmul.c */

/* Does nothing, and returns false, unless the stage is a product with a packed weight. */
bool cpu_schedule_packed(Codegen *g, Stage *stage);

/* attention.c */

bool cpu_fuses_attention(const Codegen *g, const Stage *stage);
void cpu_schedule_attention(Codegen *g, Stage *stage);

/* attention_gradients.c */

bool cpu_fuses_attention_gradient(const Stage *stage);
/* Takes all the gradients of one attention from stage `first` on, and returns their number. */
int cpu_schedule_attention_gradients(Codegen *g, int first);

/* attention_decoding.c */

/* Whether the queries are too few to fill vectors, and the rows suit this schedule. */
bool cpu_decodes(const Codegen *g, const Stage *stage);
void cpu_schedule_decoding(Codegen *g, Stage *stage);

#endif
