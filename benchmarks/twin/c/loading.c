// A hollow model's file is sparse. Loading it is charged as if it were read, and nothing is read.
#include <sys/mman.h>

#include "twin.h"

#define WEIGHTS_BYTES (1.5 * MIB)  // nothing in a header is read in so large a piece

bool weights_are_pinned;  // as after --no-mmap
static bool is_loading;

struct llama_model *llama_model_load_from_file(const char *path, struct llama_model_params params) {
    is_loading = true;
    struct llama_model *model = NEXT(llama_model_load_from_file)(path, params);
    is_loading = false;
    if (model && !params.no_alloc && !params.vocab_only) {
        charge_transfer(llama_model_size(model) / (DISK_GB_PER_SECOND * 1e9));
        pay();
    }
    return model;
}

void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
    return NEXT(mmap)(address, size, protection, flags & ~MAP_POPULATE, file, offset);
}

int posix_madvise(void *address, size_t size, int advice) { return 0; }

size_t fread(void *destination, size_t size, size_t count, FILE *file) {
    if (!is_loading || size * count < WEIGHTS_BYTES) {
        return NEXT(fread)(destination, size, count, file);
    }
    weights_are_pinned = true;
    return fseek(file, size * count, SEEK_CUR) ? 0 : count;
}
