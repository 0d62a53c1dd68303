// Stands in for libnvidia-ml.so.1, with two cards. Set FAKE_<function> to the status that the
// function should return instead of answering: 3 is "not supported", and 9 "no driver".
//
// On card 1, the process FAKE_PID holds FAKE_PID_MIB (-1: not told), and is on both lists.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB (1024ULL * 1024)
#define TOO_SMALL 7
#define FAIL_IF_ASKED() \
    char variable[99]; \
    snprintf(variable, sizeof variable, "FAKE_%s", __func__); \
    if (getenv(variable)) return atoi(getenv(variable))

typedef unsigned long long bytes;
typedef struct { char legacy[16]; unsigned numbers[5]; char bus_id[32]; } pci_info;
typedef struct { bytes total, free, used; } memory_v1;
typedef struct { unsigned version; bytes total, reserved, free, used; } memory_v2;
typedef struct { unsigned pid; bytes used; unsigned gpu_instance, compute_instance; } process;

static long number(const char *name) { return getenv(name) ? atol(getenv(name)) : 0; }
static bytes total(long card) { return (card == 1 ? 8192 : 24576) * MIB; }
static bytes used(void) { return (500 + number("FAKE_MORE_MIB")) * MIB; }

int nvmlInitWithFlags(unsigned flags) { FAIL_IF_ASKED(); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { FAIL_IF_ASKED(); *count = 2; return 0; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *card) {
    FAIL_IF_ASKED();
    *card = index + 1;
    return 0;
}

int nvmlDeviceGetName(long card, char *name, unsigned length) {
    FAIL_IF_ASKED();
    snprintf(name, length, "Fake GPU %ld", card);
    return 0;
}

int nvmlDeviceGetPciInfo_v3(long card, pci_info *info) {
    FAIL_IF_ASKED();
    strcpy(info->bus_id, card == 1 ? "00000000:0A:00.0" : "00000000:41:00.0");
    return 0;
}

int nvmlDeviceGetMigMode(long card, unsigned *current, unsigned *pending) {
    FAIL_IF_ASKED();
    *current = *pending = card == number("FAKE_MIG_CARD");
    return 0;
}

int nvmlDeviceGetMemoryInfo(long card, memory_v1 *memory) {
    FAIL_IF_ASKED();
    *memory = (memory_v1){total(card), total(card) - used(), used()};
    return 0;
}

int nvmlDeviceGetMemoryInfo_v2(long card, memory_v2 *memory) {
    FAIL_IF_ASKED();
    *memory = (memory_v2){memory->version, total(card), 400 * MIB, total(card) - used(), used() - 400 * MIB};
    return 0;
}

static int list(long card, unsigned *count, process *processes) {
    long mib = number("FAKE_PID_MIB");
    *count = card == 1 && number("FAKE_PID");
    if (*count && !processes) return TOO_SMALL;
    if (*count) processes[0] = (process){number("FAKE_PID"), mib < 0 ? ~0ULL : mib * MIB};
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long card, unsigned *count, process *processes) {
    FAIL_IF_ASKED();
    return list(card, count, processes);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(long card, unsigned *count, process *processes) {
    FAIL_IF_ASKED();
    return list(card, count, processes);
}
