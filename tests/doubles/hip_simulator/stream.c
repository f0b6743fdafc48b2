/* The simulator's streams, events and graphs. Work waits until the host does, which is as late as
 * a real device might do it. */
#include "simulator.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_ARGUMENTS = 512 }; /* a GPU takes 4 KiB of them */

typedef struct Stream Stream;

typedef struct Event {
    Stream *stream;
    long serial; /* of its latest record */
    struct timespec time;
} Event;

/* A launch, an event's record, a wait for another stream, or else a copy. */
typedef struct Command {
    struct Command *next;
    const Kernel *kernel;
    unsigned groups, local_bytes;
    long serial; /* counts the commands of all streams */
    Event *event;
    Event awaited;
    void (*function)(void *data); /* of the host's, which gets `to` */
    void *to;
    const void *from;
    size_t bytes;
    long arguments[MOST_ARGUMENTS];
} Command;

typedef struct Queue {
    Command *first, *last;
} Queue;

struct Stream {
    Queue pending;
    Queue *capture;
    bool is_ruined; /* ROCm leaves it so after a capture that fails */
    Stream *next;
};

/* It is not ordered with the others, which are all non-blocking. */
static Stream default_stream;
static Stream *streams = &default_stream;
static long last_serial;
static int graph_launches;

EXPORT int simulator_graph_launches(void) {
    return graph_launches;
}

static void append(Queue *queue, const Command *command) {
    Command *copy = memcpy(new_object(sizeof *copy), command, sizeof *copy);
    copy->next = NULL;
    copy->serial = ++last_serial;
    *(queue->last ? &queue->last->next : &queue->first) = copy;
    queue->last = copy;
}

static void append_all(Queue *queue, const Queue *more) {
    for (const Command *command = more->first; command; command = command->next) {
        append(queue, command);
    }
}

static void clear(Queue *queue) {
    while (queue->first) {
        Command *done = queue->first;
        queue->first = done->next;
        free_object(done);
    }
    queue->last = NULL;
}

static Stream *or_default(Stream *stream) {
    return stream ? stream : &default_stream;
}

static int submit(Stream *stream, const Command *command) {
    stream = or_default(stream);
    append(stream->capture ? stream->capture : &stream->pending, command);
    return hipSuccess;
}

static bool is_alive(const Stream *wanted) {
    const Stream *stream = streams;
    while (stream && stream != wanted) {
        stream = stream->next;
    }
    return stream != NULL;
}

/* Returns NULL, or how a kernel went astray; the commands after that one are dropped. */
static const char *run_up_to(Queue *queue, long serial) {
    const char *fault = NULL;
    while (queue->first && queue->first->serial <= serial && !fault) {
        Command *command = queue->first;
        queue->first = command->next;
        if (command->kernel) {
            fault = run_kernel(command->kernel, command->groups, command->local_bytes,
                               command->arguments);
        } else if (command->event) {
            clock_gettime(CLOCK_MONOTONIC, &command->event->time);
        } else if (command->function) {
            command->function(command->to);
        } else if (command->to) {
            memcpy(command->to, command->from, command->bytes);
        } else if (is_alive(command->awaited.stream)) {
            fault = run_up_to(&command->awaited.stream->pending, command->awaited.serial);
        }
        free_object(command);
    }
    if (fault || !queue->first) {
        clear(queue);
    }
    return fault;
}

static int drain(Stream *stream) {
    stream = or_default(stream);
    if (stream->capture || stream->is_ruined) {
        return hipErrorStreamCaptureUnsupported;
    }
    const char *fault = run_up_to(&stream->pending, last_serial);
    if (fault) {
        fprintf(stderr, "HIP simulator: %s\n", fault);
    }
    return fault ? hipErrorLaunchFailure : hipSuccess;
}

EXPORT int hipStreamCreateWithFlags(Stream **stream, unsigned flags) {
    FAIL_IF_ASKED()
    if (flags > 1) {
        return hipErrorInvalidValue;
    }
    *stream = new_object(sizeof **stream);
    (*stream)->next = streams;
    streams = *stream;
    return hipSuccess;
}

EXPORT int hipStreamSynchronize(Stream *stream) {
    const int code = drain(stream);
    FAIL_IF_ASKED()
    return code;
}

EXPORT int hipDeviceSynchronize(void) {
    int code = hipSuccess;
    for (Stream *stream = streams; stream; stream = stream->next) {
        code = code ? code : drain(stream);
    }
    FAIL_IF_ASKED()
    return code;
}

EXPORT int hipStreamWaitEvent(Stream *stream, const Event *event, unsigned flags) {
    FAIL_IF_ASKED()
    if (flags) {
        return hipErrorInvalidValue;
    }
    return event->stream ? submit(stream, &(Command){.awaited = *event}) : hipSuccess;
}

