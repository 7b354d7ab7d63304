/* LiteRT through its classic C API, whose signatures have held across releases. */
#include "agent.h"

/* The real struct is smaller, and grows. Only its first field is ours to set. */
typedef struct { int threads; long rest[64]; } DelegateOptions;
typedef struct { void *file, *delegate, *interpreter; int is_profiled; } Model;
typedef struct { void *data, *ignored[3], *begin, *end, *report; } Profiler;
typedef struct { const char *name; long long index, subgraph, began; } Operator;
enum { MAX_DEPTH = 64, EVENT_BYTES = 1 << 24 };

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
    X(int, InterpreterResizeInputTensor, (void *, int, const int *, int)) \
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
static void (*set_profiler)(void *options, Profiler *profiler);
static Buffer seen;
static Operator running[MAX_DEPTH];
static unsigned depth;

static const char *start(void *library, int wanted) {
    CALLS(FIND)
    set_profiler = dlsym(library, "TfLiteInterpreterOptionsSetTelemetryProfiler");
    threads = wanted;
    return NULL;
}

static Buffer contents(void *tensor) { return (Buffer){TensorData(tensor), TensorByteSize(tensor)}; }

/* A line for each operator, as runtimes/breakdown.py reads them. */
static void note(Operator operator, long long ns, int is_delegated) {
    if (seen.bytes < EVENT_BYTES - 512)
        seen.bytes += snprintf((char *)seen.data + seen.bytes, 512, "%lld\t%d\t%lld\t%lld\t%.200s\n", ns,
                               is_delegated, operator.subgraph, operator.index, operator.name);
}

static unsigned begin(Profiler *self, const char *name, long long index, long long subgraph) {
    running[depth % MAX_DEPTH] = (Operator){name, index, subgraph, now()};
    return (void)self, depth++ % MAX_DEPTH;
}

static void end(Profiler *self, unsigned place) {
    note(running[place % MAX_DEPTH], now() - running[place % MAX_DEPTH].began, 0);
    (void)self, depth--;
}

static void report(Profiler *self, const char *name, long long us, long long index, long long subgraph) {
    (void)self, note((Operator){name, index, subgraph, 0}, 1000 * us, 1);
}

static void ignore(void) {}

static const char *watch(void *options) {
    static Profiler profiler = {NULL, {ignore, ignore, ignore}, begin, end, report};
    if (!set_profiler) return "this library has no profiler";
    if (!(seen = (Buffer){seen.data ? seen.data : calloc(1, EVENT_BYTES), 0}).data) return "out of memory";
    set_profiler(options, &profiler);
    return NULL;
}

static const char *resize(void *interpreter, int input, const Shape *shape) {
    int sides[MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++) sides[axis] = shape->sides[axis];
    return InterpreterResizeInputTensor(interpreter, input, sides, shape->rank) ? "LiteRT cannot resize it" : NULL;
}

static const char *load(const Request *request, void **handle, Buffer *input) {
    Model *model = calloc(1, sizeof *model);
    if (!(model->file = ModelCreateFromFile(request->path))) return "it is not a LiteRT model";
    /* Some builds add no delegate by themselves, and are then five times slower. */
    DelegateOptions settings = XNNPackDelegateOptionsDefault();
    settings.threads = threads;
    if (!(model->delegate = XNNPackDelegateCreate(&settings))) return "XNNPACK did not start";
    void *options = InterpreterOptionsCreate();
    InterpreterOptionsSetNumThreads(options, threads);
    InterpreterOptionsAddDelegate(options, model->delegate);
    if ((model->is_profiled = request->is_profiled)) TRY(watch(options));
    model->interpreter = InterpreterCreate(model->file, options);
    InterpreterOptionsDelete(options);
    for (int i = 0; model->interpreter && i < request->inputs; i++)
        TRY(resize(model->interpreter, i, &request->shapes[i]));
    if (!model->interpreter || InterpreterAllocateTensors(model->interpreter))
        return "LiteRT cannot prepare it with XNNPACK";
    for (int i = 0; i < (request->inputs ? request->inputs : 1); i++) /* the last is left in `input` */
        TRY(fill(*input = contents(InterpreterGetInputTensor(model->interpreter, i)), &request->shapes[i]));
    *handle = model;
    return NULL;
}

static const char *backend(void *model) { return (void)model, "XNNPACK"; }

static const char *call(void *handle) {
    Model *model = handle;
    if (InterpreterInvoke(model->interpreter)) return "LiteRT failed to run it";
    if (model->is_profiled && seen.bytes < EVENT_BYTES - 512) ((char *)seen.data)[seen.bytes++] = '\n';
    return NULL;
}

static const char *events(void *model, const char *path) {
    return (void)model, save(path, seen) ? NULL : "cannot write the events";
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

const Runtime litert = {"litert", start, load, backend, call, output, events, drop};
