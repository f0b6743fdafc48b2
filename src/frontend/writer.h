/* Shared by the files that turn a program into an archive's JSON. */
#ifndef FRONTEND_WRITER_H
#define FRONTEND_WRITER_H

#include "frontend/extras.h"
#include "ir/args.h"

typedef struct Writer {
    Arena *arena;
    const Program *program;
    const ArchiveExtras *extras; /* never NULL */
    Map expressions;             /* srepr, by Size */
    Text ranges;                 /* the members of range_constraints */
    int found_ints, found_floats;
    const char **names; /* by value id */
    bool *row_major;    /* by value id: PyTorch is sure to lay it out so */
} Writer;

/* One graph's JSON as it grows. */
typedef struct GraphText {
    Writer *writer;
    const Graph *graph;
    Text nodes;
    Text types[VALUE_BOOL + 1]; /* by ValueKind */
    Map ints, conditions;       /* the names of scalar values, by Size */
    Map sources;                /* from where to compute a size, by its sum */
    Map subgraphs;              /* by name */
    int names_made;
    const Meta *meta; /* for the nodes being written */
} GraphText;

/* write_graph.c */

/* Gives each output as an Argument. */
const char **write_graph(Writer *writer, Text *text, const Graph *graph, bool returns_one_tensor);
/* `inputs` and `outputs` are the items of those lists.  */
void add_node(GraphText *out, const char *target, const char *name, const char *inputs,
              const char *outputs, bool is_tuple_of_one);
const char *new_name(GraphText *out, const char *stem);
void write_tensor_type(Writer *writer, Text *text, const Value *value);
void write_metadata(Text *text, const MetaField *fields, int count, const char *custom);
/* The archive's storage that the tensor lies in, or NULL. */
const StoredInput *find_stored(const Writer *writer, const Tensor *data);

/* write_arguments.c */

/* As in "as_sym_int" and "sym_int_values". */
extern const char *const kind_words[VALUE_BOOL + 1];

/* An Argument, after adding the nodes that compute its sizes. A list needs its `param`. */
const char *write_argument(GraphText *out, const Arg *arg, const Param *param);
const char *name_argument(Arena *arena, ValueKind kind, const char *name);
const char *value_argument(Writer *writer, const Value *value);
const char *literal_argument(Arena *arena, const Arg *arg);
/* {"key": "name"} */
void write_name(Text *text, const char *key, const char *name);
/* An item of a node's inputs. */
void write_input(Text *inputs, const char *name, const char *argument, bool by_keyword);

/* write_sizes.c */

void name_input_symbols(Writer *writer);
/* Notes which sizes can be had from this value from now on, and names those that it finds. */
void offer_sizes(GraphText *out, const Value *value);
/* A SymInt, as in a shape. */
void write_extent(Writer *writer, Text *text, Size size);
/* The SymInt, SymBool or SymFloat of a value that is not a tensor. */
void write_scalar_type(Writer *writer, Text *text, const Value *value);
/* The name of a value that equals the size. Nodes are added to compute it if there is none. */
const char *name_int(GraphText *out, Size size);
const char *name_condition(GraphText *out, Size condition);

#endif
