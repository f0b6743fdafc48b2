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
    struct timespec time;
} Event;

/* A launch, an event's record, or else a copy. */
typedef struct Command {
    struct Command *next;
    const Kernel *kernel;
    unsigned groups;
    Event *event;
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
};

static int graph_launches;

EXPORT int simulator_graph_launches(void) {
    return graph_launches;
}

static void append(Queue *queue, const Command *command) {
    Command *copy = memcpy(new_object(sizeof *copy), command, sizeof *copy);
    copy->next = NULL;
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

static int submit(Stream *stream, const Command *command) {
    append(stream->capture ? stream->capture : &stream->pending, command);
    return hipSuccess;
}

static int drain(Stream *stream) {
    if (stream->capture) {
        return hipErrorStreamCaptureUnsupported;
    }
    const char *fault = NULL;
    for (const Command *command = stream->pending.first; command && !fault;
         command = command->next) {
        if (command->kernel) {
            fault = run_kernel(command->kernel, command->groups, command->arguments);
        } else if (command->event) {
            clock_gettime(CLOCK_MONOTONIC, &command->event->time);
        } else {
            memcpy(command->to, command->from, command->bytes);
        }
    }
    clear(&stream->pending);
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
    return hipSuccess;
}

EXPORT int hipStreamSynchronize(Stream *stream) {
    const int code = drain(stream);
    FAIL_IF_ASKED()
    return code;
}

EXPORT int hipStreamDestroy(Stream *stream) {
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
        shared_bytes || extra || kernel->argument_count > MOST_ARGUMENTS) {
        return hipErrorInvalidValue;
    }
    Command command = {.kernel = kernel, .groups = groups};
    for (unsigned i = 0; i < kernel->argument_count; i++) {
        memcpy(&command.arguments[i], arguments[i], sizeof(long));
    }
    return submit(stream, &command);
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
    *event = (Event){stream};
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
