// Preloaded into a node, this records each change that it makes under $POWER_ROOT, and each
// sync, in a journal that power.py replays. It also makes a chosen write or sync fail.
//
// The node makes some system calls without libc, so they are caught by a seccomp filter, whose
// signal handler makes the call again with a mark that the filter lets through.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <ucontext.h>
#include <unistd.h>

#define MARK 0x706f7772
// A sync takes this long, so that most power cuts fall inside one.
#define SYNC_MICROSECONDS 2000

static const int CAUGHT[] = {
    SYS_openat, SYS_write, SYS_pwrite64, SYS_pwritev, SYS_ftruncate, SYS_fsync,
    SYS_fdatasync, SYS_mkdirat, SYS_unlinkat, SYS_linkat, SYS_renameat,
#ifdef __x86_64__
    SYS_mkdir, SYS_rmdir, SYS_unlink, SYS_rename,
#endif
};

static const char *root, *boot_id;
static int journal;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
// The harness sets these. The call on a path under `under` that takes one from 1 to 0 fails.
static struct { int64_t writes, syncs; char under[PATH_MAX]; } *countdown;

static long call(long number, const long *a) {
    long result = syscall(number, a[0], a[1], a[2], a[3], a[4], MARK);
    return result < 0 ? -errno : result;
}

// Returns whether it lies under the root. With no `name`, it is the descriptor's own path.
static int resolve(long descriptor, long name, char *path) {
    const char *relative = (const char *)name;
    int length = 0;
    if (!relative || relative[0] != '/') {
        char link[32];
        snprintf(link, sizeof link, "/proc/self/fd/%d", (int)descriptor);
        length = readlink(link, path, PATH_MAX / 2);
        if (length < 0) return 0;
        if (relative) path[length++] = '/';
    }
    snprintf(path + length, PATH_MAX / 2, "%s", relative ? relative : "");
    return strncmp(path, root, strlen(root)) == 0;
}

// Each change and its entry are one step, for this process and for all that share the journal.
static void lock(void) {
    pthread_mutex_lock(&turn);
    while (flock(journal, LOCK_EX) != 0) {}
}

static void unlock(void) {
    flock(journal, LOCK_UN);
    pthread_mutex_unlock(&turn);
}

static void append(const void *bytes, size_t length) {
    long arguments[5] = {journal, (long)bytes, length};
    if (call(SYS_write, arguments) != (long)length) abort();
}

// An entry is a line, and then `length` bytes of `parts`.
static void note(const char *kind, const char *path, long number, const struct iovec *parts,
                 size_t length) {
    char line[PATH_MAX + 64];
    append(line, snprintf(line, sizeof line, "%s %ld %zu %s\n", kind, number, length, path));
    for (; length > 0; parts++) {
        size_t taken = parts->iov_len < length ? parts->iov_len : length;
        append(parts->iov_base, taken);
        length -= taken;
    }
}

static int is_due(int64_t *left, const char *path) {
    return *left > 0 && strstr(path, countdown->under) == path && --*left == 0;
}

// A change of the name `first` in the directory `at`, perhaps with a second name.
static long change_name(long number, const long *a, const char *kind, long at, long first,
                        long second_at, long second) {
    char path[PATH_MAX], other[PATH_MAX] = "";
    if (!resolve(at, first, path)) return call(number, a);
    if (second) resolve(second_at, second, other);
    lock();
    int fails = strcmp(kind, "remove") != 0 && is_due(&countdown->writes, path);
    long result = fails ? -ENOSPC : call(number, a);
    struct iovec name = {other, strlen(other)};
    if (result >= 0) note(kind, path, number == SYS_openat && a[2] & O_TRUNC, &name, name.iov_len);
    unlock();
    return result;
}

static long change_contents(long number, const long *a) {
    char path[PATH_MAX];
    if (a[0] == STDERR_FILENO || !resolve(a[0], 0, path)) return call(number, a);
    lock();
    resolve(a[0], 0, path);
    long at = number == SYS_write ? lseek(a[0], 0, SEEK_CUR) : a[3];
    long result = is_due(&countdown->writes, path) ? -ENOSPC : call(number, a);
    struct iovec whole = {(void *)a[1], a[2]};
    if (number == SYS_ftruncate && result == 0) note("resize", path, a[1], NULL, 0);
    if (result > 0) note("write", path, at, number == SYS_pwritev ? (void *)a[1] : &whole, result);
    unlock();
    return result;
}

