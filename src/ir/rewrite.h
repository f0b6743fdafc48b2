/* The only way to change a graph, besides building new nodes. It checks types, and keeps uses,
 * names and the signature in step. */
#ifndef IR_REWRITE_H
#define IR_REWRITE_H

#include "ir/builder.h"

/* Grows with every change to any of the program's graphs. */
int64_t program_revision(const Program *program);

/* Equal kinds and dtypes, and no sizes that are known to differ. */
bool types_agree(const Value *a, const Value *b);

/* These two need types that agree, and a new value that is defined before the uses. */
void operand_set(Arg *use, Value *value);
void value_replace(Value *old, Value *replacement);

/* Its results must have no uses. An erased node keeps its `next`, so that a walk may go on. */
void node_erase(Node *node);
/* Replaces each result and erases the node. Results that were built for it take over the names
 * and the eager layouts. */
void node_replace(Node *node, Value *const *results);
/* The same for a node whose other results, if it has any, are unused. */
void node_replace_first(Node *node, Value *result);
/* Moves the node to just before `before`, or to the end for NULL. The caller must keep definitions
 * before their uses. */
void node_move(Node *node, Node *before);
void node_set_meta(Node *node, const Meta *meta);

/* Replaces a node by the nodes of its `expand` rule, which all carry its metadata. Returns the
 * first of them, or else the node that followed. */
Node *node_expand(Node *node);
/* Replaces a node by the nodes of `body`, whose inputs stand for `operands`. They keep their own
 * metadata, and gain the node's tag if it has one. Returns as node_expand does. */
Node *node_inline(Node *node, Graph *body, const Arg *operands, int count);

/* Takes parameters, buffers and constants that nothing reads or writes out of the signature. */
void graph_drop_unused_weights(Graph *graph);

#endif
