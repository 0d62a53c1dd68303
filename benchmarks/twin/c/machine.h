// What all processes on one twin machine share: its clock, its heat and its cards' memory.
// The capitalised settings come from settings.h, which install.py writes for each machine.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "settings.h"

#define MIB 1048576.0
enum { MOST_CARDS = 4, MOST_HOLDERS = 64 };

typedef struct {
    double mib, gb_per_second, tflops;
} Card;

typedef struct {
    int pid;
    double bytes[MOST_CARDS];
} Holder;

// Python reads the first four fields.
typedef struct {
    double skipped_seconds;         // charged, and not slept
    double peak_bytes[MOST_CARDS];  // of the process that started last
    double pool_bytes, most_pool_bytes;  // its peak with what it has in RAM, and that of any process
    double warmth, warm_at;         // from 0 to 1, and the time at which that was so
    uint64_t launches;
    Holder holders[MOST_HOLDERS];
} Machine;

typedef enum {
    REAL,   // charged time is slept
    QUICK,  // it is skipped, and the host's own time still passes
    EXACT,  // it is the only time that passes, and there is no noise or heat
} Clock;

static const Card cards[] = CARDS;
enum { CARD_COUNT = sizeof cards / sizeof *cards };

Machine *machine(void);
Clock machine_clock(void);
double real_seconds(void);
double machine_seconds(void);

bool is_alive(const Holder *holder);
Holder *claim_holder(void);
double desktop_bytes(int card);
double held_bytes(int card);  // by the twin's living processes
