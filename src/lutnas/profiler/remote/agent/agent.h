#pragma once
#include "libc.h"

typedef struct { void *data; size_t bytes; } Buffer;
enum { MAX_INPUTS = 64, MAX_RANK = 8 };
typedef struct { long long sides[MAX_RANK]; int rank, is_float, is_given; } Shape;
/* With no inputs given, `shapes[0]` is the NCHW of one of our own models. */
typedef struct { const char *path; Shape shapes[MAX_INPUTS]; int inputs, is_profiled; } Request;

/* Each call returns NULL, or else a message that says what went wrong. */
typedef struct {
    const char *name;
    const char *(*start)(void *library, int threads);
    const char *(*load)(const Request *request, void **model, Buffer *last_input);
    const char *(*backend)(void *model); /* returns the name of what took the model */
    const char *(*call)(void *model);
    const char *(*output)(void *model, Buffer *output);
    const char *(*events)(void *model, const char *path);
    void (*drop)(void *model);
} Runtime;

extern const Runtime litert, litert_gpu_fp16, litert_gpu_fp32, onnxruntime;

long long now(void);
const char *fill(Buffer input, const Shape *shape);
int save(const char *path, Buffer buffer);

#define TRY(step) do { const char *failure = (step); if (failure) return failure; } while (0)
