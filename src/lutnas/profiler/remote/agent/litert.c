/* LiteRT through its classic C API, whose signatures have held across releases. */
#include "agent.h"

/* The real struct is smaller, and grows. Only its first field is ours to set. */
typedef struct { int threads; long rest[64]; } DelegateOptions;
typedef struct { void *file, *delegate, *interpreter; } Model;

#define CALLS(X) \
    X(void *, ModelCreateFromFile, (const char *)) \
    X(void, ModelDelete, (void *)) \
    X(DelegateOptions, XNNPackDelegateOptionsDefault, (void)) \
    X(void *, XNNPackDelegateCreate, (const DelegateOptions *)) \
    X(void, XNNPackDelegateDelete, (void *)) \
    X(void *, InterpreterOptionsCreate, (void)) \
    X(void, InterpreterOptionsSetNumThreads, (void *, int)) \
    X(void, InterpreterOptionsAddDelegate, (void *, void *)) \
    X(void, InterpreterOptionsDelete, (void *)) \
    X(void *, InterpreterCreate, (void *, void *)) \
    X(int, InterpreterAllocateTensors, (void *)) \
    X(int, InterpreterInvoke, (void *)) \
    X(void *, InterpreterGetInputTensor, (void *, int)) \
    X(void *, InterpreterGetOutputTensor, (void *, int)) \
    X(void, InterpreterDelete, (void *)) \
    X(void *, TensorData, (void *)) \
    X(size_t, TensorByteSize, (void *))

#define DECLARE(result, name, parameters) static result (*name) parameters;
#define FIND(result, name, parameters) \
    if (!(name = dlsym(library, "TfLite" #name))) return "the library lacks TfLite" #name;

CALLS(DECLARE)
static int threads;

static const char *start(void *library, int wanted) {
    CALLS(FIND)
    threads = wanted;
    return NULL;
}

static Buffer contents(void *tensor) { return (Buffer){TensorData(tensor), TensorByteSize(tensor)}; }

static const char *load(const char *path, const Shape *shape, void **handle, Buffer *input) {
    (void)shape; /* the file knows its own */
    Model *model = calloc(1, sizeof *model);
    if (!(model->file = ModelCreateFromFile(path))) return "it is not a LiteRT model";
    /* Some builds add no delegate by themselves, and are then five times slower. */
    DelegateOptions settings = XNNPackDelegateOptionsDefault();
    settings.threads = threads;
    if (!(model->delegate = XNNPackDelegateCreate(&settings))) return "XNNPACK did not start";
    void *options = InterpreterOptionsCreate();
    InterpreterOptionsSetNumThreads(options, threads);
    InterpreterOptionsAddDelegate(options, model->delegate);
    model->interpreter = InterpreterCreate(model->file, options);
    InterpreterOptionsDelete(options);
    if (!model->interpreter || InterpreterAllocateTensors(model->interpreter))
        return "LiteRT cannot prepare it with XNNPACK";
    *input = contents(InterpreterGetInputTensor(model->interpreter, 0));
    *handle = model;
    return NULL;
}

static const char *call(void *model) {
    return InterpreterInvoke(((Model *)model)->interpreter) ? "LiteRT failed to run it" : NULL;
}

static const char *output(void *model, Buffer *result) {
    *result = contents(InterpreterGetOutputTensor(((Model *)model)->interpreter, 0));
    return NULL;
}

static void drop(void *handle) {
    Model *model = handle;
    InterpreterDelete(model->interpreter);
    XNNPackDelegateDelete(model->delegate);
    ModelDelete(model->file);
    free(model);
}

const Runtime litert = {"XNNPACK", start, load, call, output, drop};
