/* The program as a graph of ATen operators. Anyone may read these structs; only the functions of
 * this folder write to them, so that types, uses, metadata and the signature stay in step. */
#ifndef IR_GRAPH_H
#define IR_GRAPH_H

#include "base/map.h"
#include "base/shape.h"
#include "ir/meta.h"
#include "ir/op.h"

typedef struct Arg Arg;
typedef struct Graph Graph;
typedef struct Program Program;

typedef enum ValueKind {
    VALUE_TENSOR,
    VALUE_FLOAT, /* a Python float known only at run time; typed as a float64 of rank 0 */
    VALUE_INT,   /* `size` says what it is. Arguments hold that Size, so the value has no uses */
    VALUE_BOOL   /* likewise */
} ValueKind;

/* How eager PyTorch laid a tensor out, as the archive recorded it. It decides what aliases what,
 * and what as_strided means. It never decides an address. */
typedef struct EagerLayout {
    Shape strides;
    Size offset;
} EagerLayout;

struct Value {
    ValueKind kind;
    DType dtype;
    bool on_host;     /* a VALUE_FLOAT that follows from sizes: `size` holds it, as a Number does */
    int id;           /* unique in the program and below its value_count: for side tables */
    const char *name; /* unique in its graph */
    Node *node;       /* NULL for a graph input */
    Arg *uses;        /* linked through next_use */
    const Tensor *data;        /* contents of a parameter, buffer or constant */
    const EagerLayout *layout; /* may be NULL; means nothing once the graph is functional */
    Size size;
    Shape shape; /* last, since most of it is unused */
};

typedef enum ArgKind {
    ARG_NONE,
    ARG_VALUE, /* a tensor or a VALUE_FLOAT */
    ARG_INT,
    ARG_BOOL,
    ARG_FLOAT,
    ARG_STRING,
    ARG_DTYPE,
    ARG_DEVICE,        /* `string`, such as "cpu" or "cuda:0"; it has no effect */
    ARG_LAYOUT,        /* always strided */
    ARG_MEMORY_FORMAT, /* `size` is a MemoryFormat */
    ARG_INTS,
    ARG_LIST, /* of anything but ints */
    ARG_GRAPH,
    ARG_COMPLEX
} ArgKind;

typedef enum MemoryFormat {
    FORMAT_CONTIGUOUS = 1,
    FORMAT_CHANNELS_LAST,
    FORMAT_CHANNELS_LAST_3D,
    FORMAT_PRESERVE
} MemoryFormat;

typedef struct Ints {
    const Size *items;
    int count;
} Ints;

struct Arg {
    ArgKind kind;
    union {
        Value *value;
        Size size; /* ARG_INT, and ARG_BOOL as a condition */
        double real;
        double parts[2]; /* ARG_COMPLEX: the real one first */
        const char *string;
        DType dtype;
        Ints ints;
        struct {
            Arg *items;
            int count;
        } list;
        Graph *graph;
    };
    /* An ARG_VALUE that is in a graph is also a use of its value. */
    Node *user; /* NULL for a graph output */
    Arg *previous_use, *next_use;
};

typedef VEC(Value *) Values;

struct Node {
    const Op *op;
    bool in_place; /* the operator's `name_` form: writes to its first argument and returns it */
    bool has_subgraphs;
    bool erased;
    int id; /* unique in the program and below its node_count */
    const char *name;
    Arg *args; /* one for each of the schema's parameters, defaults filled in */
    int arg_count;
    Values results;            /* a list or tuple is flattened */
    VEC(Symbol *) fresh_sizes; /* the data-dependent sizes that this node finds */
    const Meta *meta;          /* never NULL */
    Graph *graph;
    Node *previous, *next;
};

typedef enum InputKind {
    INPUT_USER,        /* a tensor or a VALUE_INT; every input of a subgraph is of this kind */
    INPUT_SPECIALISED, /* a user input that export fixed to `literal`; it has no value */
    INPUT_PARAMETER,
    INPUT_BUFFER,
    INPUT_CONSTANT
} InputKind;

typedef struct Input {
    InputKind kind;
    const char *name;   /* also its value's */
    const char *target; /* a parameter's, buffer's or constant's qualified name */
    bool persistent;    /* of a buffer */
    Value *value;
    Arg literal;
} Input;

typedef enum OutputKind { OUTPUT_USER, OUTPUT_MUTATION } OutputKind;

