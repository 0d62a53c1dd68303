// A hollow model's file is sparse. Loading it is charged as if it were read, and nothing is read.
#include <dlfcn.h>
#include <sys/mman.h>

#include "twin.h"

#define WEIGHTS_BYTES (1.5 * MIB)  // nothing in a header is read in so large a piece

bool weights_are_pinned;  // as after --no-mmap
static bool is_loading, is_mapped = true;

struct llama_model *llama_model_load_from_file(const char *path, struct llama_model_params params) {
    is_loading = true;
#if !HAS_OPAQUE_BATCHES
    is_mapped = params.use_mmap;
#endif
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

// With --no-mmap, build 9222 clears a buffer for each tensor byte by byte, which takes the host
// longer than the disk that is charged for. This is llama_model_loader::load_all_data.
#define LOAD_ALL_DATA \
    "_ZN18llama_model_loader13load_all_dataEP12ggml_contextRSt13unordered_mapIjP19ggml_backen" \
    "d_bufferSt4hashIjESt8equal_toIjESaISt4pairIKjS4_EEEPSt6vectorISt10unique_ptrI11llama_mlo" \
    "ckSt14default_deleteISH_EESaISK_EEPFbfPvESO_"

typedef bool Load(void *, void *, void *, void *, void *, void *);
Load load_all_data __asm__(LOAD_ALL_DATA);

bool load_all_data(void *loader, void *context, void *buffers, void *locks, void *tell, void *data) {
    if (!is_mapped) return weights_are_pinned = true;
    struct ggml_tensor *tensor = ggml_get_first_tensor(context);
    for (; tensor; tensor = ggml_get_next_tensor(context, tensor)) {
        if (!tensor->buffer) take_ram(ggml_nbytes(tensor));  // it will be read where it is mapped
    }
    Load *usual = dlsym(RTLD_NEXT, LOAD_ALL_DATA);
    return usual(loader, context, buffers, locks, tell, data);
}
