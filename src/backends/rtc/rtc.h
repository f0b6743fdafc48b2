/* What the parts of portfire-rtc share. */
#ifndef BACKENDS_RTC_RTC_H
#define BACKENDS_RTC_RTC_H

#include <stddef.h>

typedef void Function(void);

typedef struct Binary {
    const void *data;
    size_t bytes;
} Binary;

_Noreturn __attribute__((format(printf, 1, 2))) void quit(const char *format, ...);
void *open_library(const char *name);
Function *need_function(void *library, const char *name);

/* `prefix` is "hiprtc" or "nvrtc", and `options` ends with NULL. */
Binary compile_hip(const char *prefix, const char *library, const char *source, char **options);
/* `identity` is the device's name and then its driver's version. */
Binary compile_opencl(const char *identity, const char *source, const char *options);
/* With the first of the libraries that loads. If it crashes, one of the two files is left. */
_Noreturn void probe_rocm(const char *starting_rocm, const char *adding_opencl, char **libraries);

#endif
