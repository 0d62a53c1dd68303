// What a graph would cost on the twin's hardware. Nothing is computed.
#include "twin.h"

#define GRAPH_SECONDS 30e-6
#define KERNEL_SECONDS 1e-6
#define BARRIER_SECONDS 3e-6       // the host's threads meet after each operation
#define HOST_DECODING 2            // unpacking a quant costs a processor this many times as much
#define THREAD_SCALING 0.8         // the power of the threads by which reading speeds up
#define EXPERT_ARITHMETIC 3        // many small products are less efficient than one large one
#define ATTENTION_ARITHMETIC 6     // operations for each query value and position
#define MOST_VECTOR_QUERIES 2      // past this, a quantized cache is first widened to F16
#define LEAST_SPILLED_SHARE 0.055  // the driver evicts more than is missing

typedef struct {
    double bytes, operations, borrowed_bytes, scratch_bytes;
} Work;

static const double batch_steps[] = BATCH_STEPS;
static const double weight_decoding[GGML_TYPE_COUNT] = WEIGHT_DECODING;
static const double cache_decoding[GGML_TYPE_COUNT] = CACHE_DECODING;
enum { MOST_VECTOR_TOKENS = sizeof batch_steps / sizeof *batch_steps };

static int threads = CORES;

void use_threads(int count) { threads = count; }

static double values_in(const struct ggml_tensor *tensor) {
    return (double)tensor->ne[0] * tensor->ne[1] * tensor->ne[2] * tensor->ne[3];
}

static double bytes_in(const struct ggml_tensor *tensor) {
    static double value_bytes[GGML_TYPE_COUNT];
    enum ggml_type type = tensor->type;
    if (!value_bytes[type]) value_bytes[type] = (double)ggml_type_size(type) / ggml_blck_size(type);
    return values_in(tensor) * value_bytes[type];
}

int64_t tokens_of(const struct ggml_tensor *node) {
    switch (node->op) {
        case GGML_OP_GET_ROWS: return 0;
        case GGML_OP_MUL_MAT: return node->ne[1];
        case GGML_OP_MUL_MAT_ID:
        case GGML_OP_ROPE: return node->ne[2];
        default: return ggml_nrows(node);
    }
}

// On a card, a short batch takes a kernel of its own for each length, and a longer one is padded
// to whole tiles. So the cost rises in steps, and may even fall.
static void shape_batch(Work *work, double tokens, double *reads) {
    if (tokens <= MOST_VECTOR_TOKENS) {
        *reads *= batch_steps[(int)tokens - 1];
        work->operations = 0;
    } else {
        *reads *= TILE_READS;
        work->operations *= ceil(tokens / TILE_TOKENS) * TILE_TOKENS / tokens;
    }
}

static Work product(const struct ggml_tensor *node, bool on_card) {
    const struct ggml_tensor *matrix = node->src[0];
    Work work = {2 * bytes_in(node), 2 * values_in(node) * matrix->ne[0]};
    const char *suffix = strstr(matrix->name, ".weight");
    double bytes = bytes_in(matrix);
    double reads = 1 + weight_decoding[matrix->type] * (on_card ? 1 : HOST_DECODING);
    if (node->op == GGML_OP_MUL_MAT_ID) {  // only the experts that some token chose
        bytes *= 1 - pow(1 - (double)node->ne[1] / matrix->ne[2], tokens_of(node));
        work.operations *= EXPERT_ARITHMETIC;
    } else if (on_card && suffix) {
        shape_batch(&work, ggml_nrows(node), &reads);
    }
    work.bytes += bytes * reads;
    if (suffix && strchr(suffix, '#')) work.borrowed_bytes = bytes;  // a copy, for this batch alone
    return work;
}

