/* Stages: the program as a list of loop nests over flat buffers, between the graph and kernels.
 *
 * A temporary is written by consecutive stages and only then read. So a stage may be moved to any
 * later place before its readers, though never across a jump or a label. State, and the values that
 * a loop carries, are overwritten last of all, from pinned copies.
 *
 * remove_copies, the last step before scheduling, ends this rule. From then on a map may read the
 * element that it stores, so a schedule must run each point exactly once. A map, a reduction or a
 * contraction may also read parts of its target that it does not store. */
#ifndef CODEGEN_STAGES_STAGE_H
#define CODEGEN_STAGES_STAGE_H

#include "codegen/stages/options.h"
#include "codegen/stages/term.h"
#include "ir/graph.h"
#include "ir/routine.h"

#include <portfire/backend.h>

/* Each variable's limit is its loop's extent. Outermost first. */
typedef struct Loops {
    int count;
    const Symbol *items[MAX_LOOPS];
} Loops;

/* For each point of `loops`, in any order: */
typedef enum StageKind {
    STAGE_MAP,       /* stores `value` */
    STAGE_REDUCE,    /* combines operand 0 over `inner` into TERM_RESULT, then stores `value` */
    STAGE_CONTRACT,  /* likewise sums operand 0 times operand 1 */
    STAGE_ATTENTION, /* see Attention */
    STAGE_ATTENTION_GRADIENT, /* likewise */
    /* Along `inner`, stores `value` of each running combination of operand 0. A schedule may give
     * each row an initial value in operand 1, and a length in `size`. */
    STAGE_SCAN,
    STAGE_SORT,     /* along `inner`, stores the positions that sort operand 0; see Sort */
    STAGE_SCATTER,  /* along `inner`, combines `value` into element operand 0, unless that is < 0 */
    STAGE_SEGMENTS, /* as STAGE_REDUCE, over the part of `inner` that two more operands bound */
    /* See Routine. `inner` holds the row and the column of each operand, and `address` is where the
     * result starts. */
    STAGE_ROUTINE,
    /* No loops: */
    STAGE_READ_SIZE, /* `symbol` becomes operand 0, a load */
    STAGE_CHECK,     /* the run fails with `message` unless `condition` holds */
    STAGE_SET_SIZE,  /* `symbol` becomes `size` */
    STAGE_JUMP,      /* goes on at `label` if `condition` holds */
    STAGE_LABEL,
    STAGE_START, /* begins `start`, from the buffer of operand 0 to the target */
    STAGE_WAIT,  /* ends the one with the same `label`; operands 0 and 1 load from its buffers */
    /* A custom operator's launch, `start`, has one such stage for each of its memories in turn. A
     * result is the stage's target, and an argument is the buffer that operand 0 loads from. */
    STAGE_CUSTOM
} StageKind;

/* TERM_RESULT is the sum over `key` of softmax(score) times the value.
 * `loops` holds the batch loops, then `query` and `feature`; `inner` holds `key` and `depth`.
 * These four are there even if their extent is 1.
 *
 * In a gradient's stage, TERM_RESULT is that operand's gradient, before the scores' scale. `loops`
 * ends with that operand's two loops, and `inner` holds the other two, the summed one first. */
typedef struct Attention {
    const Symbol *query, *feature, *key, *depth;
    bool causal;              /* the score is -inf wherever key > query */
    bool hidden_rows_are_nan; /* a row of -inf gives NaN, as in a plain softmax; else 0 */
    /* It also stores the logarithm of each row's sum of exp(score), as one more feature. */
    bool keeps_log_totals;
    /* If the target is wider than the operator's result, the dtype of that; else it may be none. */
    DType narrow;
    int gradient_of; /* OPERAND_QUERY, OPERAND_KEY or OPERAND_VALUE */
} Attention;

/* Operands of attention. The score is a term of TERM_RESULT, which there is the query times the
 * key, summed over the depth. The next three are NULL unless the mask is summarised (see
 * masks.h), and only a gradient has the last three. */
enum {
    OPERAND_QUERY,
    OPERAND_KEY,
    OPERAND_VALUE,
    OPERAND_SCORE,
    OPERAND_SEEN,          /* a bool: whether the query's run may see the key's run */
    OPERAND_FIRST_RUN,     /* the first run of keys that it may see */
    OPERAND_END_RUN,       /* one past the last */
    OPERAND_INCOMING,      /* the output's gradient */
    OPERAND_LOG_TOTAL,     /* of the query's row */
    OPERAND_MEAN_GRADIENT, /* of the row's weights: the output times its gradient, summed */
    MAX_OPERANDS
};

/* Operands of segments, after the first: int64s that lie in order within the inner loop. */
enum { OPERAND_START = 1, OPERAND_END };

/* Ascending and stable. The keys are int32 or int64. */
typedef struct Sort {
    Size count; /* only the first so many positions of each row are stored */
} Sort;

typedef struct Routine {
    RoutineKind kind;
    Size rows, columns; /* of its result, which is row-major */
    int parts;          /* 2 for complex numbers, and else 1 */
} Routine;

typedef struct PlacedNode {
    const struct Node *node;
    int position; /* in the program */
} PlacedNode;

typedef VEC(PlacedNode) PlacedNodes;

