// A ggml plug-in that shows the CPU backend to llama.cpp as a GPU, "SIM0", of limited memory and
// set speed. Placement, allocation, fitting and logs are then llama.cpp's own; only the speed is
// imposed: a graph sleeps until (weight bytes read) / (bandwidth) has passed.
//
//   SIMGPU_MIB         the device's memory; an allocation past it fails, unless...
//   SIMGPU_SPILL_MIB   ...it stays within this much more, which slows the device...
//   SIMGPU_SPILL_X     ...by this factor (default 10)
//   SIMGPU_LATE_MIB    unlogged scratch, needed once the context passes 256 tokens
//   SIMGPU_DEV_MIBS    MiB of weights that the device reads in a second (0: unpaced)
//   SIMGPU_HOST_MIBS   the same for the host
//
// ggml's backend structs are private, so the CPU backend's objects are copied as arrays of
// pointers, and a few slots are replaced. Check the slots against each new llama.cpp build.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ggml-backend.h"

#define MIB 1048576.0
#define LATE_AFTER_TOKENS 256
#define EXTRA_TOKEN_COST 0.05  // of each further token in a batch, as a share of the first

enum {
    DEVICE_NAME, DEVICE_DESCRIPTION, DEVICE_MEMORY, DEVICE_TYPE, DEVICE_PROPERTIES, DEVICE_INIT,
    DEVICE_BUFFER_TYPE, DEVICE_HOST_BUFFER_TYPE, DEVICE_FROM_POINTER, DEVICE_SUPPORTS_OP,
    DEVICE_SUPPORTS_BUFFER_TYPE, DEVICE_REGISTRY = 15, DEVICE_SLOTS = 17,
};
enum { BUFFER_TYPE_NAME, BUFFER_TYPE_ALLOCATE, BUFFER_TYPE_SLOTS = 16 };
enum { BUFFER_FREE = 0, BACKEND_NAME = 1, BACKEND_COMPUTE_BEFORE_DEVICE = 4, MOST_SLOTS = 32 };

static void *device[DEVICE_SLOTS], *buffer_type[BUFFER_TYPE_SLOTS], **cpu_device;
static struct { int api_version; void *functions[4], *context; } registry;
static double capacity, spill, spill_slowdown, late_scratch, device_bandwidth, host_bandwidth;
static _Atomic size_t used;

static enum ggml_status (*cpu_compute)(ggml_backend_t, struct ggml_cgraph *);
static ggml_backend_t (*cpu_init)(void *, const char *);
static void (*cpu_free)(ggml_backend_buffer_t);

static void die(const char *message) {
    fprintf(stderr, "simgpu error: %s\n", message);
    abort();
}

static double setting(const char *variable, double fallback) {
    const char *text = getenv(variable);
    return text ? atof(text) : fallback;
}

static void **slot_holding(void *object, void *value) {
    for (void **slot = object; slot < (void **)object + MOST_SLOTS; slot++) {
        if (*slot == value) return slot;
    }
    die("unknown struct layout");
    return NULL;
}

// Memory

static void get_memory(void *self, size_t *free_bytes, size_t *total_bytes) {
    *total_bytes = capacity;
    *free_bytes = used < capacity ? capacity - used : 0;
}

static void release(ggml_backend_buffer_t buffer) {
    used -= ggml_backend_buffer_get_size(buffer);
    cpu_free(buffer);
}

static ggml_backend_buffer_t allocate(void *self, size_t size) {
    if (used + size > capacity + spill) {
        fprintf(stderr, "simgpu: allocating %.2f MiB failed: out of memory\n", size / MIB);
        return NULL;
    }
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size);
    if (!buffer) return NULL;
    *slot_holding(buffer, ggml_backend_cpu_buffer_type()) = buffer_type;
    cpu_free = ((void **)buffer)[BUFFER_FREE];
    ((void **)buffer)[BUFFER_FREE] = release;
    used += size;
    return buffer;
}

// Speed. Operations are matched by name, since their numbers differ between builds.

static bool is(const struct ggml_tensor *node, const char *operation) {
    return strcmp(ggml_op_name(node->op), operation) == 0;
}

static int64_t context_tokens(const struct ggml_tensor *node) {
    if (is(node, "FLASH_ATTN_EXT")) return node->src[1]->ne[1];
    return is(node, "SOFT_MAX") ? node->ne[0] : 0;
}

static double weight_bytes_read(const struct ggml_tensor *node) {
    bool is_experts = is(node, "MUL_MAT_ID");
    if (!(is_experts || is(node, "MUL_MAT")) || ggml_is_empty(node)) return 0;
    const struct ggml_tensor *weights = node->src[0];
    if (!weights->buffer) return 0;
    if (ggml_backend_buffer_get_usage(weights->buffer) != GGML_BACKEND_BUFFER_USAGE_WEIGHTS) return 0;
    double share = is_experts ? (double)node->ne[1] / weights->ne[2] : 1;
    int64_t tokens = is_experts ? node->ne[2] : ggml_nrows(node);
    return ggml_nbytes(weights) * share * (1 + EXTRA_TOKEN_COST * (tokens - 1));
}

