"""bridge.py SERVER COMMAND...: runs COMMAND, and starts SERVER for each stand-in that calls."""

import os
import re
import signal
import socketserver
import subprocess
import sys
import threading
from contextlib import suppress


def linux_path(word):
    if not (drive := re.match(r"([A-Za-z]):[\\/](.*)", word)):
        return word
    inner = drive[2].replace("\\", "/")
    return f"{os.environ['WINEPREFIX']}/dosdevices/{drive[1].lower()}:/{inner}"


class Call(socketserver.StreamRequestHandler):
    def handle(self):
        words = [linux_path(self.read_word()) for _ in range(int(self.rfile.readline()))]
        with subprocess.Popen(
            [sys.argv[1], *words],
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as server:
            threading.Thread(target=self.end_with_the_caller, args=[server], daemon=True).start()
            with suppress(OSError):
                while chunk := server.stdout.read(1 << 16):
                    self.wfile.write(chunk.replace(b"\0", b""))
                self.wfile.write(bytes([0, server.wait() & 255]))
            server.kill()

    def read_word(self):
        return b"".join(iter(lambda: self.rfile.read(1).strip(b"\0"), b"")).decode()

    def end_with_the_caller(self, server):
        with suppress(OSError):
            self.request.recv(1)
        server.kill()


if __name__ == "__main__":
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Call) as bridge:
        threading.Thread(target=bridge.serve_forever, daemon=True).start()
        signal.signal(signal.SIGINT, lambda *_: None)
        port = {"BRIDGE_PORT": str(bridge.server_address[1])}
        status = subprocess.call(sys.argv[2:], env=os.environ | port)
        bridge.shutdown()
    sys.exit(status)
