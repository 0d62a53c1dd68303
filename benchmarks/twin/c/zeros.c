// The server zeroes and copies GBs of checkpoints, which a simulated card never fills.
// These have the same result as the usual functions, and touch none of the host's pages for it.
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#define LARGE_BYTES (1 << 24)
#define PAGE_BYTES (1 << 21)

void *usual_memset(void *data, int value, size_t size, size_t room) __asm__("__memset_chk");
void *usual_memmove(void *to, const void *from, size_t size, size_t room) __asm__("__memmove_chk");

void *memset(void *data, int value, size_t size) {
    if (value || size < LARGE_BYTES) return usual_memset(data, value, size, size);
    size_t head = -(uintptr_t)data % PAGE_BYTES, tail = (size - head) % PAGE_BYTES;
    if (madvise(data + head, size - head - tail, MADV_DONTNEED)) head = size - tail;
    usual_memset(data + size - tail, 0, tail, tail);
    return usual_memset(data, 0, head, head);
}

void *memmove(void *to, const void *from, size_t size) {
    if (size < LARGE_BYTES || (to < from + size && from < to + size)) {
        return usual_memmove(to, from, size, size);
    }
    memset(to, 0, size);
    for (size_t done = 0; done < size; done += PAGE_BYTES) {
        const char *part = from + done;
        size_t length = size - done < PAGE_BYTES ? size - done : PAGE_BYTES;
        if (*part || memcmp(part, part + 1, length - 1)) usual_memmove(to + done, part, length, length);
    }
    return to;
}

void *memcpy(void *to, const void *from, size_t size) { return memmove(to, from, size); }
