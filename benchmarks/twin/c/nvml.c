// Stands in for NVIDIA's libnvidia-ml.so.1, and reports what the twin's processes hold.
// A machine that spills acts as Windows does, where a process's own use is not told.
#include <math.h>
#include <stdio.h>

#include "machine.h"

enum { SUCCESS = 0, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7 };
#define NOT_AVAILABLE UINT64_MAX

typedef long Handle;  // a card's index, plus 1
typedef struct { char legacy_id[16]; unsigned numbers[5]; char bus_id[32]; } PciInfo;
typedef struct { uint64_t total, free, used; } Memory;
typedef struct { unsigned version; uint64_t total, reserved, free, used; } MemoryV2;
typedef struct { unsigned pid; uint64_t used; unsigned gpu_instance, compute_instance; } Process;

int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }

int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = CARD_COUNT;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *handle) {
    *handle = index + 1;
    return SUCCESS;
}

int nvmlDeviceGetName(Handle handle, char *name, unsigned length) {
    snprintf(name, length, "Twin GPU");
    return SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(Handle handle, PciInfo *info) {
    snprintf(info->bus_id, sizeof info->bus_id, "00000000:%02x:00.0", (unsigned char)handle);
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(Handle handle, Memory *memory) {
    if (POOL_MIB) return NOT_SUPPORTED;  // as on a DGX Spark
    int card = handle - 1;
    uint64_t total = cards[card].mib * MIB;
    uint64_t used = fmin(desktop_bytes(card) + held_bytes(card), total);
    *memory = (Memory){total, total - used, used};
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(Handle handle, MemoryV2 *memory) {
    Memory plain;
    if (nvmlDeviceGetMemoryInfo(handle, &plain)) return NOT_SUPPORTED;
    *memory = (MemoryV2){memory->version, plain.total, 0, plain.free, plain.used};
    return SUCCESS;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(Handle handle, unsigned *count, Process *found) {
    *count = 0;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Handle handle, unsigned *count, Process *found) {
    unsigned room = found ? *count : 0;
    *count = 0;
    for (int i = 0; i < MOST_HOLDERS; i++) {
        Holder holder = machine()->holders[i];
        uint64_t used = holder.bytes[handle - 1];
        if (!used || !is_alive(&holder)) continue;
        if (*count < room) found[*count] = (Process){holder.pid, SPILL_MIB ? NOT_AVAILABLE : used};
        ++*count;
    }
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}
