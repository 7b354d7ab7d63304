/* Times many models in one process: agent RUNTIME LIBRARY THREADS CORE_MASK
 * It speaks the protocol described in profiler/serve.py, and ends with its input. */
#include "agent.h"

enum { MAX_MODELS = 65536, MAX_CALLS = 256, CLOCK_MONOTONIC = 1, RTLD_NOW = 2 };
enum { READ_ONLY = 0, OVERWRITE = 01001, MAX_CORES = 1024, SETTLING_NS = 500000000 };

typedef struct { void *handle; Buffer input; long long load_ns, first_call_ns, idle_bytes; int is_profiled; } Model;

static const Runtime *runtime;
static Model models[MAX_MODELS];
static unsigned char core_mask[MAX_CORES / 8];
static int is_pinned;
static long long idle_since;
static char **command;
static char answer[32 * (MAX_CALLS + 2)];
static int replies, values_file;

long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.seconds * 1000000000LL + time.nanoseconds;
}

/* An idle phone parks its fastest core and refuses it until there is load, so ask while spinning. */
static const char *pin(void) {
    for (long long end = now() + 3000000000LL; is_pinned; ) {
        if (sched_setaffinity(0, sizeof core_mask, core_mask) == 0) break;
        if (now() > end) return "the device will not let us use those cores; try other --cores";
    }
    return NULL;
}

static void read_core_mask(const char *hex) {
    for (size_t place = 0, length = strlen(hex); place < length && place < MAX_CORES / 4; place++) {
        int digit = strtol((char[]){hex[length - 1 - place], 0}, NULL, 16);
        core_mask[place / 2] |= digit << place % 2 * 4;
        is_pinned |= digit;
    }
}

/* The process's resident memory, now or at its peak; 0 where the system does not tell. */
static long long resident_bytes(const char *field) {
    char status[4096] = {0};
    int file = open("/proc/self/status", READ_ONLY);
    read(file, status, sizeof status - 1);
    close(file);
    const char *line = strstr(status, field);
    return line ? 1024LL * strtol(strstr(line, ":") + 1, NULL, 10) : 0;
}

static void wait_for_frame(long long period) {
    static long long due;
    long long left = due + period - now();
    due = left > 0 ? due + period : now();
    if (left > 0) nanosleep(&(struct timespec){left / 1000000000, left % 1000000000}, NULL);
}

static const char *word(void) {
    const char *next = strtok(NULL, " \r");
    return next ? next : "";
}

static Shape read_shape(const char *sides, int is_float) {
    Shape shape = {.is_float = is_float};
    for (char *side = (char *)sides; *side && *side != '/' && shape.rank < MAX_RANK; side += *side == ',')
        shape.sides[shape.rank++] = strtol(side, &side, 10);
    return shape;
}

/* Given values are read in the inputs' order. Made-up floats are 0.186, which makes no denormals, with
   random signs, since some kernels branch on those. Made-up integers are 0, which is a valid index. */
const char *fill(Buffer input, const Shape *shape) {
    if (shape->is_given)
        return read(values_file, input.data, input.bytes) == (long)input.bytes ? NULL : "cannot read the values";
    memset(input.data, shape->is_float ? 0x3e : 0, input.bytes);
    for (size_t last = 3; shape->is_float && last < input.bytes; last += 4)
        ((unsigned char *)input.data)[last] |= rand() & 0x80;
    return NULL;
}

static const char *load(Model *model) {
    Request request = {.is_profiled = !strcmp(word(), "profiled")};
    request.shapes[0] = read_shape(word(), 1);
    request.path = word();
    for (const char *type = word(), *colon; type && (colon = strstr(type, ":")); type = strstr(colon, "/")) {
        if (request.inputs == MAX_INPUTS) return "it has too many inputs";
        type += *type == '/';
        request.shapes[request.inputs] = read_shape(colon + 1, *type == 'f');
        request.shapes[request.inputs++].is_given = *type == '=';
    }
    values_file = open(word(), READ_ONLY); /* with no such word it fails, and is never read */
    model->is_profiled = request.is_profiled;
    model->idle_bytes = resident_bytes("VmRSS:");
    long long began = now();
    const char *refusal = runtime->load(&request, &model->handle, &model->input);
    model->load_ns = now() - began;
    close(values_file);
    TRY(refusal);
    began = now();
    TRY(runtime->call(model->handle));
    model->first_call_ns = now() - began;
    snprintf(answer, sizeof answer, "%s", runtime->backend(model->handle));
    return NULL;
}

static const char *startup(Model *model) {
    long long peak = model->idle_bytes ? resident_bytes("VmHWM:") - model->idle_bytes : -1;
    snprintf(answer, sizeof answer, "%lld %lld %lld", model->load_ns, model->first_call_ns, peak);
    return NULL;
}

/* Clocks fall while a core idles, so work for as long as it rested, up to half a second. */
static const char *warm_up(Model *model, long calls, int is_paced) {
    long long rested = is_paced || model->is_profiled ? 0 : now() - idle_since;
    long long until = now() + (rested < SETTLING_NS ? rested : SETTLING_NS);
    /* Visits that follow each other at once get the calls that they ask for, and no more. */
    for (long i = 0; i < calls || now() + SETTLING_NS / 500 < until; i++)
        TRY(runtime->call(model->handle));
    return NULL;
}

