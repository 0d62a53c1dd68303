// The logits that nothing computed: a choice between the scripted token and its rivals.
//
// The target is less sure of a hard word, so llama.cpp's own sampler takes a rival more often at
// a higher temperature, and the draft is then refused. A drafter guesses right by chance.
#include "twin.h"

#define SURE 30.0f
#define SAMPLING_SECONDS 0.0001
#define FADING 0.985  // each further guess of a round is a little less likely to be right
#define MOST_DOUBT 0.89  // any more, and its first guess would not be its likeliest
#define CACHE_ERROR_DEPTH 4096.0

enum { GUESSES = 10 };  // llama.cpp weighs this many of a drafter's candidates

typedef struct {
    uint32_t count;
    llama_token tokens[GUESSES];
    float logits[GUESSES];
} Choice;

static const struct {
    double least_lead, most_lead;  // of the scripted token's logit over its rival's
    double misses;                 // how often an MTP head guesses wrong
} kinds[] = {
    [FIXED] = {SURE, SURE, 0.01},
    [COPIED] = {4, 20, 0.03},
    [EASY] = {1.5, 7, 0.4 * WORD_MISSES},
    [HARD] = {0.1, 2.5, 1.6 * WORD_MISSES},
};
static const double key_errors[GGML_TYPE_COUNT] = KEY_ERRORS;
static const double value_errors[GGML_TYPE_COUNT] = VALUE_ERRORS;

static llama_pos first_guess[MOST_SEQUENCES];  // of this round; 0 before it
static Choice latest;

void begin_round(llama_seq_id sequence) { first_guess[sequence % MOST_SEQUENCES] = 0; }

static Choice choice_of_target(Word word) {
    double lead = uniform(word.key + 1, kinds[word.kind].least_lead, kinds[word.kind].most_lead);
    return (Choice){2, {word.token, any_word(word.key + 2)}, {SURE, SURE - lead}};
}

// A drafter is right as often as it is confident, so a p-min has something to go by.
static Choice choice_of_drafter(const Context *drafter, Word word, int depth) {
    double misses = kinds[word.kind].misses * drafter->misses * exp(-PROMPT_SPREAD * word.ease);
    misses = 1 - (1 - fmin(misses, MOST_DOUBT - 0.1)) * pow(FADING, depth);
    double doubt = MOST_DOUBT * pow(uniform(word.key + 3, 0, 1), fmax(MOST_DOUBT / misses - 1, 0));
    Choice choice = {GUESSES};
    for (int i = 0; i < GUESSES; i++) {
        choice.tokens[i] = any_word(word.key + 5 + i);
        choice.logits[i] = log(i ? doubt / (GUESSES - 1) + 1e-9 : 1 - doubt);
    }
    if (uniform(word.key + 4, 0, 1) >= doubt) choice.tokens[0] = word.token;
    return choice;
}

// llama.cpp's samplers ask first for what a device has sampled. Answering with a few candidates
// spares the host a pass over the whole vocabulary for every token.
float *llama_get_sampled_logits_ith(struct llama_context *handle, int32_t index) {
    const Context *context = context_of(handle);
    Entry entry = context->entries[index < 0 ? context->entry_count + index : index];
    llama_pos position = entry.position + context->lookahead;
    Word word = word_at(entry.sequence, position);
    if (is_target(context)) {
        latest = choice_of_target(word);
    } else {
        llama_pos *first = first_guess + entry.sequence % MOST_SEQUENCES;
        if (!*first) *first = position;
        latest = choice_of_drafter(context, word, position - *first);
    }
    charge_work(SAMPLING_SECONDS);
    return latest.logits;
}

llama_token *llama_get_sampled_candidates_ith(struct llama_context *handle, int32_t index) {
    return latest.tokens;
}

uint32_t llama_get_sampled_logits_count_ith(struct llama_context *handle, int32_t index) {
    return latest.count;
}

// Real sampling on the device would pass these logits by.
bool llama_set_sampler(struct llama_context *handle, llama_seq_id sequence,
                       struct llama_sampler *sampler) {
    return !sampler;
}

// Between two even tokens, moving one logit by x gives a KL divergence of x^2 / 8. Each source of
// error has its own signs, so errors add up, and one that both sides share cancels.
static double error(double divergence, uint64_t key) {
    return sqrt(8 * divergence) * (mix(key) & 1 ? 1 : -1);
}

// llama-perplexity reads whole rows. A cache's error grows with the root of the depth.
void write_scored_logits(const Context *context) {
    int size = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context->handle)));
    for (int i = 0; i < context->entry_count; i++) {
        Entry entry = context->entries[i];
        if (!entry.wants_logits) continue;
        uint64_t key = mix(mix(entry.position) + entry.token);
        double growth = sqrt(entry.position / CACHE_ERROR_DEPTH);
        double moved = error(context->divergence, key + (uint64_t)(1e9 * context->divergence));
        moved += error(key_errors[context->key_type] * growth, key + context->key_type);
        moved += error(value_errors[context->value_type] * growth, key - 1 - context->value_type);
        float *logits = llama_get_logits_ith(context->handle, i);
        memset(logits, 0, size * sizeof *logits);
        logits[any_word(key)] = SURE;
        logits[any_word(key + 1)] = SURE + moved;
    }
}
