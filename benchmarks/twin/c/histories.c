// The tokens of each of the target's sequences, which also travel with a saved state.
#include "twin.h"

History *history_of(llama_seq_id sequence) {
    static History histories[MOST_SEQUENCES];
    History *history = histories + sequence % MOST_SEQUENCES;
    if (!history->tokens) history->tokens = calloc(MOST_POSITIONS, sizeof(llama_token));
    return history;
}

void remember(llama_seq_id sequence, llama_pos position, llama_token token) {
    History *history = history_of(sequence);
    history->tokens[position] = token;
    history->length = position + 1;
    history->has_changed |= position <= history->reply_start || token == TURN_START;
}

static void restore(llama_seq_id sequence, const void *tokens, int length) {
    History *history = history_of(sequence);
    memcpy(history->tokens, tokens, length * sizeof(llama_token));
    history->length = length;
    history->has_changed = true;
}

// The server's prompt cache keeps whole states. Each gets the tokens, and then their count, added
// at its end. A checkpoint is partial, and only ever goes back within its own sequence.
static size_t added_bytes(struct llama_context *handle, llama_state_seq_flags flags, int length) {
    bool is_whole = !flags && is_target(context_of(handle));
    return is_whole ? length * sizeof(llama_token) + sizeof length : 0;
}

size_t llama_state_seq_get_size_ext(struct llama_context *handle, llama_seq_id sequence,
                                    llama_state_seq_flags flags) {
    size_t added = added_bytes(handle, flags, history_of(sequence)->length);
    return NEXT(llama_state_seq_get_size_ext)(handle, sequence, flags) + added;
}

size_t llama_state_seq_get_data_ext(struct llama_context *handle, uint8_t *state, size_t size,
                                    llama_seq_id sequence, llama_state_seq_flags flags) {
    const History *history = history_of(sequence);
    size_t added = added_bytes(handle, flags, history->length);
    size_t own = NEXT(llama_state_seq_get_data_ext)(handle, state, size - added, sequence, flags);
    if (!own || !added) return own;
    memcpy(state + own, history->tokens, added - sizeof(int));
    memcpy(state + own + added - sizeof(int), &history->length, sizeof(int));
    return own + added;
}

size_t llama_state_seq_set_data_ext(struct llama_context *handle, const uint8_t *state, size_t size,
                                    llama_seq_id sequence, llama_state_seq_flags flags) {
    int length = 0;
    if (added_bytes(handle, flags, 0)) memcpy(&length, state + size - sizeof length, sizeof length);
    size_t added = added_bytes(handle, flags, length);
    size_t own = NEXT(llama_state_seq_set_data_ext)(handle, state, size - added, sequence, flags);
    if (!own || !added) return own;
    restore(sequence, state + own, length);
    return own + added;
}

size_t llama_state_seq_load_file(struct llama_context *handle, const char *path,
                                 llama_seq_id sequence, llama_token *tokens, size_t room,
                                 size_t *count) {
    size_t size = NEXT(llama_state_seq_load_file)(handle, path, sequence, tokens, room, count);
    if (size && tokens && is_target(context_of(handle))) restore(sequence, tokens, *count);
    return size;
}
