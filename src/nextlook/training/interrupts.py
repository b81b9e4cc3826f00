"""Ctrl-C, and the SIGTERM that a scheduler sends, wait until the run has saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from nextlook.errors import Terminated


class Interrupt(threading.Event):
    terminates = False  # it was SIGTERM, after which the program must not go on

    def pass_on(self) -> None:
        """Once the run has saved, a program's own handler of SIGTERM has its turn."""
        if self.terminates and callable(handler := signal.getsignal(signal.SIGTERM)):
            with suppress(Terminated):  # the command's own, and the caller raises one that says more
                handler(signal.SIGTERM, None)


@contextmanager
def deferred_interrupt() -> Iterator[Interrupt]:
    """Either signal sets the event. A second Ctrl-C interrupts at once, but launchers repeat SIGTERM."""
    interrupt = Interrupt()
    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    is_main = threading.current_thread() is threading.main_thread()
    caught = {
        number: was for number, was in previous.items() if is_main and was not in (None, signal.SIG_IGN)
    }

    def defer(number: int, _: object) -> None:
        interrupt.terminates |= number == signal.SIGTERM
        interrupt.set()
        if number == signal.SIGINT:
            signal.signal(number, caught[signal.SIGINT])

    for number in caught:
        signal.signal(number, defer)
    try:
        yield interrupt
    finally:
        for number, was in caught.items():
            signal.signal(number, was)