static Work attention(const struct ggml_tensor *node, bool on_card) {
    const struct ggml_tensor *queries = node->src[0], *keys = node->src[1], *values = node->src[2];
    Work work = {2 * bytes_in(node), ATTENTION_ARITHMETIC * values_in(queries) * keys->ne[1]};
    bool is_quantized = ggml_is_quantized(keys->type) || ggml_is_quantized(values->type);
    bool has_kernel = keys->type == values->type && cache_decoding[keys->type] > 0;
    if (on_card && is_quantized && (!has_kernel || queries->ne[1] > MOST_VECTOR_QUERIES)) {
        work.scratch_bytes = sizeof(ggml_fp16_t) * (values_in(keys) + values_in(values));
        work.bytes += bytes_in(keys) + bytes_in(values) + 2 * work.scratch_bytes;
    } else {
        work.bytes += bytes_in(keys) * (1 + cache_decoding[keys->type]);
        work.bytes += bytes_in(values) * (1 + cache_decoding[values->type]);
    }
    return work;
}

static Work work_of(const struct ggml_tensor *node, bool on_card) {
    switch (node->op) {
        case GGML_OP_MUL_MAT:
        case GGML_OP_MUL_MAT_ID: return product(node, on_card);
        case GGML_OP_FLASH_ATTN_EXT: return attention(node, on_card);
        case GGML_OP_SET_ROWS: return (Work){2 * bytes_in(node->src[0])};
        default: return (Work){2 * bytes_in(node)};
    }
}

static bool is_free(const struct ggml_tensor *node) {
    switch (node->op) {
        case GGML_OP_NONE:
        case GGML_OP_VIEW:
        case GGML_OP_RESHAPE:
        case GGML_OP_PERMUTE:
        case GGML_OP_TRANSPOSE: return true;
        default: return !values_in(node);
    }
}

static double seconds_on_card(struct ggml_cgraph *graph, int card) {
    double bus = PCIE_GB_PER_SECOND * 1e9, spilled = spilled_share(card);
    double byte_seconds = 1 / (cards[card].gb_per_second * 1e9);
    if (spilled > 0) byte_seconds += fmax(spilled, LEAST_SPILLED_SHARE) / bus;
    double borrowing = bus * (weights_are_pinned ? 1 : PAGEABLE_SHARE);

    double seconds = 0, scratch_bytes = 0;
    struct ggml_tensor **nodes = ggml_graph_nodes(graph);
    for (int i = 0, count = ggml_graph_n_nodes(graph); i < count; i++) {
        if (is_free(nodes[i])) continue;
        Work work = work_of(nodes[i], true);
        seconds += KERNEL_SECONDS + work.bytes * byte_seconds + work.borrowed_bytes / borrowing;
        seconds += work.operations / (cards[card].tflops * 1e12);
        scratch_bytes = fmax(scratch_bytes, work.scratch_bytes);
    }
    need_scratch(card, scratch_bytes);
    return seconds;
}

// A few threads fill the memory bus, and more only get in each other's way. Arithmetic gains from
// every core. More threads than cores must wait for each other.
static double seconds_on_host(struct ggml_cgraph *graph) {
    double crowd = fmax(threads - BEST_THREADS, 0) / fmax(CORES - BEST_THREADS, 1);
    double bus_share = pow(fmin(threads, BEST_THREADS) / BEST_THREADS, THREAD_SCALING);
    bus_share /= 1 + CROWDING * crowd;
    double core_share = fmin(threads, CORES) / CORES;

    double seconds = 0;
    struct ggml_tensor **nodes = ggml_graph_nodes(graph);
    for (int i = 0, count = ggml_graph_n_nodes(graph); i < count; i++) {
        struct ggml_tensor *node = nodes[i];
        if (is_free(node)) continue;
        Work work = work_of(node, false);
        seconds += BARRIER_SECONDS + fmax(work.bytes / (RAM_GB_PER_SECOND * 1e9 * bus_share),
                                          work.operations / (HOST_TFLOPS * 1e12 * core_share));
        // ggml reads the chosen experts' numbers back, so they must be valid.
        bool holds_numbers = node->type == GGML_TYPE_I32 && !node->view_src && node->data;
        if (holds_numbers) memset(node->data, 0, ggml_nbytes(node));
    }
    return seconds * fmax(1, (double)threads / CORES);
}

enum ggml_status compute(ggml_backend_t backend, struct ggml_cgraph *graph) {
    int card = card_of(ggml_backend_get_device(backend));
    charge_work(GRAPH_SECONDS);
    charge_work(card == HOST ? seconds_on_host(graph) : seconds_on_card(graph, card));
    return GGML_STATUS_SUCCESS;
}