typedef struct Stage {
    StageKind kind;
    Loops loops, inner;
    Combiner combiner;
    const Term *operands[MAX_OPERANDS];
    const Term *value;
    Buffer *target;
    Size address;
    Attention attention;
    Sort sort;
    Routine routine;
    const Symbol *symbol;
    Size condition, size;
    int label;
    const char *message;
    const Step *start;
    bool in_pairs; /* a contraction that takes two steps at once: see cpu/bfloat16.c */
    /* A contraction that is a convolution's weight gradient. Its operands stay as they are. */
    bool sums_over_images;
    bool alone; /* it stays out of row groups, since its own schedule is better */
    /* Of an undo stage: the stage that saved what it restores; see undo.h. */
    struct Stage *restores;
    int end_step; /* once it is scheduled: how many steps the plan has by then */
    PlacedNodes origins;
} Stage;

typedef VEC(Stage *) Stages;

/* A range of rows for which a task gets kernels of its own: see variants.h */
typedef struct SizeClass {
    int number; /* 0 for the largest, and for a task without classes */
    Range rows;
    int64_t typical; /* 0 for a task without classes */
} SizeClass;

typedef struct KnobChoice {
    const char *entry; /* as in a config */
    int step;          /* the plan's next step when the choice was made */
} KnobChoice;

/* One compilation. */
typedef struct Codegen {
    Arena *arena; /* freed when the plan is complete */
    Arena *plan_arena;
    SizePool *sizes;
    TermPool *terms;
    const pf_device_info *device;
    const struct Schedules *schedules;
    CodegenOptions options;
    TuningTask *task;                     /* that is being scheduled, or NULL: see knob.h */
    SizeClass size_class;                 /* likewise */
    VEC(const struct Packing *) packings; /* the weights' layouts in the task's largest class */
    VEC(KnobChoice) choices;              /* made for the task so far */
    bool wide_indices; /* whether indices are 64-bit unless 32 are proved to be enough */
    Size index_bound; /* else, the bound that must fit 32 bits for the task's kernels to be right */
    Plan *plan;
    Stages stages;
    VEC(Buffer *) buffers;
    VEC(int) plan_positions; /* by buffer id: its place in the plan, or -1 */
    int label_count;
    Buffer *fault;
    Map weights, packed_weights, kernels, origins;
} Codegen;

Buffer *buffer_new(Codegen *g, BufferRole role, DType dtype, Size count);
/* Its position in the plan, where it is added if need be. */
int buffer_in_plan(Codegen *g, const Buffer *buffer);

/* Whether it holds a loop variable, and so differs from element to element. */
bool size_varies(Size size);
bool has_unit_stride(Size address, const Symbol *variable);

/* A new variable, or 0 if the extent is 1. */
Size loops_add(Codegen *g, Loops *loops, Size extent);
void loops_push(Loops *loops, const Symbol *variable);
void loops_remove(Loops *loops, int position);
Size loops_total(const Loops *loops);
/* The position of a point when the nest is run in order, and the reverse. */
Size loops_flatten(const Loops *loops);
void loops_unflatten(const Loops *loops, Size position, Substitution *point);
/* Whether the loops, taken in order, go through the whole buffer element by element. */
bool loops_cover(const Loops *loops, Size address, const Buffer *buffer);
/* Those that the term depends on. */
Loops loops_used_by(const Loops *loops, const Term *term);
/* Puts the loops in which these addresses take the longest steps first, where that is known. */
void loops_sort(Loops *loops, const Size *addresses, int count);
void loops_sort_like(Loops *loops, const Term *term);

Stage *stage_copy(Codegen *g, const Stage *stage);
Terms stage_terms(Codegen *g, const Stage *stage);
/* Its loads, and its store in the form of one. */
Terms stage_accesses(Codegen *g, const Stage *stage);
void stage_substitute(Stage *stage, const Substitution *substitution);
void stage_replace(Stage *stage, const Term *old, const Term *replacement);
void stage_add_origins(Codegen *g, Stage *stage, PlacedNodes origins);
/* The factor that normalises a row of attention's result, given the sum of its exponentials. */
const Term *attention_share(const Stage *stage, const Term *total);
/* The logarithm of a row's sum of exp(score), given the greatest score and the sum relative to
 * that. A row of -inf gives 0. */
const Term *attention_log_total(const Term *top, const Term *total);
/* The dtype that its TERM_RESULT has. */
DType stage_result_dtype(const Stage *stage);
/* Whether no work may be fused across it. What comes before a wait stays there, so as to overlap
 * with the collective. */
bool stage_ends_block(const Stage *stage);
/* A map that fills a new temporary with `value`, in the order of `loops`. */
Stage *stage_filling(Codegen *g, DType dtype, const Loops *loops, const Term *value);
const Term *stage_load(Codegen *g, const Stage *stage);

int stage_division_count(Codegen *g, const Stage *stage);
/* Splits those of `loops`, a nest of the stage, where that removes a division. */
void split_loops(Codegen *g, Stage *stage, Loops *loops);
/* Makes one loop of neighbours in `loops`, a nest of the stage, that run together in memory. */
void join_loops(Codegen *g, Stage *stage, Loops *loops);
/* Splits loops where that removes a division, orders them by stride, and joins those it can. */
void stage_tidy_loops(Codegen *g, Stage *stage);

#endif
