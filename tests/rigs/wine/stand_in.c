// A llama-server.exe that has bridge.py start the Linux one. It prints that server's output, exits
// with its status, and takes it along when it is ended.
#include <winsock2.h>

#include <stdio.h>
#include <stdlib.h>

enum { NO_BRIDGE = 99, CUT_OFF = 98 };

int wmain(int count, wchar_t **words) {
    static char text[1 << 16];
    WSADATA data;
    WSAStartup(MAKEWORD(2, 2), &data);
    struct sockaddr_in bridge = {AF_INET, htons(atoi(getenv("BRIDGE_PORT")))};
    bridge.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    SOCKET link = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(link, (void *)&bridge, sizeof bridge)) return NO_BRIDGE;
    send(link, text, sprintf(text, "%d\n", count - 1), 0);
    for (int i = 1; i < count; i++) {
        send(link, text, WideCharToMultiByte(CP_UTF8, 0, words[i], -1, text, sizeof text, 0, 0), 0);
    }
    int length, has_ended = 0;  // a NUL ends the output, and the status follows it
    while ((length = recv(link, text, sizeof text, 0)) > 0) {
        for (int i = 0; i < length; i++) {
            if (has_ended) return (unsigned char)text[i];
            if (!(has_ended = !text[i])) putchar(text[i]);
        }
        fflush(stdout);
    }
    return CUT_OFF;
}
