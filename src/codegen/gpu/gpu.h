/* Schedules for GPUs: groups of threads, local memory, waves and matrix units. */
#ifndef CODEGEN_GPU_GPU_H
#define CODEGEN_GPU_GPU_H

#include "codegen/emit/emit.h"
#include "codegen/knobs/knob.h"
#include "codegen/stages/fuse.h"

/* What the device and the terms allow: limits.c */

/* The threads of a group unless it is tuned: a power of two, with 128 bytes of local memory for
 * each. Whole waves, if the device has room for one. */
int gpu_most_threads(const Codegen *g);
/* The group size for the task's maps and reductions, which tuning may change. */
int gpu_group_size(Codegen *g);
/* By how many sizes the next launch's tile must shrink, after an earlier attempt spilled
 * registers. */
int gpu_tile_reduction(const Codegen *g);
/* For short loops over private arrays, which stay in registers only if those are unrolled. */
pf_unroll gpu_unroll(const Codegen *g);
/* Rounds the smaller of the two up to a power of two, which is at least 1. */
int power_of_two_from(int64_t least, int most);
const Symbol *innermost_loop(const Loops *loops);

/* The loads and guards that every point evaluates. Others may be out of bounds if read early. */
Terms unconditional_leaves(Codegen *g, const Term *value);
/* The width of vector that suits the stage along the variable: 1 unless all that it reads and
 * writes is contiguous along it. */
int stage_lanes(Codegen *g, const Stage *stage, const Symbol *variable);
/* At most `lanes`, such that whole vectors fill the innermost loop. */
int dividing_lanes(const Loops *loops, int lanes);

/* Threads that share a nest of loops: team.c */

/* The `size` threads of a group that lie `stride` apart. Both are powers of two. */
typedef struct Team {
    Size thread;
    int size, stride;
} Team;

Size team_member(Team team);
/* Which of the group's teams this is. */
Size team_number(Team team);
/* Gives every member the combination of all their values, lane by lane. The whole group must reach
 * it. If team_needs_barrier, the group must pass another barrier before reaching it again. */
Ref team_combine(Kernel *k, Team team, Combiner combiner, Ref value);
bool team_needs_barrier(const Codegen *g, Team team);

/* The number of vectors in a nest whose innermost loop they divide, and the point of one of
 * them. */
Size vector_count(const Loops *loops, int lanes);
void place_vector(const Loops *loops, Size position, Lanes lanes, Substitution *point);
/* Opens levels in which the members take the nest's vectors in turn. They are unrolled if that
 * takes at most UNROLLED_STEPS. */
enum { UNROLLED_STEPS = 8 };
void team_spread(Kernel *k, Team team, const Loops *loops, Lanes lanes, Substitution *point);

/* Maps and reductions: nest.c, transpose.c, rows.c */

void gpu_schedule_map(Codegen *g, Stage *stage);
bool gpu_transposes(Codegen *g, const Stage *stage);
void gpu_schedule_transpose(Codegen *g, Stage *stage);

/* The size of team to use for `results` reductions of `length` vectors each. */
int team_size_for(Codegen *g, Size length, int64_t results);
/* The team's result where `active` holds. A thread either reads `width` elements of the inner loops
 * at a time, or computes a result for each of `lanes`. */
Ref team_reduce(Kernel *k, Team team, const Stage *stage, const Substitution *point, Size active,
                int width, Lanes lanes);
/* Into how many parts to split the reduction, so that the device is busy. */
int64_t gpu_reduction_parts(Codegen *g, const Stage *stage);
/* Into how many parts to split it again, once fusion is over: 1 unless it is tuned. */
int gpu_tuned_parts(Codegen *g, const Stage *stage);
void gpu_schedule_reduction(Codegen *g, Stage *stage);
/* Returns how many stages it put into one kernel, which may be 0. */
int gpu_schedule_rows(Codegen *g, int first);

/* Contractions: matmul.c, matmul_plan.c, windows.c, depthwise.c */

bool gpu_tiles_contraction(Codegen *g, const Stage *stage);
void gpu_schedule_contraction(Codegen *g, Stage *stage);
/* Whether this operand would have to be read element by element, so that a copy of it is better. */
bool gpu_would_gather(Codegen *g, const Stage *stage, int position, const Term *operand);
/* A map that copies a convolution's input with channels last, which the stage then reads; or
 * NULL. */
Stage *gpu_put_channels_last(Codegen *g, Stage *stage);
bool gpu_slides_window(const Stage *stage);
void gpu_schedule_depthwise(Codegen *g, Stage *stage);

/* packed_matmul.c */

/* Does nothing, and returns false, unless the stage is a product with a packed weight. */
bool gpu_schedule_packed(Codegen *g, Stage *stage);

/* See attention.h */

bool gpu_fuses_attention(const Codegen *g, const Stage *stage);
void gpu_schedule_attention(Codegen *g, Stage *stage);

#endif
