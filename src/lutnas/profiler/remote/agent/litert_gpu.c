/* LiteRT on a GPU, through its CompiledModel C API. That API has changed between releases: these
 * are its signatures in the pinned library. */
#include "agent.h"

enum { ON_CPU = 1, ON_GPU = 2, TO_READ = 0, TO_WRITE = 1, FLOAT32 = 1 };

/* The real struct is smaller. Only its first field is ours to read. */
typedef struct { int element; long long rest[32]; } TensorType;
typedef struct { void *buffers[MAX_INPUTS]; Buffer values[MAX_INPUTS]; size_t count; } Ends;
typedef struct { void *file, *compiled; Ends inputs, outputs; _Bool is_whole; } Model;

/* Each returns a status, which is 0 for success. */
#define CALLS(X) \
    X(CreateEnvironment, (int, const void *, void **)) \
    X(CreateOptions, (void **)) \
    X(SetOptionsHardwareAccelerators, (void *, int)) \
    X(CreateOpaqueOptions, (const char *, const void *, void (*)(void *), void **)) \
    X(AddOpaqueOptions, (void *, void *)) \
    X(CreateModelFromFile, (void *, const char *, void **)) \
    X(CreateCompiledModel, (void *, void *, void *, void **)) \
    X(CompiledModelIsNonCpuFullyAccelerated, (void *, _Bool *)) \
    X(GetModelSignature, (void *, size_t, void **)) \
    X(GetNumSignatureInputs, (void *, size_t *)) \
    X(GetNumSignatureOutputs, (void *, size_t *)) \
    X(GetSignatureInputTensorByIndex, (void *, size_t, void **)) \
    X(GetSignatureOutputTensorByIndex, (void *, size_t, void **)) \
    X(GetRankedTensorType, (void *, TensorType *)) \
    X(GetCompiledModelInputBufferRequirements, (void *, size_t, size_t, void **)) \
    X(GetCompiledModelOutputBufferRequirements, (void *, size_t, size_t, void **)) \
    X(CreateManagedTensorBufferFromRequirements, (void *, const TensorType *, void *, void **)) \
    X(GetTensorBufferPackedSize, (void *, size_t *)) \
    X(LockTensorBuffer, (void *, void **, int)) \
    X(UnlockTensorBuffer, (void *)) \
    X(RunCompiledModel, (void *, size_t, size_t, void **, size_t, void **)) \
    X(DestroyTensorBuffer, (void *)) \
    X(DestroyCompiledModel, (void *)) \
    X(DestroyModel, (void *))

