#include "base/trie.h"

#include <string.h>
#include <xxhash.h>

TrieNode **trie_find(TrieNode **root, const void *key, size_t key_bytes, size_t key_offset,
                     TrieNode *fresh) {
    uint64_t path = XXH3_64bits(key, key_bytes);
    *fresh = (TrieNode){.hash = (uint32_t)(path >> 32), .key_bytes = (uint32_t)key_bytes};
    TrieNode **link = root;
    for (; *link; link = &(*link)->children[path & 1], path >>= 1) {
        if ((*link)->hash == fresh->hash && (*link)->key_bytes == key_bytes &&
            !memcmp((const char *)*link + key_offset, key, key_bytes)) {
            break;
        }
    }
    return link;
}