// It covers only the entries from before it began. The real disk is spared it.
static long sync_file(long number, const long *a) {
    char path[PATH_MAX];
    if (!resolve(a[0], 0, path)) return call(number, a);
    lock();
    long began = lseek(journal, 0, SEEK_END);
    unlock();
    usleep(SYNC_MICROSECONDS);
    lock();
    resolve(a[0], 0, path);
    int fails = is_due(&countdown->syncs, path);
    note(fails ? "fail" : "sync", path, began, NULL, 0);
    unlock();
    return fails ? -EIO : 0;
}

static long carry_out(long number, long *a) {
    switch (number) {
    case SYS_openat:
        if (strcmp((char *)a[1], "/proc/sys/kernel/random/boot_id") == 0) a[1] = (long)boot_id;
        return a[2] & O_CREAT ? change_name(number, a, "create", a[0], a[1], 0, 0)
                              : call(number, a);
    case SYS_mkdirat: return change_name(number, a, "mkdir", a[0], a[1], 0, 0);
    case SYS_unlinkat: return change_name(number, a, "remove", a[0], a[1], 0, 0);
    case SYS_linkat: return change_name(number, a, "link", a[0], a[1], a[2], a[3]);
    case SYS_renameat: return change_name(number, a, "rename", a[0], a[1], a[2], a[3]);
#ifdef __x86_64__
    case SYS_mkdir: return change_name(number, a, "mkdir", AT_FDCWD, a[0], 0, 0);
    case SYS_rmdir:
    case SYS_unlink: return change_name(number, a, "remove", AT_FDCWD, a[0], 0, 0);
    case SYS_rename: return change_name(number, a, "rename", AT_FDCWD, a[0], AT_FDCWD, a[1]);
#endif
    case SYS_fsync:
    case SYS_fdatasync: return sync_file(number, a);
    default: return change_contents(number, a);
    }
}

static void on_trap(int signal, siginfo_t *info, void *context) {
    (void)signal;
    int earlier = errno;
#ifdef __x86_64__
    greg_t *r = ((ucontext_t *)context)->uc_mcontext.gregs;
    long a[] = {r[REG_RDI], r[REG_RSI], r[REG_RDX], r[REG_R10], r[REG_R8]};
    r[REG_RAX] = carry_out(info->si_syscall, a);
#else
    unsigned long long *r = ((ucontext_t *)context)->uc_mcontext.regs;
    long a[] = {r[0], r[1], r[2], r[3], r[4]};
    r[0] = carry_out(info->si_syscall, a);
#endif
    errno = earlier;
}

__attribute__((constructor)) static void begin(void) {
    root = getenv("POWER_ROOT");
    boot_id = getenv("POWER_BOOT_ID");
    journal = open(getenv("POWER_JOURNAL"), O_WRONLY | O_APPEND);
    int counters = open(getenv("POWER_COUNTDOWN"), O_RDWR);
    countdown = mmap(NULL, sizeof *countdown, PROT_READ | PROT_WRITE, MAP_SHARED, counters, 0);

    enum { COUNT = sizeof CAUGHT / sizeof *CAUGHT };
    struct sock_filter steps[COUNT + 5] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[5])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MARK, COUNT + 1, 0),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        [COUNT + 3] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
    };
    for (int n = 0; n < COUNT; n++)
        steps[3 + n] = (struct sock_filter){BPF_JMP | BPF_JEQ | BPF_K, COUNT - n, 0, CAUGHT[n]};
    struct sock_fprog filter = {COUNT + 5, steps};
    struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO};
    sigfillset(&action.sa_mask);
    if (journal < 0 || countdown == MAP_FAILED || sigaction(SIGSYS, &action, NULL) != 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) {
        perror("cannot watch the node's disk");
        _exit(3);
    }
}
