// What the parts of libtwin.so offer each other. It is preloaded into llama.cpp's programs, so a
// function here with a name from llama.cpp or libc replaces that one, and NEXT gives the original.
#pragma once

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ggml-backend.h"
#include "llama.h"
#include "machine.h"

#define NEXT(name)                                                  \
    ({                                                              \
        static void *original;                                      \
        if (!original) original = dlsym(RTLD_NEXT, #name);          \
        (__typeof__(&name))original;                                \
    })

enum { HOST = -1 };  // in place of a card's index

// Chance. Every draw is a function of its key, so a run can be repeated.

static inline uint64_t mix(uint64_t key) {
    key = (key ^ key >> 31) * 0x9e3779b97f4a7c15u + 1;
    key = (key ^ key >> 29) * 0xbf58476d1ce4e5b9u;
    return key ^ key >> 32;
}

static inline double uniform(uint64_t key, double low, double high) {
    return low + (high - low) * (mix(key) >> 11) / 0x1p53;
}

static inline double normal(uint64_t key) {
    return sqrt(-2 * log(1 - uniform(key, 0, 1))) * cos(uniform(mix(key), 0, 2 * M_PI));
}

// clock.c
void start_clock(void);
void charge_work(double seconds);  // slowed by this launch's noise, and by heat
void charge_transfer(double seconds);
void pay(void);

// device.c
void **slot_holding(void *object, const void *value);
int card_of(const void *device);

// memory.c
void start_memory(void);
void take_ram(double bytes);
void describe_memory(int card, size_t *free_bytes, size_t *total_bytes);
ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size);
void need_scratch(int card, double bytes);
double spilled_share(int card);

// loading.c
extern bool weights_are_pinned;

// costs.c
void use_threads(int count);
int64_t tokens_of(const struct ggml_tensor *node);
enum ggml_status compute(ggml_backend_t backend, struct ggml_cgraph *graph);

// replies.c
typedef enum { FIXED, COPIED, EASY, HARD } Kind;  // how predictable a token is

typedef struct {
    llama_token token;
    Kind kind;
    double ease;   // of the whole reply, in standard deviations
    uint64_t key;  // for draws about this token
} Word;

typedef struct {
    llama_token *tokens;
    int length;
    bool has_changed;  // before the reply's start, since the reply was composed
    int reply_start;
} History;

void read_vocabulary(const struct llama_vocab *vocabulary);
llama_token any_word(uint64_t key);
Word word_at(llama_seq_id sequence, llama_pos position);

// histories.c
enum { MOST_SEQUENCES = 64, MOST_POSITIONS = 1 << 20 };
History *history_of(llama_seq_id sequence);
void remember(llama_seq_id sequence, llama_pos position, llama_token token);

// batches.c
typedef struct {
    llama_token token;
    llama_pos position;
    llama_seq_id sequence;
    bool wants_logits;
} Entry;

typedef struct {
    struct llama_context *handle;
    enum ggml_type key_type, value_type;
    int lookahead;       // an entry's logits are for the token this far after it
    double misses;       // a drafter's wrong guesses, against an MTP head's
    double divergence;   // of its quant from the unquantized model
    Entry *entries;      // of its latest batch
    int entry_count;
} Context;

Context *context_of(const struct llama_context *handle);
bool is_target(const Context *context);

// logits.c
void begin_round(llama_seq_id sequence);
void write_scored_logits(const Context *context);
