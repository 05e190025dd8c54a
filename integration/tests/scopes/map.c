// Maps a file, stores each line of its input at the start of it, and says whether that worked.

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static sigjmp_buf before;

static void on_fault(int signal) { siglongjmp(before, signal); }

int main(int count, char **arguments) {
    char line[64];
    char *page = mmap(0, sizeof line, PROT_READ | PROT_WRITE, MAP_SHARED, open(arguments[1], O_RDWR), 0);
    if (page == MAP_FAILED) return 1;
    signal(SIGBUS, on_fault);
    signal(SIGSEGV, on_fault);
    setbuf(stdout, 0);
    puts("ready");
    while (fgets(line, sizeof line, stdin)) {
        if (sigsetjmp(before, 1)) {
            puts("fault");
        } else {
            memcpy(page, line, strlen(line));
            puts("stored");
        }
    }
}
