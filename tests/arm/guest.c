// Makes one call of generated code, under qemu, on the memory of the Python process that asked.
//
// Pointers are the host's own, so following one faults. For data, the host then copies that page
// into a file, which is mapped in its place. For a function, its twin in this program is run.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

typedef uint64_t word;
typedef struct { word function, arguments[8]; } Call;
typedef struct { word host, guest; } Twin;

static pthread_mutex_t asking = PTHREAD_MUTEX_INITIALIZER;
static word pages, n_twins;
static Twin *twins;

static void tell(word value) {
    if (write(1, &value, sizeof value) != sizeof value) _exit(2);
}

static word hear(void) {
    word value;
    if (read(0, &value, sizeof value) != sizeof value) _exit(2);
    return value;
}

static void *hear_many(word bytes) {
    word *values = malloc(bytes);
    for (word i = 0; i < bytes / sizeof(word); i++) values[i] = hear();
    return values;
}

static void on_fault(int signal, siginfo_t *fault, void *context) {
    unsigned long long *pc = &((ucontext_t *)context)->uc_mcontext.pc;
    for (word i = 0; i < n_twins; i++)
        if (twins[i].host == *pc) {
            *pc = twins[i].guest;
            return;
        }
    word address = (word)fault->si_addr, size = getpagesize();
    if (signal != SIGSEGV || !address || address == *pc) abort();
    pthread_mutex_lock(&asking);
    tell(address);
    void *page = (void *)(address - address % size);
    if (mmap(page, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, pages, hear()) != page)
        abort();
    pthread_mutex_unlock(&asking);
}

static void *make(void *call) {
    word *a = ((Call *)call)->arguments;
    void *(*function)() = (void *(*)())((Call *)call)->function;
    return function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
}

int main(void) {
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGBUS, &action, NULL);
    tell(0);

    pages = hear(), n_twins = hear();
    twins = hear_many(n_twins * sizeof(Twin));
    word result = (word)make(hear_many(sizeof(Call)));
    pthread_mutex_lock(&asking);  // A helper that lingers may ask for nothing more.
    tell(0);
    tell(result);
}
