// The machine's shared state, in a file that each process maps.
#include "machine.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define DESKTOP_PERIOD_SECONDS 170

Machine *machine(void) {
    static Machine *mapped;
    if (mapped) return mapped;
    int file = open(STATE_FILE, O_RDWR);
    void *address = mmap(NULL, sizeof *mapped, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (address == MAP_FAILED) {
        perror("twin: " STATE_FILE);
        abort();
    }
    close(file);
    return mapped = address;
}

Clock machine_clock(void) {
    static const char *name;
    if (!name) name = getenv("TWIN_CLOCK") ?: "real";
    return !strcmp(name, "exact") ? EXACT : !strcmp(name, "quick") ? QUICK : REAL;
}

double real_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

double machine_seconds(void) {
    return machine()->skipped_seconds + (machine_clock() == EXACT ? 1 : real_seconds());
}

// A zombie has given back its memory, and has no `exe`.
bool is_alive(const Holder *holder) {
    char path[32], target;
    snprintf(path, sizeof path, "/proc/%d/exe", holder->pid);
    return holder->pid && readlink(path, &target, 1) > 0;
}

Holder *claim_holder(void) {
    for (int i = 0; i < MOST_HOLDERS; i++) {
        Holder *holder = machine()->holders + i, seen = *holder;
        if (is_alive(&seen)) continue;
        if (!__sync_bool_compare_and_swap(&holder->pid, seen.pid, getpid())) continue;
        memset(holder->bytes, 0, sizeof holder->bytes);
        return holder;
    }
    fputs("twin: too many processes\n", stderr);
    abort();
}

// On the exact clock the desktop stays at its largest.
double desktop_bytes(int card) {
    if (card) return 0;
    double phase = 2 * M_PI * machine_seconds() / DESKTOP_PERIOD_SECONDS;
    double swing = machine_clock() == EXACT ? 1 : sin(phase);
    return round(DESKTOP_MIB + swing * DESKTOP_SWING_MIB) * MIB;
}

double held_bytes(int card) {
    double bytes = 0;
    for (int i = 0; i < MOST_HOLDERS; i++) {
        const Holder *holder = machine()->holders + i;
        if (holder->bytes[card] > 0 && is_alive(holder)) bytes += holder->bytes[card];
    }
    return bytes;
}