static const char *time_calls(Model *model) {
    long warmup = strtol(word(), NULL, 10), calls = strtol(word(), NULL, 10);
    long long period = strtol(word(), NULL, 10), times[MAX_CALLS];
    if (calls > MAX_CALLS) return "too many calls";
    long long at;
    int core, attempts = 3;
    do { /* a phone may take a core back in mid-visit */
        if (!attempts--) return "the device keeps moving us off those cores; try other --cores";
        TRY(pin());
        TRY(warm_up(model, warmup, period != 0));
        at = now();
        for (int i = 0; i < calls; i++) {
            if (period) wait_for_frame(period);
            long long start = now();
            TRY(runtime->call(model->handle));
            times[i] = now() - start;
        }
        idle_since = now();
        core = sched_getcpu();
    } while (is_pinned && core >= 0 && core < MAX_CORES && !(core_mask[core / 8] >> core % 8 & 1));
    int length = snprintf(answer, sizeof answer, "%lld %d", at, core);
    for (int i = 0; i < calls; i++)
        length += snprintf(answer + length, sizeof answer - length, " %lld", times[i]);
    return NULL;
}

static int copy(const char *path, int flags, Buffer buffer) {
    int file = open(path, flags);
    long moved = flags == READ_ONLY ? read(file, buffer.data, buffer.bytes)
                                    : write(file, buffer.data, buffer.bytes);
    close(file);
    return moved == (long)buffer.bytes;
}

int save(const char *path, Buffer buffer) { return copy(path, OVERWRITE, buffer); }

static const char *run(Model *model) {
    Buffer output;
    if (!copy(word(), READ_ONLY, model->input)) return "cannot read the input";
    TRY(runtime->call(model->handle));
    TRY(runtime->output(model->handle, &output));
    return save(word(), output) ? NULL : "cannot write the output";
}

/* The new process answers in our place. */
static const char *restart(void) {
    dup2(replies, 1);
    close(replies);
    execv(command[0], command);
    replies = dup(1);
    return "cannot start again";
}

static const char *serve(char *line) {
    const char *request = strtok(line, " \r");
    long id = strtol(word(), NULL, 10);
    if (!request || id < 0 || id >= MAX_MODELS) return "bad request";
    if (!strcmp(request, "restart")) return restart();
    Model *model = &models[id];
    if (!strcmp(request, "load")) return load(model);
    if (!model->handle) return "no such model";
    if (!strcmp(request, "time") || !strcmp(request, "pace")) return time_calls(model);
    if (!strcmp(request, "startup")) return startup(model);
    if (!strcmp(request, "run")) return run(model);
    if (!strcmp(request, "events")) return runtime->events(model->handle, word());
    if (strcmp(request, "drop")) return "bad request";
    runtime->drop(model->handle);
    model->handle = NULL;
    return NULL;
}

static void reply(const char *failure) {
    static char line[sizeof answer + 16];
    int length = failure ? snprintf(line, sizeof line, "error %.400s", failure)
                         : snprintf(line, sizeof line, "ok %s", answer);
    for (int i = 0; i < length; i++)
        if (line[i] == '\n') line[i] = ' ';
    line[length++] = '\n';
    for (long sent = 0, step = 1; sent < length && step > 0; sent += step)
        step = write(replies, line + sent, length - sent);
    answer[0] = 0;
}

static int read_line(char *line, size_t size) {
    for (size_t length = 0; length < size && read(0, line + length, 1) == 1; length++)
        if (line[length] == '\n') return line[length] = 0, 1;
    return 0;
}

static const char *start(int count, char **arguments) {
    const Runtime *known[] = {&litert, &litert_gpu_fp16, &litert_gpu_fp32, &onnxruntime};
    for (size_t i = 0; count == 5 && i < sizeof known / sizeof *known; i++)
        if (!strcmp(arguments[1], known[i]->name)) runtime = known[i];
    if (!runtime) return "usage: agent RUNTIME LIBRARY THREADS CORE_MASK";
    command = arguments;
    read_core_mask(arguments[4]);
    TRY(pin()); /* before the runtime's threads are made, so that they inherit it */
    void *library = dlopen(arguments[2], RTLD_NOW);
    return library ? runtime->start(library, strtol(arguments[3], NULL, 10)) : dlerror();
}

int main(int count, char **arguments) {
    static char line[4096];
    replies = dup(1); /* apart from whatever a runtime prints */
    dup2(2, 1);
    const char *failure = start(count, arguments);
    snprintf(answer, sizeof answer, "3"); /* the protocol's version */
    reply(failure);
    if (failure) return 1;
    while (read_line(line, sizeof line)) reply(serve(line));
    return 0;
}

#ifdef __ANDROID__
/* What the NDK's start files would do: hand bionic the stack, and no constructors to run. */
IMPORT void __libc_init(void *stack, void *unused, int (*main)(int, char **), void *structors);

__attribute__((used)) void enter(void *stack) {
    static void *structors[8];
    __libc_init(stack, NULL, main, structors);
}

__asm__(".globl _start\n_start: mov x29, xzr\n mov x30, xzr\n mov x0, sp\n b enter");
#endif
