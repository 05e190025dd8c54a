// Does what an event loop does with two connections, of which one then closes. After a line of
// input, it prints what its epoll has to say once the other has become readable.

#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

int main(void) {
    int epoll = epoll_create1(0), pipes[2][2];
    struct epoll_event events[4];
    char byte = 0;
    for (int i = 0; i < 2; i++) {
        struct epoll_event readable = {.events = EPOLLIN, .data.u32 = i};
        if (pipe(pipes[i]) || epoll_ctl(epoll, EPOLL_CTL_ADD, pipes[i][0], &readable)) return 1;
        if (write(pipes[i][1], &byte, 1) != 1) return 1;
    }
    if (epoll_wait(epoll, events, 4, 0) != 2) return 1;
    if (read(pipes[0][0], &byte, 1) + read(pipes[1][0], &byte, 1) != 2) return 1;
    if (epoll_wait(epoll, events, 4, 0) != 0) return 1;
    close(pipes[1][0]);
    close(pipes[1][1]);
    puts("ready");
    fflush(stdout);

    if (getchar() == EOF || write(pipes[0][1], &byte, 1) != 1) return 1;
    int count = epoll_wait(epoll, events, 4, 0);
    for (int i = 0; i < count; i++) puts(events[i].data.u32 == 0 ? "open" : "closed");
}
