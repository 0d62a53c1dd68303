// What a hollow model says. A reply depends on the last message, and on the tools on offer.
//
// If the template has opened a thought, the reply thinks first. If the message holds a code fence,
// the reply copies the code with edits; otherwise it is random words, with a quotation here and
// there. With tools on offer, most replies fill in one of the forms that template.jinja lists.
#include <ctype.h>

#include "twin.h"

#define ROLE_TOKENS 4  // "<|im_start|>", "ass", "istant", "\n"
#define QUOTING_SHARE 0.15  // of the stretches of new words, those that end in a quotation
enum { MOST_REPLY_TOKENS = 1 << 14, MOST_FORMS = 64, SEED_TOKENS = 16 };

typedef struct {
    const llama_token *start, *end;
} Span;

typedef struct {
    uint64_t seed, draws;
    Span message, code;
    int length;
    llama_token tokens[MOST_REPLY_TOKENS];
    Kind kinds[MOST_REPLY_TOKENS];
} Reply;

static llama_token *words, newline;
static int word_count;
static bool *is_fence;

// A word is a space, which the tokenizer spells "Ġ", and three small letters or more.
static bool is_word(const char *text) {
    if (strncmp(text, "Ġ", strlen("Ġ"))) return false;
    const char *first = text + strlen("Ġ"), *letter = first;
    while (islower((unsigned char)*letter)) letter++;
    return !*letter && letter - first >= 3;
}

void read_vocabulary(const struct llama_vocab *vocabulary) {
    if (words) return;
    int size = llama_vocab_n_tokens(vocabulary);
    words = calloc(size, sizeof *words);
    is_fence = calloc(size, sizeof *is_fence);
    for (llama_token token = 0; token < size; token++) {
        const char *text = llama_vocab_get_text(vocabulary, token);
        is_fence[token] = strstr(text, "```");
        if (is_word(text)) words[word_count++] = token;
        if (!strcmp(text, "Ċ")) newline = token;
    }
}

llama_token any_word(uint64_t key) { return words[mix(key) % word_count]; }

static uint64_t draw(Reply *reply) { return mix(reply->seed + ++reply->draws); }

static int between(Reply *reply, int low, int high) { return low + draw(reply) % (high - low + 1); }

static bool happens(Reply *reply, double chance) { return uniform(draw(reply), 0, 1) < chance; }

static void say(Reply *reply, llama_token token, Kind kind) {
    if (reply->length == MOST_REPLY_TOKENS) return;
    reply->kinds[reply->length] = kind;
    reply->tokens[reply->length++] = token;
}

static void quote(Reply *reply) {
    int count = between(reply, 2, 9);
    int room = reply->message.end - reply->message.start - count;
    if (room < 1) return;
    const llama_token *start = reply->message.start + draw(reply) % room;
    for (const llama_token *at = start; at < start + count; at++) {
        if (*at > TURN_END && *at < THINK) say(reply, *at, at == start ? HARD : EASY);
    }
}

// New words come in stretches that are easy or hard to guess, so drafts are accepted in runs.
static void invent(Reply *reply, int low, int high) {
    int end = fmin(reply->length + between(reply, low, high), MOST_REPLY_TOKENS);
    while (reply->length < end) {
        Kind kind = happens(reply, 0.5) ? EASY : HARD;
        do say(reply, any_word(draw(reply)), kind);
        while (reply->length < end && !happens(reply, 1.0 / RUN_TOKENS));
        if (reply->length < end && happens(reply, QUOTING_SHARE)) quote(reply);
    }
}

static void edit(Reply *reply) {
    int spacing = (int[]){10, 25, 60, 150}[between(reply, 0, 3)];
    for (const llama_token *at = reply->code.start; at < reply->code.end; at++) {
        say(reply, *at, COPIED);
        if (!happens(reply, 1.0 / spacing)) continue;
        invent(reply, 1, 8);
        at += between(reply, 0, 3);
    }
}

static void think(Reply *reply) {
    say(reply, THINK, FIXED);
    say(reply, newline, FIXED);
    invent(reply, 30, THINKING_TOKENS);
    say(reply, newline, FIXED);
    say(reply, THINK_END, FIXED);
    say(reply, newline, FIXED);
    say(reply, newline, FIXED);
}

// The form's last blank takes the edited code, if there is any.
static void call_tool(Reply *reply, Span form) {
    const llama_token *last_blank = form.end;
    while (last_blank > form.start && *--last_blank != BLANK) {}
    for (const llama_token *at = form.start; at < form.end; at++) {
        if (*at != BLANK) say(reply, *at, FIXED);
        else if (at == last_blank && reply->code.start) edit(reply);
        else invent(reply, 2, 6);
    }
}

static void answer(Reply *reply) {
    if (!reply->code.start) return invent(reply, 120, 400);
    invent(reply, 5, 25);
    say(reply, newline, FIXED);
    edit(reply);
    say(reply, newline, FIXED);
    invent(reply, 10, 50);
}

// The forms stand in the first turn.
static int find_forms(Span prompt, Span *forms) {
    int count = 0;
    const llama_token *start = NULL;
    for (const llama_token *at = prompt.start; at < prompt.end && *at != TURN_END; at++) {
        if (*at == CALL) start = at;
        if (*at == CALL_END && start && count < MOST_FORMS) forms[count++] = (Span){start, at + 1};
    }
    return count;
}

static void compose(Reply *reply, Span prompt, bool is_thinking) {
    reply->seed = reply->draws = reply->length = 0;
    reply->code = (Span){NULL, NULL};
    const llama_token *at = prompt.end - 1;
    for (; at > prompt.start && *at != TURN_START; at--) {
        reply->seed = mix(reply->seed + *at);
        if (is_fence[*at]) reply->code = (Span){at, reply->code.end ?: at + 1};
    }
    reply->message = (Span){at, prompt.end};

    if (is_thinking) think(reply);
    Span forms[MOST_FORMS];
    int form_count = find_forms(prompt, forms);
    if (form_count && happens(reply, TOOL_SHARE)) call_tool(reply, forms[draw(reply) % form_count]);
    else answer(reply);
}

// A prompt that is no chat is continued with words, without end.
static Word continuation(const History *history, llama_pos position) {
    uint64_t seed = 0;
    for (int i = 0; i < SEED_TOKENS && i < position; i++) seed = mix(seed + history->tokens[i]);
    uint64_t key = mix(seed + position);
    return (Word){any_word(key), mix(seed - position / (int)RUN_TOKENS) % 2 ? EASY : HARD, 0, key};
}

Word word_at(llama_seq_id sequence, llama_pos position) {
    static Reply replies[MOST_SEQUENCES];
    Reply *reply = replies + sequence % MOST_SEQUENCES;
    History *history = history_of(sequence);
    if (history->has_changed) {
        int turn = fmin(position, history->length) - 1;  // a draft may have opened a turn after it
        while (turn > 0 && history->tokens[turn] != TURN_START) turn--;
        int start = history->reply_start = turn > 0 ? turn + ROLE_TOKENS : 0;
        bool is_thinking = start < history->length && history->tokens[start] == THINK;
        if (start) compose(reply, (Span){history->tokens, history->tokens + turn}, is_thinking);
        history->has_changed = false;
    }
    int index = position - history->reply_start;
    if (!history->reply_start || index < 0) return continuation(history, position);
    uint64_t key = mix(reply->seed - index);
    if (index >= reply->length) return (Word){TURN_END, FIXED, 0, key};
    return (Word){reply->tokens[index], reply->kinds[index], normal(reply->seed), key};
}
