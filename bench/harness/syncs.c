/* Preloaded into every process under test: counts fsync and fdatasync, and can make them slower.
 * BENCH_SYNCS names a file of two 64-bit integers, which syncs.py reads and sets. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static volatile struct { int64_t count, delay_ns; } *shared;

__attribute__((constructor)) static void attach(void) {
    const char *path = getenv("BENCH_SYNCS");
    int file = path ? open(path, O_RDWR) : -1;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED) abort(); /* going on would give this process a faster disk than the others */
    close(file);
}

static int counted(long call, int file) {
    __atomic_add_fetch(&shared->count, 1, __ATOMIC_RELAXED);
    int64_t delay_ns = shared->delay_ns;
    struct timespec rest = {delay_ns / 1000000000, delay_ns % 1000000000};
    while (delay_ns && nanosleep(&rest, &rest) && errno == EINTR) {}
    return syscall(call, file);
}

int fsync(int file) { return counted(SYS_fsync, file); }
int fdatasync(int file) { return counted(SYS_fdatasync, file); }
