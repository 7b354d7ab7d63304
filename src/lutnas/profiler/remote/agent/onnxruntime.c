/* ONNX Runtime through its C API: a table of functions, to which releases only append. */
#include "agent.h"

enum { API_VERSION = 14, LOG_ERRORS = 3, ARENA = 1 };

typedef struct { void *const *(*get)(unsigned version); } Base;
typedef struct {
    void *session, *inputs[MAX_INPUTS], *values[MAX_INPUTS], *result;
    char *input_names[MAX_INPUTS], *output_name;
    int count;
} Model;

static const unsigned char ELEMENT_BYTES[] = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8};

static size_t element_bytes(unsigned type) { return type < sizeof ELEMENT_BYTES ? ELEMENT_BYTES[type] : 0; }

/* A function's place in the table, as in the header of 1.29, its name and its parameters. Most return a status. */
#define CALLS(X) \
    X(2, GetErrorMessage, (void *)) \
    X(3, CreateEnv, (int, const char *, void **)) \
    X(6, DisableTelemetryEvents, (void *)) \
    X(7, CreateSession, (void *, const char *, void *, void **)) \
    X(9, Run, (void *, void *, char **, void **, size_t, char **, size_t, void **)) \
    X(10, CreateSessionOptions, (void **)) \
    X(12, CloneSessionOptions, (void *, void **)) \
    X(14, EnableProfiling, (void *, const char *)) \
    X(24, SetIntraOpNumThreads, (void *, int)) \
    X(33, SessionGetInputTypeInfo, (void *, size_t, void **)) \
    X(36, SessionGetInputName, (void *, size_t, void *, char **)) \
    X(37, SessionGetOutputName, (void *, size_t, void *, char **)) \
    X(49, CreateTensorWithDataAsOrtValue, (void *, void *, size_t, long long *, size_t, int, void **)) \
    X(51, GetTensorMutableData, (void *, void **)) \
    X(55, CastTypeInfoToTensorInfo, (void *, void **)) \
    X(60, GetTensorElementType, (void *, unsigned *)) \
    X(64, GetTensorShapeElementCount, (void *, size_t *)) \
    X(65, GetTensorTypeAndShape, (void *, void **)) \
    X(69, CreateCpuMemoryInfo, (int, int, void **)) \
    X(78, GetAllocatorWithDefaultOptions, (void **)) \
    X(95, ReleaseSession, (void *)) \
    X(96, ReleaseValue, (void *)) \
    X(110, SessionEndProfiling, (void *, void *, char **)) \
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

static const char *add_input(Model *model, int place, Shape shape, Buffer *input) {
    void *type, *tensor;
    unsigned element;
    CHECK(SessionGetInputName(model->session, place, allocator, &model->input_names[place]));
    CHECK(SessionGetInputTypeInfo(model->session, place, &type));
    CHECK(CastTypeInfoToTensorInfo(type, &tensor));
    if (!tensor) return "its input is not a tensor";
    CHECK(GetTensorElementType(tensor, &element));
    input->bytes = element_bytes(element);
    for (int axis = 0; axis < shape.rank; axis++) input->bytes *= shape.sides[axis];
    if (!(input->data = model->values[place] = calloc(1, input->bytes))) return "out of memory";
    TRY(fill(*input, &shape));
    CHECK(CreateTensorWithDataAsOrtValue(memory, input->data, input->bytes, shape.sides, shape.rank, element,
                                         &model->inputs[place]));
    return NULL;
}

static const char *load(const Request *request, void **handle, Buffer *input) {
    Model *model = calloc(1, sizeof *model);
    void *own = options;
    if (request->is_profiled) {
        CHECK(CloneSessionOptions(options, &own));
        CHECK(EnableProfiling(own, request->path));
    }
    CHECK(CreateSession(environment, request->path, own, &model->session));
    CHECK(SessionGetOutputName(model->session, 0, allocator, &model->output_name));
    model->count = request->inputs ? request->inputs : 1;
    for (int i = 0; i < model->count; i++) TRY(add_input(model, i, request->shapes[i], input));
    *handle = model;
    return NULL;
}

static const char *backend(void *model) { return (void)model, "CPUExecutionProvider"; }

static const char *call(void *handle) {
    Model *model = handle; /* the first run makes the result, and later runs write into it */
    CHECK(Run(model->session, NULL, model->input_names, model->inputs, model->count, &model->output_name, 1, &model->result));
    return NULL;
}

static const char *output(void *handle, Buffer *result) {
    Model *model = handle;
    void *tensor;
    unsigned element;
    CHECK(GetTensorTypeAndShape(model->result, &tensor));
    CHECK(GetTensorElementType(tensor, &element));
    CHECK(GetTensorShapeElementCount(tensor, &result->bytes));
    CHECK(GetTensorMutableData(model->result, &result->data));
    result->bytes *= element_bytes(element);
    return NULL;
}

static const char *events(void *model, const char *path) {
    char *written;
    CHECK(SessionEndProfiling(((Model *)model)->session, allocator, &written));
    return rename(written, path) ? "cannot write the events" : NULL;
}

static void drop(void *handle) {
    Model *model = handle;
    ReleaseValue(model->result);
    for (int i = 0; i < model->count; i++) ReleaseValue(model->inputs[i]), free(model->values[i]);
    ReleaseSession(model->session);
    free(model);
}

const Runtime onnxruntime = {"onnxruntime", start, load, backend, call, output, events, drop};
