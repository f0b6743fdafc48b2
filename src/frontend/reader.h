/* Shared by the files that turn an archive's JSON into a program. */
#ifndef FRONTEND_READER_H
#define FRONTEND_READER_H

#include "frontend/container.h"
#include "frontend/extras.h"
#include "ir/builder.h"

enum { MAX_NODES = 1000000, MAX_GRAPH_DEPTH = 32 };

enum { ABOUT_SHAPES = 1, ABOUT_DTYPES = 2 };

typedef struct Reader {
    Program *program;
    ArchiveExtras *extras;
    const Container *container;
    Arena *scratch;                 /* lasts until the program is read */
    Map ranges;                     /* range_constraints' JSON, by key */
    Map symbols;                    /* Size, by the archive's name for it */
    VEC(const char *) symbol_names; /* in the order they were met */
    Map spellings;                  /* for adopt_spelling: our Size, by the recorded one */
    Map expressions;                /* Size, by its text */
    Map types;            /* a tensor that agrees with a recorded type, by the type's text */
    VEC(int) user_inputs; /* positions in the graph's inputs */
    int branch_count;
    int carried_count; /* of symbols that only a subgraph's inputs have */
    unsigned misled; /* the recorded types from here on may be wrong: ABOUT_SHAPES, ABOUT_DTYPES */
} Reader;

/* One graph, which has names of its own. */
typedef struct Scope {
    Reader *reader;
    Graph *graph;
    Arena *scratch; /* lasts for one node */
    Map records;
    bool autocast;
} Scope;

/* What the archive says about one name. */
typedef struct ValueRecord {
    const char *name;
    ValueKind kind;
    const Json *type;
    Value *value;          /* once it is defined */
    const char *objection; /* why it must not be used, or NULL */
    /* Export recorded its type wrongly, and so too the types that follow from it. */
    unsigned misleads;
    const Pickle *subclass; /* in place of a value, for a weight that wraps other tensors */
} ValueRecord;

/* read_sizes.c */

typedef enum Unknowns { UNKNOWNS_FAIL, UNKNOWNS_OF_PROGRAM, UNKNOWNS_OF_SUBGRAPH } Unknowns;

/* Reads a SymInt or SymBool. `unknowns` says what becomes of symbols not seen before. */
bool read_size(Reader *reader, const Json *extent, Unknowns unknowns, Size *size);
/* If the extent is a symbol not seen before, it stands for `size` from now on. */
void adopt_symbol(Reader *reader, const Json *extent, Size size);
/* Sympy rearranges float arithmetic as if nothing rounded, so the recorded form of a size such as
 * int(0.7 * n) can differ from ours. From now on it is read as ours. Otherwise recorded strides
 * that contain it would not be seen to fit the shape. */
void adopt_spelling(Reader *reader, Size recorded, Size ours);
/* Whether a size that varies is 1 as long as no Dim.AUTO size in it is 0. */
bool is_one_unless_empty(Reader *reader, Size size);
/* If the size is a Dim.AUTO one that may be 0, raises its minimum to 1 and returns true. */
bool assume_nonempty(Reader *reader, Size size);
/* What a branch or a loop's body finds out about sizes holds only inside it, as it may not run.
 * `outside` is a copy of the reader from before. */
void enter_branch(Reader *reader);
void leave_branch(Reader *reader, const Reader *outside);
void read_ranges(Reader *reader, const Json *ranges);
void read_guards(Reader *reader, const Json *guards);

/* read_values.c */

Scope scope_open(Reader *reader, Graph *graph, const Json *json);
/* The record that a tensor or symbolic argument names; NULL for a literal. */
ValueRecord *scope_find(const Scope *scope, const Json *argument);
ValueRecord *scope_find_tensor(const Scope *scope, const Json *tensor);
/* The recorded type, with the layout if that can be understood. */
Value read_input_type(const Scope *scope, const ValueRecord *record, Unknowns unknowns);
DType recorded_dtype(const ValueRecord *record);
const EagerLayout *read_layout(Reader *reader, const Json *type, int rank);
/* Gives the record its value, and objects if the two provably differ in type. */
void define_result(const Scope *scope, ValueRecord *record, Value *value);
void check_usable(const ValueRecord *record);
/* Anything but a graph. */
Arg read_argument(const Scope *scope, const Json *argument);

/* read_operators.c */

/* The name of the node's operator, such as "aten.add.Tensor". */
const char *read_target(Arena *arena, const Json *node);
/* A form with `out=`, such as add.out or pow.Tensor_Scalar_out, is read as the plain operator. */
const Op *find_op(const Reader *reader, const char *target, bool *in_place);
Meta *read_meta(Arena *arena, const Json *node);
/* The node's operator, module and source line, for a message. */
const char *describe_node(Arena *arena, const Json *node);
/* Fails, listing them all, if any operator is not supported. */
void check_operators(Reader *reader, const Json *graph);

/* read_nodes.c */

void read_nodes(Scope *scope, const Json *graph);

/* read_subclasses.c */

bool is_inner_tensor_access(const char *target);
void read_inner_tensor(const Scope *scope, const Json *node);

/* read_signature.c */

void read_inputs(Scope *scope, const Json *module);
void read_outputs(const Scope *scope, const Json *module);

#endif