typedef struct Output {
    OutputKind kind;
    Arg *arg;       /* a value or a literal */
    Value *mutated; /* the input that takes `arg` as its new contents */
} Output;

/* A subgraph uses no value of an outer graph. */
struct Graph {
    Program *program;
    Arena *arena;     /* the program's, or scratch memory while a rule is only tried out */
    const char *name; /* of a subgraph */
    int branch;       /* numbers the subgraphs that may not run; a region has its caller's */
    VEC(Input) inputs;
    VEC(Output) outputs; /* mutations first */
    Node *first, *last;
    bool had_subgraphs; /* some node did, at some time */
    Map names;
};

/* What must hold of the sizes for the program to be right. Checked when it runs. */
typedef struct Requirement {
    Size condition;
    const char *message;
    int branch; /* it counts only when that branch is taken; 0 for always */
} Requirement;

/* What the archive says that no pass needs, kept by the frontend so as to write it again. */
typedef struct ArchiveExtras ArchiveExtras;

struct Program {
    Arena *arena;
    SizePool *sizes;
    Graph *graph;
    bool functional;       /* no node writes to a value; mutations are outputs */
    bool lacks_float64;    /* the device does, so expansions avoid it where they can */
    bool has_routines;     /* it is for the CPU's schedules: see routine.h */
    const char *custom;    /* the graph's tag as JSON text, or NULL */
    VEC(Symbol *) symbols; /* those of the inputs */
    VEC(Requirement) requirements;
    const ArchiveExtras *extras; /* immutable, and shared by copies */
    int value_count, node_count;
    struct ProgramTables *tables; /* private to this folder */
};

#define EACH_NODE(node, graph) for (Node *node = (graph)->first; node; (node) = (node)->next)
/* Runs `arg` over the node's ARG_GRAPH arguments. */
#define EACH_SUBGRAPH(arg, node)                                                                   \
    for (const Arg *arg = node_next_subgraph(node, NULL); arg;                                     \
         (arg) = node_next_subgraph(node, arg))
#define EACH_USE(use, value) for (Arg *use = (value)->uses; use; (use) = (use)->next_use)

/* An empty program that lives in `arena`. */
Program *program_new(Arena *arena);
/* Shares only weights and extras with the original, which must therefore outlive the copy.
 * It may take as much memory again as the original's arena is limited to. */
Program *program_copy(Arena *parent, const Program *program);
/* Fails if the condition is known to be false, and records it unless it is known to be true. */
void program_require(Program *program, Size condition, const char *message);
/* The same, for whenever this graph runs. */
void graph_require(const Graph *graph, Size condition, const char *message);
const Schema *program_schema(Program *program, const Op *op);
/* Finds "aten.add.Tensor", and "aten.add_.Tensor" with *in_place set. NULL if there is none. */
const Op *program_find_op(Program *program, const char *name, bool *in_place);
/* The reverse: the node's target less "torch.ops.", such as "aten.add_.Tensor". */
const char *node_target(Arena *arena, const Node *node);

Graph *graph_new(Program *program, const char *name);
/* `type` gives the new value's kind, dtype, shape, size, data and layout; NULL if specialised. */
Value *graph_add_input(Graph *graph, Input input, const Value *type);
/* A new INPUT_CONSTANT, named after `hint`. The tensor's memory must outlive the program. */
Value *graph_add_constant(Graph *graph, const char *hint, const Tensor *data);
/* Turns a constant that the program writes to into the state that it is in eager. */
void graph_make_buffer(Graph *graph, Input *constant);
void graph_add_output(Graph *graph, Arg arg);
void graph_add_mutation(Graph *graph, Value *input, Value *contents);
void graph_remove_output(Graph *graph, int position);

/* Gives it `name`, or one like it if that is taken. */
void value_rename(Graph *graph, Value *value, const char *name);
/* Likewise. A node with one result has that result's name. */
void node_rename(Node *node, const char *name);
int value_use_count(const Value *value);

const Arg *node_next_subgraph(const Node *node, const Arg *after);
/* Calls visit on each ARG_VALUE of the node, those inside lists included. */
void node_each_operand(const Node *node, void (*visit)(void *data, Arg *operand), void *data);

typedef VEC(Node *) NodeList;

/* In order, a subgraph's after the node that calls it. */
NodeList list_nodes(Arena *arena, const Program *program);

#endif
