// Maps a file, stores each line of its input at the start of every other page, and says whether that worked.

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static sigjmp_buf before;

static void on_fault(int signal) { siglongjmp(before, signal); }

int main(int count, char **arguments) {
    char line[64];
    int file = open(arguments[1], O_RDWR);
    off_t size = lseek(file, 0, SEEK_END);
    char *pages = mmap(0, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (pages == MAP_FAILED) return 1;
    signal(SIGBUS, on_fault);
    signal(SIGSEGV, on_fault);
    setbuf(stdout, 0);
    puts("ready");
    while (fgets(line, sizeof line, stdin)) {
        if (sigsetjmp(before, 1)) {
            puts("fault");
        } else {
            for (off_t at = 0; at < size; at += 8192) memcpy(pages + at, line, strlen(line));
            puts("stored");
        }
    }
}
