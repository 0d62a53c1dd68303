// Shows the twin's cards to ggml as CUDA devices.
//
// ggml's backend structs are private. So the CPU's objects are copied as arrays of pointers, and
// some of their slots are replaced. Check the slots against ggml-backend-impl.h for a new build.
#include "twin.h"

#define OFFLOAD_FROM_TOKENS 32  // a batch this long brings weights over from RAM, as with CUDA

enum {
    NAME, DESCRIPTION, MEMORY, TYPE, PROPERTIES, INIT, BUFFER_TYPE, HOST_BUFFER_TYPE, FROM_POINTER,
    SUPPORTS_OP, SUPPORTS_BUFFER_TYPE, OFFLOAD_OP, REGISTRY = 15, DEVICE_SLOTS = 17,
};
enum { BUFFER_TYPE_NAME, BUFFER_TYPE_ALLOCATE, BUFFER_TYPE_SLOTS = 16 };
enum { BACKEND_NAME = 1, BACKEND_COMPUTE_FROM_DEVICE = -4, MOST_SLOTS = 32 };

typedef struct {
    void *slots[DEVICE_SLOTS], *buffer_type[BUFFER_TYPE_SLOTS];
    char name[16], pci_id[16];
} Device;

static Device devices[CARD_COUNT];
static void *host_buffer_type[BUFFER_TYPE_SLOTS], **cpu_device;
static ggml_backend_t (*init_cpu_backend)(void *device, const char *parameters);
static struct {
    int api_version;
    void *functions[4], *context;
} registry;

void **slot_holding(void *object, const void *value) {
    for (void **slot = object; slot < (void **)object + MOST_SLOTS; slot++) {
        if (*slot == value) return slot;
    }
    fputs("twin: this build lays out ggml's structs in an unknown way\n", stderr);
    abort();
}

// Takes a device or its buffer type.
int card_of(const void *part) {
    bool is_ours = part >= (void *)devices && part < (void *)(devices + CARD_COUNT);
    return is_ours ? ((char *)part - (char *)devices) / (int)sizeof(Device) : HOST;
}

static const char *get_name(void *part) { return devices[card_of(part)].name; }
static const char *get_host_name(void) { return "CUDA_Host"; }
static const char *get_description(void) { return "Twin GPU"; }
static int get_type(void) { return GGML_BACKEND_DEVICE_TYPE_GPU; }
static void *get_buffer_type(Device *self) { return self->buffer_type; }
static void *get_host_buffer_type(void) { return host_buffer_type; }
static bool supports_buffer_type(Device *self, void *type) { return type == self->buffer_type; }
static bool always(void) { return true; }
static bool never(void) { return false; }

static const char *get_registry_name(void) { return "CUDA"; }
static size_t count_devices(void) { return CARD_COUNT; }
static void *get_device(void *self, size_t index) { return devices + index; }
static void *get_procedure(void) { return NULL; }

static const char *get_backend_name(ggml_backend_t backend) {
    return get_name(ggml_backend_get_device(backend));
}

static bool offload_op(Device *self, const struct ggml_tensor *node) {
    return tokens_of(node) >= OFFLOAD_FROM_TOKENS;
}

static void get_memory(Device *self, size_t *free_bytes, size_t *total_bytes) {
    describe_memory(card_of(self), free_bytes, total_bytes);
}

static void get_properties(Device *self, struct ggml_backend_dev_props *properties) {
    ggml_backend_dev_get_props((ggml_backend_dev_t)cpu_device, properties);
    properties->name = self->name;
    properties->description = get_description();
    properties->device_id = self->pci_id;
    properties->type = get_type();
    properties->caps.buffer_from_host_ptr = false;
    properties->caps.host_buffer = true;
    get_memory(self, &properties->memory_free, &properties->memory_total);
}

// Serves the CPU too, whose graphs are also charged and not computed.
static ggml_backend_t init_backend(void *self, const char *parameters) {
    void **backend = (void **)init_cpu_backend(cpu_device, parameters);
    void **device_slot = slot_holding(backend, cpu_device);
    device_slot[BACKEND_COMPUTE_FROM_DEVICE] = compute;
    if (card_of(self) != HOST) {
        *device_slot = self;
        backend[BACKEND_NAME] = get_backend_name;
    }
    return (ggml_backend_t)backend;
}

static void make_buffer_type(void **type, void *name, Device *device, bool is_host) {
    int functions = registry.api_version == 2 ? 6 : 8;  // the last says whether it is host memory
    memcpy(type, ggml_backend_cpu_buffer_type(), (functions - !is_host) * sizeof(void *));
    type[BUFFER_TYPE_NAME] = name;
    type[functions] = device;
}

static void make_device(Device *device) {
    unsigned char card = card_of(device);
    snprintf(device->name, sizeof device->name, "CUDA%d", card);
    snprintf(device->pci_id, sizeof device->pci_id, "0000:%02x:00.0", card + 1);
    make_buffer_type(device->buffer_type, get_name, device, false);
    void *own[] = {
        [NAME] = get_name,
        [DESCRIPTION] = get_description,
        [MEMORY] = get_memory,
        [TYPE] = get_type,
        [PROPERTIES] = get_properties,
        [INIT] = init_backend,
        [BUFFER_TYPE] = get_buffer_type,
        [HOST_BUFFER_TYPE] = get_host_buffer_type,
        [SUPPORTS_OP] = always,
        [SUPPORTS_BUFFER_TYPE] = supports_buffer_type,
        [OFFLOAD_OP] = offload_op,
    };
    memcpy(device->slots, cpu_device, sizeof device->slots);
    memcpy(device->slots, own, sizeof own);
    device->slots[REGISTRY] = &registry;
}

static void take_over_the_host(void) {
    init_cpu_backend = cpu_device[INIT];
    cpu_device[INIT] = init_backend;
    ((void **)ggml_backend_cpu_buffer_type())[BUFFER_TYPE_ALLOCATE] = allocate;
    void **blas = (void **)ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_ACCEL);
    if (blas) blas[SUPPORTS_OP] = never;
}

// ggml calls this in the library that GGML_BACKEND_PATH names.
void *ggml_backend_init(void) {
    if (cpu_device) return &registry;
    cpu_device = (void **)ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    registry.api_version = *(int *)cpu_device[REGISTRY];
    void *functions[] = {get_registry_name, count_devices, get_device, get_procedure};
    memcpy(registry.functions, functions, sizeof functions);

    start_clock();
    start_memory();
    take_over_the_host();
    make_buffer_type(host_buffer_type, get_host_name, devices, true);
    for (int card = 0; card < CARD_COUNT; card++) make_device(devices + card);
    return &registry;
}

// A build whose backends are linked in would not look at GGML_BACKEND_PATH.
size_t ggml_backend_reg_count(void) {
    static bool has_looked;
    if (!has_looked) {
        has_looked = true;
        if (!cpu_device) ggml_backend_load_all();
    }
    return NEXT(ggml_backend_reg_count)();
}