EXPORT int hipStreamDestroy(Stream *stream) {
    Stream **link = &streams;
    while (*link != stream) {
        link = &(*link)->next;
    }
    *link = stream->next;
    clear(&stream->pending);
    return free_object(stream);
}

EXPORT int hipMemcpyHtoDAsync(void *to, const void *from, size_t bytes, Stream *stream) {
    FAIL_IF_ASKED()
    return is_device_memory(to, bytes)
               ? submit(stream, &(Command){.to = to, .from = from, .bytes = bytes})
               : hipErrorInvalidValue;
}

EXPORT int hipMemcpyDtoHAsync(void *to, const void *from, size_t bytes, Stream *stream) {
    FAIL_IF_ASKED()
    return is_device_memory(from, bytes)
               ? submit(stream, &(Command){.to = to, .from = from, .bytes = bytes})
               : hipErrorInvalidValue;
}

EXPORT int hipModuleLaunchKernel(const Kernel *kernel, unsigned groups, unsigned groups_y,
                                 unsigned groups_z, unsigned size, unsigned size_y, unsigned size_z,
                                 unsigned shared_bytes, Stream *stream, void **arguments,
                                 void **extra) {
    FAIL_IF_ASKED()
    if (!groups || (uint64_t)groups * size > UINT32_MAX || size != kernel->group_size ||
        size > 1024 || groups_y != 1 || groups_z != 1 || size_y != 1 || size_z != 1 ||
        shared_bytes > kernel->most_local_bytes || extra ||
        kernel->argument_count > MOST_ARGUMENTS) {
        return hipErrorInvalidValue;
    }
    Command command = {.kernel = kernel, .groups = groups, .local_bytes = shared_bytes};
    for (unsigned i = 0; i < kernel->argument_count; i++) {
        memcpy(&command.arguments[i], arguments[i], sizeof(long));
    }
    return submit(stream, &command);
}

EXPORT int hipLaunchHostFunc(Stream *stream, void (*function)(void *data), void *data) {
    return submit(stream, &(Command){.function = function, .to = data});
}

EXPORT int hipEventCreateWithFlags(Event **event, unsigned flags) {
    FAIL_IF_ASKED()
    if (flags) {
        return hipErrorInvalidValue;
    }
    *event = new_object(sizeof **event);
    return hipSuccess;
}

EXPORT int hipEventRecord(Event *event, Stream *stream) {
    FAIL_IF_ASKED()
    *event = (Event){or_default(stream), last_serial + 1};
    return submit(stream, &(Command){.event = event});
}

EXPORT int hipEventSynchronize(const Event *event) {
    FAIL_IF_ASKED()
    return event->stream ? drain(event->stream) : hipSuccess;
}

EXPORT int hipEventElapsedTime(float *milliseconds, const Event *start, const Event *end) {
    FAIL_IF_ASKED()
    *milliseconds = (float)(end->time.tv_sec - start->time.tv_sec) * 1e3F +
                    (float)(end->time.tv_nsec - start->time.tv_nsec) * 1e-6F;
    return start->time.tv_sec && end->time.tv_sec ? hipSuccess : hipErrorInvalidValue;
}

EXPORT int hipEventDestroy(Event *event) {
    return free_object(event);
}

EXPORT int hipStreamBeginCapture(Stream *stream, int mode) {
    FAIL_IF_ASKED()
    if (stream->capture || mode < 0 || mode > 2) {
        return hipErrorInvalidValue;
    }
    stream->capture = new_object(sizeof(Queue));
    return hipSuccess;
}

EXPORT int hipGraphDestroy(Queue *graph) {
    clear(graph);
    return free_object(graph);
}

EXPORT int hipStreamEndCapture(Stream *stream, Queue **graph) {
    if (!stream->capture) {
        return hipErrorInvalidValue;
    }
    *graph = stream->capture;
    stream->capture = NULL;
    if (!must_fail(__func__)) {
        return hipSuccess;
    }
    hipGraphDestroy(*graph);
    *graph = NULL;
    stream->is_ruined = true;
    return hipErrorUnknown;
}

EXPORT int hipGraphInstantiateWithFlags(Queue **replay, const Queue *graph,
                                        unsigned long long flags) {
    FAIL_IF_ASKED()
    if (flags) {
        return hipErrorInvalidValue;
    }
    *replay = new_object(sizeof **replay);
    append_all(*replay, graph);
    return hipSuccess;
}

EXPORT int hipGraphLaunch(const Queue *replay, Stream *stream) {
    FAIL_IF_ASKED()
    graph_launches++;
    append_all(&stream->pending, replay);
    return hipSuccess;
}

EXPORT int hipGraphExecDestroy(Queue *replay) {
    return hipGraphDestroy(replay);
}
