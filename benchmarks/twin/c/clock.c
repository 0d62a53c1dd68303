// Pays the time that is charged, by sleeping or by moving the machine's clock. The host's own
// work counts towards the payment, so speeds hold on a busy host.
#include <sys/socket.h>
#include <unistd.h>

#include "twin.h"

#define MOST_CREDIT_SECONDS 1
#define WARMING_SECONDS 300
// After a request arrives, nothing is skipped for this long: those sent with it must catch up.
#define ARRIVAL_SECONDS 0.015

static double launch_slowness = 1, owed_work, owed_transfer, paid_until;
static _Atomic double arrived_at, really_arrived_at;

void start_clock(void) {
    uint64_t launch = __sync_fetch_and_add(&machine()->launches, 1);
    launch_slowness = exp(LAUNCH_NOISE * normal(mix(SEED) + launch));
}

void charge_work(double seconds) { owed_work += seconds; }

void charge_transfer(double seconds) { owed_transfer += seconds; }

// Work warms the machine, and idleness cools it.
static double seconds_when_warm(double work_seconds) {
    Machine *shared = machine();
    double idle_seconds = fmax(paid_until - shared->warm_at, 0);
    double warmth = shared->warmth * exp(-idle_seconds / WARMING_SECONDS);
    double seconds = work_seconds * (1 + HEAT * warmth);
    shared->warmth = 1 - (1 - warmth) * exp(-seconds / WARMING_SECONDS);
    shared->warm_at = paid_until + seconds;
    return seconds;
}

static void sleep_for(double seconds) {
    if (seconds > 0) usleep(seconds * 1e6);
}

void pay(void) {
    double arriving_seconds = really_arrived_at + ARRIVAL_SECONDS - real_seconds();
    if (machine_clock() == EXACT) {
        sleep_for(arriving_seconds);
        machine()->skipped_seconds += owed_work + owed_transfer;
    } else {
        paid_until = fmax(fmax(paid_until, arrived_at), machine_seconds() - MOST_CREDIT_SECONDS);
        paid_until += seconds_when_warm(owed_work * launch_slowness) + owed_transfer;
        double left = paid_until - machine_seconds();
        sleep_for(machine_clock() == REAL ? left : fmin(left, arriving_seconds));
        if (machine_clock() == QUICK) {
            machine()->skipped_seconds += fmax(paid_until - machine_seconds(), 0);
        }
    }
    owed_work = owed_transfer = 0;
}

// The idle time before a request earns no credit.
ssize_t recv(int socket, void *buffer, size_t size, int flags) {
    ssize_t received = NEXT(recv)(socket, buffer, size, flags);
    if (received > 0) {
        arrived_at = machine_seconds();
        really_arrived_at = real_seconds();
    }
    return received;
}

int64_t ggml_time_us(void) { return machine_seconds() * 1e6; }
