// Buffers that are counted and never filled. Each is address space that nothing touches.
#include <sys/mman.h>

#include "twin.h"

#define PAGE_BYTES (2 * MIB)   // the driver hands out whole pages
#define SMALL_BYTES (1 << 16)  // a larger read leaves its destination as it was

enum { FREE, GET_BASE, INIT_TENSOR, MEMSET_TENSOR, SET_TENSOR, GET_TENSOR };

static Holder *mine;
static double others_bytes[MOST_CARDS], scratch_bytes[MOST_CARDS];
static double host_bytes;
static int clear_slot;  // `copy` is the one before it

void start_memory(void) {
    mine = claim_holder();
    memset(machine()->peak_bytes, 0, sizeof machine()->peak_bytes);
    machine()->pool_bytes = 0;
    // `clear` is the last function that a buffer of the CPU's has.
    ggml_backend_buffer_t sample = ggml_backend_cpu_buffer_from_ptr(machine(), 1);
    void **slot = slot_holding(sample, ggml_backend_buffer_get_type(sample)) - 1;
    while (!*slot) slot--;
    clear_slot = slot - (void **)sample;
    ggml_backend_buffer_free(sample);
}

static double excess_bytes(int card) {
    return desktop_bytes(card) + others_bytes[card] + mine->bytes[card] - cards[card].mib * MIB;
}

void take_ram(double bytes) {
    host_bytes += bytes;
    machine()->pool_bytes = fmax(machine()->pool_bytes, host_bytes + mine->bytes[0]);
    machine()->most_pool_bytes = fmax(machine()->most_pool_bytes, machine()->pool_bytes);
}

// The first use of a card also costs the driver's own share, which no log shows.
static bool take(int card, double bytes) {
    if (!mine->bytes[card]) mine->bytes[card] = round(DRIVER_MIB) * MIB;
    others_bytes[card] = held_bytes(card) - mine->bytes[card];
    if (bytes > 0 && excess_bytes(card) + bytes > SPILL_MIB * MIB) return false;
    mine->bytes[card] += bytes;
    machine()->peak_bytes[card] = fmax(machine()->peak_bytes[card], mine->bytes[card]);
    take_ram(0);
    return true;
}

static double in_pages(double bytes) { return ceil(bytes / PAGE_BYTES) * PAGE_BYTES; }

double spilled_share(int card) { return fmax(excess_bytes(card), 0) / mine->bytes[card]; }

void describe_memory(int card, size_t *free_bytes, size_t *total_bytes) {
    take(card, 0);
    *total_bytes = cards[card].mib * MIB;
    *free_bytes = fmax(-excess_bytes(card), 0);
}

// Kernels keep a pool outside every buffer. It only grows, and running out is fatal.
void need_scratch(int card, double bytes) {
    double needed = in_pages(WORKSPACE_MIB * MIB + bytes);
    if (needed <= scratch_bytes[card]) return;
    if (!take(card, needed - scratch_bytes[card])) {
        fputs("CUDA error: out of memory\n", stderr);
        abort();
    }
    scratch_bytes[card] = needed;
}

static void release(ggml_backend_buffer_t buffer) {
    size_t size = ggml_backend_buffer_get_size(buffer);
    int card = card_of(ggml_backend_buffer_get_type(buffer));
    if (size) munmap(ggml_backend_buffer_get_base(buffer), size);
    if (card != HOST) take(card, -in_pages(size));
    else take_ram(-(double)size);
}

// Weights are charged elsewhere: by loading.c, and by costs.c when a batch borrows them from RAM.
static void set_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, const void *data,
                       size_t offset, size_t size) {
    if (ggml_backend_buffer_get_usage(buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS) return;
    if (!strstr(tensor->name, ".weight")) charge_transfer(size / (PCIE_GB_PER_SECOND * 1e9));
}

static void get_tensor(ggml_backend_buffer_t buffer, const struct ggml_tensor *tensor, void *data,
                       size_t offset, size_t size) {
    if (size < SMALL_BYTES) memset(data, 0, size);
    charge_transfer(size / (PCIE_GB_PER_SECOND * 1e9));
}

static bool copy_tensor(ggml_backend_buffer_t buffer, const struct ggml_tensor *source,
                        struct ggml_tensor *destination) {
    if (source->buffer && ggml_backend_buffer_get_type(source->buffer) !=
                              ggml_backend_buffer_get_type(buffer)) {
        set_tensor(buffer, destination, NULL, 0, ggml_nbytes(source));
    }
    return true;
}

static void do_nothing(void) {}

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size) {
    int card = card_of(type);
    if (card != HOST && !take(card, in_pages(size))) {
        fprintf(stderr,
                "ggml_backend_cuda_buffer_type_alloc_buffer: allocating %.2f MiB on device %d: "
                "cudaMalloc failed: out of memory\n",
                size / MIB, card);
        return NULL;
    }
    if (card == HOST) take_ram(size);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *base = mmap(NULL, size ?: 1, PROT_READ | PROT_WRITE, flags, -1, 0);
    ggml_backend_buffer_t buffer = ggml_backend_cpu_buffer_from_ptr(base, size);
    *slot_holding(buffer, ggml_backend_buffer_get_type(buffer)) = type;
    void **slots = (void **)buffer;
    slots[FREE] = release;
    slots[clear_slot] = do_nothing;
    if (card != HOST) {
        slots[MEMSET_TENSOR] = do_nothing;
        slots[SET_TENSOR] = set_tensor;
        slots[GET_TENSOR] = get_tensor;
        slots[clear_slot - 1] = copy_tensor;
    }
    return buffer;
}
