/* What the files of this folder share, and nobody else may use. */
#ifndef IR_INTERNAL_H
#define IR_INTERNAL_H

#include "ir/builder.h"

typedef struct ProgramTables {
    const Schema *schemas[OP_COUNT]; /* parsed on first use */
    Map ops;                         /* by name; filled on first use */
    Map requirements;                /* the conditions recorded so far */
    Map known_types;                 /* of results, by operator and the types of its arguments */
    Text key;                        /* scratch for that map */
    Arena *spare_scratch;            /* NULL while a rule is using it */
    int fresh_size_count;
    int64_t edits; /* by the rewriter */
} ProgramTables;

/* One run of an operator's rule. */
typedef struct RuleState {
    struct RuleState *outer; /* the expansion that the node is part of, if any */
    Node *node;
    Values results;
    int fresh_sizes_used;
    int depth;
} RuleState;

void requirement_add(Program *program, Requirement requirement);

const Schema *schema_parse(Arena *arena, const Op *op);

/* Deep, and not yet a use of anything. */
Arg arg_copy(Arena *arena, const Arg *arg);
/* A copy of `arg` in the form that the parameter takes. Fails if it is of another kind. */
Arg arg_for_param(Arena *arena, const Param *param, const Arg *arg);
/* Fills the node's arguments from these: checked, put in their usual form, and copied. */
void node_bind(Node *node, const Arg *args, int count);
/* The types are valid only during the call. */
typedef void TypesFound(Node *node, Values types, void *data);
/* Runs the node's `infer` rule, or tries out its expansion, in scratch memory. */
void node_infer(Node *node, RuleState *outer, TypesFound *found, void *data);
/* Runs `rule` for the node, and returns what it gave. */
Values rule_run(Builder b, OpRule *rule, Node *node);

/* Nodes built in such a graph are not linked, named or numbered, and last only for one rule. */
static inline bool graph_is_scratch(const Graph *graph) {
    return graph->arena != graph->program->arena;
}

/* A nameless value of the same type. */
Value *value_new(Graph *graph, const Value *type);
/* Reserves `wanted` for `owner`, or a name like it if that is taken. */
const char *name_claim(Graph *graph, const char *wanted, void *owner);
/* Does nothing if the name has gone to another owner. */
void name_release(Graph *graph, const char *name, const void *owner);
/* Names a node and its results after its operator. */
void node_name_afresh(Node *node, const char *wanted);

void use_link(Arg *use, Node *user);
void use_unlink(Arg *use);
/* These add and remove the node's uses too. */
void node_link(Node *node, Node *before);
void node_unlink(Node *node);

#endif