static enum ggml_status compute(ggml_backend_t backend, struct ggml_cgraph *graph) {
    bool on_device = (void *)ggml_backend_get_device(backend) == device;
    double bytes = 0;
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        const struct ggml_tensor *node = ggml_graph_node(graph, i);
        bool needs_scratch = on_device && late_scratch && context_tokens(node) > LATE_AFTER_TOKENS;
        if (needs_scratch && used + late_scratch > capacity + spill) die("out of memory");
        bytes += weight_bytes_read(node);
    }
    double bandwidth = host_bandwidth;
    if (on_device) bandwidth = device_bandwidth / (used > capacity ? spill_slowdown : 1);

    int64_t started = ggml_time_us();
    enum ggml_status status = cpu_compute(backend, graph);
    double microseconds = bandwidth ? bytes / bandwidth * 1e6 - (ggml_time_us() - started) : 0;
    if (microseconds > 0) usleep(microseconds);
    return status;
}

// The device

static const char *get_name(void *self) { return "SIM0"; }
static const char *get_description(void *self) { return "simulated GPU"; }
static int get_type(void *self) { return GGML_BACKEND_DEVICE_TYPE_GPU; }
static void *get_buffer_type(void *self) { return buffer_type; }
static bool supports_buffer_type(void *self, void *other) { return other == buffer_type; }
static size_t count_devices(void *self) { return 1; }
static void *get_device(void *self, size_t index) { return device; }

static void get_properties(void *self, struct ggml_backend_dev_props *properties) {
    ggml_backend_dev_get_props((ggml_backend_dev_t)cpu_device, properties);
    properties->name = get_name(self);
    properties->description = get_description(self);
    properties->type = get_type(self);
    properties->caps.buffer_from_host_ptr = false;
    get_memory(self, &properties->memory_free, &properties->memory_total);
}

static void *get_procedure(void *self, const char *name) {
    if (strcmp(name, "ggml_backend_set_n_threads") != 0) return NULL;
    return ggml_backend_reg_get_proc_address(cpu_device[DEVICE_REGISTRY], name);
}

// Serves the real CPU device too, so that the host is paced as well.
static ggml_backend_t init_backend(void *self, const char *parameters) {
    ggml_backend_t backend = cpu_init(cpu_device, parameters);
    void **device_slot = slot_holding(backend, cpu_device);
    cpu_compute = device_slot[-BACKEND_COMPUTE_BEFORE_DEVICE];
    device_slot[-BACKEND_COMPUTE_BEFORE_DEVICE] = compute;
    if (self == device) {
        *device_slot = device;
        ((void **)backend)[BACKEND_NAME] = get_name;
    }
    return backend;
}

void *ggml_backend_init(void) {
    if (cpu_device) return &registry;
    capacity = setting("SIMGPU_MIB", 1024) * MIB;
    spill = setting("SIMGPU_SPILL_MIB", 0) * MIB;
    spill_slowdown = setting("SIMGPU_SPILL_X", 10);
    late_scratch = setting("SIMGPU_LATE_MIB", 0) * MIB;
    device_bandwidth = setting("SIMGPU_DEV_MIBS", 0) * MIB;
    host_bandwidth = setting("SIMGPU_HOST_MIBS", 0) * MIB;

    cpu_device = (void **)ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    registry.api_version = *(int *)cpu_device[DEVICE_REGISTRY];
    if (registry.api_version != 2 && registry.api_version != 3) die("untested backend API");
    void *functions[] = {get_name, count_devices, get_device, get_procedure};
    memcpy(registry.functions, functions, sizeof functions);

    // A buffer type's last function says whether it is host memory; that one is left out.
    int buffer_functions = registry.api_version == 2 ? 6 : 8;
    memcpy(buffer_type, ggml_backend_cpu_buffer_type(), (buffer_functions - 1) * sizeof(void *));
    buffer_type[BUFFER_TYPE_NAME] = get_name;
    buffer_type[BUFFER_TYPE_ALLOCATE] = allocate;
    buffer_type[buffer_functions] = device;

    cpu_init = cpu_device[DEVICE_INIT];
    cpu_device[DEVICE_INIT] = init_backend;
    memcpy(device, cpu_device, sizeof device);
    device[DEVICE_NAME] = get_name;
    device[DEVICE_DESCRIPTION] = get_description;
    device[DEVICE_MEMORY] = get_memory;
    device[DEVICE_TYPE] = get_type;
    device[DEVICE_PROPERTIES] = get_properties;
    device[DEVICE_BUFFER_TYPE] = get_buffer_type;
    device[DEVICE_FROM_POINTER] = NULL;
    device[DEVICE_SUPPORTS_BUFFER_TYPE] = supports_buffer_type;
    device[DEVICE_REGISTRY] = &registry;
    return &registry;
}

// A build with its backends linked in skips GGML_BACKEND_PATH; preloaded, this makes it look.
size_t ggml_backend_reg_count(void) {
    static int calls;
    if (calls++ == 0 && !cpu_device) ggml_backend_load_all();
    size_t (*next)(void) = dlsym(RTLD_NEXT, "ggml_backend_reg_count");
    return next();
}
