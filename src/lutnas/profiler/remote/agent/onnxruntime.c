/* ONNX Runtime through its C API: a table of functions, to which releases only append. */
#include "agent.h"

enum { API_VERSION = 14, LOG_ERRORS = 3, ARENA = 1, FLOAT32 = 1 };

typedef struct { void *const *(*get)(unsigned version); } Base;
typedef struct { void *session, *input, *result; char *input_name, *output_name; float *values; } Model;

/* A function's place in the table, its name and its parameters. Most return a status. */
#define CALLS(X) \
    X(2, GetErrorMessage, (void *)) \
    X(3, CreateEnv, (int, const char *, void **)) \
    X(6, DisableTelemetryEvents, (void *)) \
    X(7, CreateSession, (void *, const char *, void *, void **)) \
    X(9, Run, (void *, void *, char **, void **, size_t, char **, size_t, void **)) \
    X(10, CreateSessionOptions, (void **)) \
    X(24, SetIntraOpNumThreads, (void *, int)) \
    X(33, SessionGetInputTypeInfo, (void *, size_t, void **)) \
    X(36, SessionGetInputName, (void *, size_t, void *, char **)) \
    X(37, SessionGetOutputName, (void *, size_t, void *, char **)) \
    X(49, CreateTensorWithDataAsOrtValue, (void *, void *, size_t, long long *, size_t, int, void **)) \
    X(51, GetTensorMutableData, (void *, void **)) \
    X(55, CastTypeInfoToTensorInfo, (void *, void **)) \
    X(61, GetDimensionsCount, (void *, size_t *)) \
    X(62, GetDimensions, (void *, long long *, size_t)) \
    X(64, GetTensorShapeElementCount, (void *, size_t *)) \
    X(65, GetTensorTypeAndShape, (void *, void **)) \
    X(69, CreateCpuMemoryInfo, (int, int, void **)) \
    X(78, GetAllocatorWithDefaultOptions, (void **)) \
    X(95, ReleaseSession, (void *)) \
    X(96, ReleaseValue, (void *)) \
    X(130, AddSessionConfigEntry, (void *, const char *, const char *)) \
    X(144, CreateAndRegisterAllocator, (void *, void *, void *))

#define DECLARE(place, name, parameters) static void *(*name) parameters;
#define FIND(place, name, parameters) name = table[place];
#define CHECK(step) do { void *status = (step); if (status) return GetErrorMessage(status); } while (0)

CALLS(DECLARE)
static void *environment, *options, *memory, *allocator;

static const char *start(void *library, int threads) {
    const Base *(*base)(void) = dlsym(library, "OrtGetApiBase");
    void *const *table = base ? base()->get(API_VERSION) : NULL;
    if (!table) return "the library is not ONNX Runtime 1.14 or later";
    CALLS(FIND)
    CHECK(CreateEnv(LOG_ERRORS, "lutnas", &environment));
    CHECK(DisableTelemetryEvents(environment));
    CHECK(GetAllocatorWithDefaultOptions(&allocator));
    CHECK(CreateCpuMemoryInfo(ARENA, 0, &memory));
    CHECK(CreateSessionOptions(&options));
    CHECK(SetIntraOpNumThreads(options, threads));
    /* As in runtimes/onnx/session.py: one arena for all, and no spinning between visits. */
    if (!CreateAndRegisterAllocator(environment, memory, NULL))
        CHECK(AddSessionConfigEntry(options, "session.use_env_allocators", "1"));
    CHECK(AddSessionConfigEntry(options, "session.force_spinning_stop", "1"));
    return NULL;
}

static const char *load(const char *path, const Shape *asked, void **handle, Buffer *input) {
    Model *model = calloc(1, sizeof *model);
    void *type, *tensor;
    long long sides[8];
    size_t rank, count = 1;
    CHECK(CreateSession(environment, path, options, &model->session));
    CHECK(SessionGetInputName(model->session, 0, allocator, &model->input_name));
    CHECK(SessionGetOutputName(model->session, 0, allocator, &model->output_name));
    CHECK(SessionGetInputTypeInfo(model->session, 0, &type));
    CHECK(CastTypeInfoToTensorInfo(type, &tensor));
    if (!tensor) return "its input is not a tensor";
    CHECK(GetDimensionsCount(tensor, &rank));
    if (rank > 8) return "its input has too many dimensions";
    CHECK(GetDimensions(tensor, sides, rank));
    for (size_t i = 0; i < rank; count *= sides[i++]) {
        if (sides[i] < 0 && i > 0) return "its input has an open shape; export it with a fixed size";
        if (sides[i] < 0) sides[i] = asked->sides[0];
    }
    if (!(model->values = calloc(count, sizeof(float)))) return "out of memory";
    *input = (Buffer){model->values, count * sizeof(float)};
    CHECK(CreateTensorWithDataAsOrtValue(memory, input->data, input->bytes, sides, rank, FLOAT32, &model->input));
    *handle = model;
    return NULL;
}

static const char *call(void *handle) {
    Model *model = handle; /* the first run makes the result, and later runs write into it */
    CHECK(Run(model->session, NULL, &model->input_name, &model->input, 1, &model->output_name, 1, &model->result));
    return NULL;
}

static const char *output(void *handle, Buffer *result) {
    Model *model = handle;
    void *tensor;
    CHECK(GetTensorTypeAndShape(model->result, &tensor));
    CHECK(GetTensorShapeElementCount(tensor, &result->bytes));
    CHECK(GetTensorMutableData(model->result, &result->data));
    result->bytes *= sizeof(float);
    return NULL;
}

static void drop(void *handle) {
    Model *model = handle;
    ReleaseValue(model->result);
    ReleaseValue(model->input);
    ReleaseSession(model->session);
    free(model->values);
    free(model);
}

const Runtime onnxruntime = {"CPUExecutionProvider", start, load, call, output, drop};
