#pragma once
#include "libc.h"

typedef struct { void *data; size_t bytes; } Buffer;
typedef struct { long long sides[8]; int rank; } Shape;

/* Each call returns NULL, or else a message that says what went wrong. */
typedef struct {
    const char *backend;
    const char *(*start)(void *library, int threads);
    const char *(*load)(const char *path, const Shape *shape, void **model, Buffer *input);
    const char *(*call)(void *model);
    const char *(*output)(void *model, Buffer *output);
    void (*drop)(void *model);
} Runtime;

extern const Runtime litert, onnxruntime;

#define TRY(step) do { const char *failure = (step); if (failure) return failure; } while (0)