#define DECLARE(name, parameters) static int (*name) parameters;
#define FIND(name, parameters) \
    if (!(name = dlsym(library, "LiteRt" #name))) return "the library lacks LiteRt" #name;
#define CHECK(name, arguments) do { if (name arguments) return "LiteRt" #name " failed"; } while (0)

CALLS(DECLARE)
static void *environment, *options;

static void keep(void *constant) { (void)constant; }

/* `settings` is TOML, and must outlive the options. */
static const char *start(void *library, const char *settings) {
    void *gpu_options;
    CALLS(FIND)
    CHECK(CreateEnvironment, (0, NULL, &environment));
    CHECK(CreateOptions, (&options));
    CHECK(SetOptionsHardwareAccelerators, (options, ON_GPU | ON_CPU));
    CHECK(CreateOpaqueOptions, ("gpu_options", settings, keep, &gpu_options));
    CHECK(AddOpaqueOptions, (options, gpu_options));
    return NULL;
}

static const char *start_in_fp16(void *library, int threads) {
    return (void)threads, start(library, "precision = 1\n");
}

static const char *start_in_fp32(void *library, int threads) {
    return (void)threads, start(library, "precision = 2\n");
}

/* Make a buffer for the GPU, and a copy of it in our own memory with made-up values. */
static const char *add_end(Ends *ends, void *tensor, void *requirements) {
    TensorType type;
    if (ends->count == MAX_INPUTS) return "it has too many inputs or outputs";
    void **buffer = &ends->buffers[ends->count];
    Buffer *values = &ends->values[ends->count++];
    CHECK(GetRankedTensorType, (tensor, &type));
    CHECK(CreateManagedTensorBufferFromRequirements, (environment, &type, requirements, buffer));
    CHECK(GetTensorBufferPackedSize, (*buffer, &values->bytes));
    if (!(values->data = calloc(1, values->bytes))) return "out of memory";
    return fill(*values, &(Shape){.is_float = type.element == FLOAT32});
}

static const char *load(const Request *request, void **handle, Buffer *input) {
    Model *model = calloc(1, sizeof *model);
    void *signature, *tensor, *requirements;
    size_t inputs, outputs;
    if (CreateModelFromFile(environment, request->path, &model->file)) return "it is not a LiteRT model";
    CHECK(CreateCompiledModel, (environment, model->file, options, &model->compiled));
    CHECK(CompiledModelIsNonCpuFullyAccelerated, (model->compiled, &model->is_whole));
    CHECK(GetModelSignature, (model->file, 0, &signature));
    CHECK(GetNumSignatureInputs, (signature, &inputs));
    CHECK(GetNumSignatureOutputs, (signature, &outputs));
    for (size_t i = 0; i < inputs; i++) {
        CHECK(GetSignatureInputTensorByIndex, (signature, i, &tensor));
        CHECK(GetCompiledModelInputBufferRequirements, (model->compiled, 0, i, &requirements));
        TRY(add_end(&model->inputs, tensor, requirements));
    }
    for (size_t i = 0; i < outputs; i++) {
        CHECK(GetSignatureOutputTensorByIndex, (signature, i, &tensor));
        CHECK(GetCompiledModelOutputBufferRequirements, (model->compiled, 0, i, &requirements));
        TRY(add_end(&model->outputs, tensor, requirements));
    }
    *input = model->inputs.values[0];
    *handle = model;
    return NULL;
}

static const char *backend(void *model) { return ((Model *)model)->is_whole ? "GPU" : "GPU+CPU"; }

/* Copy our values to the GPU's buffers, or theirs to ours. */
static const char *transfer(Ends *ends, int direction) {
    for (size_t i = 0; i < ends->count; i++) {
        void *mapped;
        Buffer ours = ends->values[i];
        CHECK(LockTensorBuffer, (ends->buffers[i], &mapped, direction));
        if (direction == TO_WRITE) memcpy(mapped, ours.data, ours.bytes);
        else memcpy(ours.data, mapped, ours.bytes);
        CHECK(UnlockTensorBuffer, (ends->buffers[i]));
    }
    return NULL;
}

/* The run only queues the work. Reading its output waits for the GPU. */
static const char *call(void *handle) {
    Model *model = handle;
    Ends *inputs = &model->inputs, *outputs = &model->outputs;
    TRY(transfer(inputs, TO_WRITE));
    CHECK(RunCompiledModel, (model->compiled, 0, inputs->count, inputs->buffers, outputs->count, outputs->buffers));
    return transfer(outputs, TO_READ);
}

static const char *output(void *model, Buffer *result) {
    *result = ((Model *)model)->outputs.values[0];
    return NULL;
}

static const char *events(void *model, const char *path) {
    return (void)model, (void)path, "a GPU tells no operator's time";
}

static void drop_ends(Ends *ends) {
    for (size_t i = 0; i < ends->count; i++) {
        DestroyTensorBuffer(ends->buffers[i]);
        free(ends->values[i].data);
    }
}

static void drop(void *handle) {
    Model *model = handle;
    drop_ends(&model->inputs);
    drop_ends(&model->outputs);
    DestroyCompiledModel(model->compiled);
    DestroyModel(model->file);
    free(model);
}

const Runtime litert_gpu_fp16 = {"litert-gpu-fp16", start_in_fp16, load, backend, call, output, events, drop};
const Runtime litert_gpu_fp32 = {"litert-gpu-fp32", start_in_fp32, load, backend, call, output, events, drop};
