/* Sets of interned objects, as binary trees that branch on the bits of a hash.
 *
 * The links lie in the objects, which hold their own keys, so an empty set is one null pointer.
 * That allows many small sets, each kept by a recent object that its members refer to. One large
 * hash table would miss the cache on every lookup. */
#ifndef BASE_TRIE_H
#define BASE_TRIE_H

#include <stddef.h>
#include <stdint.h>

typedef struct TrieNode {
    struct TrieNode *children[2];
    uint32_t hash, key_bytes;
} TrieNode;

/* The link to the node with this key, where each node's key starts `key_offset` bytes after it. If
 * that link is NULL, the caller may point it at a new node that starts as a copy of *fresh. */
TrieNode **trie_find(TrieNode **root, const void *key, size_t key_bytes, size_t key_offset,
                     TrieNode *fresh);

#endif
