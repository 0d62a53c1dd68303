// Follows llama.cpp's contexts, and the batches that each is given.
#include <errno.h>

#include "twin.h"

enum { MOST_CONTEXTS = 8, MOST_ENTRIES = 1 << 16 };

// The first is the target's, and any other is a drafter's.
static Context contexts[MOST_CONTEXTS];

Context *context_of(const struct llama_context *handle) {
    for (Context *context = contexts; context < contexts + MOST_CONTEXTS; context++) {
        if (context->handle == handle) return context;
    }
    fputs("twin: too many contexts\n", stderr);
    abort();
}

bool is_target(const Context *context) { return context == contexts; }

static double stated(const struct llama_model *model, const char *key) {
    char text[32];
    if (llama_model_meta_val_str(model, key, text, sizeof text) > 0) return atof(text);
    fputs("twin: only a hollow model can run here\n", stderr);
    exit(1);
}

struct llama_context *llama_init_from_model(struct llama_model *model,
                                            struct llama_context_params params) {
    struct llama_context *handle = NEXT(llama_init_from_model)(model, params);
    if (!handle) return NULL;
    *context_of(NULL) = (Context){
        .handle = handle,
        .key_type = params.type_k,
        .value_type = params.type_v,
        .lookahead = stated(model, "twin.lookahead"),
        .misses = stated(model, "twin.misses"),
        .divergence = stated(model, "twin.divergence"),
        .entries = calloc(MOST_ENTRIES, sizeof(Entry)),
    };
    return handle;
}

void llama_free(struct llama_context *handle) {
    if (handle) {
        Context *context = context_of(handle);
        free(context->entries);
        *context = (Context){0};
    }
    NEXT(llama_free)(handle);
}

// A batch of another length than the last needs a new graph.
static void begin_batch(struct llama_context *handle, int count) {
    Context *context = context_of(handle);
    if (is_target(context) && count != context->entry_count) charge_work(RESHAPING_SECONDS);
    context->entry_count = count;
    use_threads(count > 1 ? llama_n_threads_batch(handle) : llama_n_threads(handle));
}

static void end_batch(struct llama_context *handle, int32_t status) {
    Context *context = context_of(handle);
    if (is_target(context) && status == 0) {
        read_vocabulary(llama_model_get_vocab(llama_get_model(handle)));
        for (int i = 0; i < context->entry_count; i++) {
            Entry entry = context->entries[i];
            remember(entry.sequence, entry.position, entry.token);
            begin_round(entry.sequence);
        }
        if (strstr(program_invocation_short_name, "perplexity")) write_scored_logits(context);
    }
    pay();
}

int32_t llama_decode(struct llama_context *handle, struct llama_batch batch) {
    Entry *entries = context_of(handle)->entries;
    for (int i = 0; i < batch.n_tokens; i++) {
        entries[i] = (Entry){
            .token = batch.token ? batch.token[i] : 0,
            .position = batch.pos ? batch.pos[i] : i,
            .sequence = batch.seq_id ? batch.seq_id[i][0] : 0,
            .wants_logits = batch.logits && batch.logits[i],
        };
    }
    begin_batch(handle, batch.n_tokens);
    int32_t status = NEXT(llama_decode)(handle, batch);
    end_batch(handle, status);
    return status;
}

#if HAS_OPAQUE_BATCHES
// Newer builds fill an opaque batch, always just before they process it.
static Entry filled[MOST_ENTRIES];
static int filled_count;

void llama_batch_ext_clear(struct llama_batch_ext *batch) {
    filled_count = 0;
    NEXT(llama_batch_ext_clear)(batch);
}

int32_t llama_batch_ext_add_token(struct llama_batch_ext *batch, llama_seq_id sequence,
                                  llama_token token) {
    int32_t index = NEXT(llama_batch_ext_add_token)(batch, sequence, token);
    if (index >= 0) {
        filled[index] = (Entry){.token = token, .sequence = sequence};
        filled_count = index + 1;
    }
    return index;
}

bool llama_batch_ext_set_pos(struct llama_batch_ext *batch, int32_t index, const llama_pos *at) {
    filled[index].position = *at;
    return NEXT(llama_batch_ext_set_pos)(batch, index, at);
}

bool llama_batch_ext_set_output_logits(struct llama_batch_ext *batch, int32_t index, bool value) {
    filled[index].wants_logits = value;
    return NEXT(llama_batch_ext_set_output_logits)(batch, index, value);
}

int32_t llama_process(struct llama_context *handle, enum llama_process_type type,
                      struct llama_batch_ext *batch) {
    memcpy(context_of(handle)->entries, filled, filled_count * sizeof *filled);
    begin_batch(handle, filled_count);
    int32_t status = NEXT(llama_process)(handle, type, batch);
    end_batch(handle, status);
    return status;
}
#endif
