/* A stand-in for throttling: while the phone's file `slow` exists, its clock runs twice as fast. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    static long long last, shown;
    char flag[4096];
    if (clock != CLOCK_MONOTONIC) return syscall(SYS_clock_gettime, clock, time);
    snprintf(flag, sizeof flag, "%s/slow", getenv("RIG_PHONE"));
    int factor = access(flag, F_OK) ? 1 : 2;
    syscall(SYS_clock_gettime, clock, time);
    long long now = time->tv_sec * 1000000000LL + time->tv_nsec;
    shown += (now - last) * factor;
    last = now;
    *time = (struct timespec){shown / 1000000000, shown % 1000000000};
    return 0;
}
