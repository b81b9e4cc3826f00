"""The start of the background process. It gets its order on standard input, and never outlives the studio."""

import os
import pickle
import sys
import threading


def _end_with_the_studio() -> None:
    os.read(sys.stdin.fileno(), 1)  # which returns once the studio has gone, however it went
    os._exit(1)


if __name__ == "__main__":
    order = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_the_studio, daemon=True).start()

    from nextlook.workbench.worker import Order, Work

    Work(Order(**order)).run()
