/* How many threads can run at once. In a container that is often far fewer than the machine has
 * cores. */
#ifndef BASE_CORES_H
#define BASE_CORES_H

/* How many cores' worth of time the process's control groups allow; INT_MAX if any. `root` comes
 * before the paths in /proc and /sys, and is empty except in tests. */
int cores_in_quota(const char *root);
/* The lesser of that and the cores that this thread may run on. */
int cores_usable(void);

#endif
