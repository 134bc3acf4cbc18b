"""Finishing the step, and storing it, before a request to stop takes effect."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# Ctrl-C and Jupyter's stop button; `kill` and schedulers.
SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def deferred_signals(save: Callable[[], None]) -> Iterator[Callable[[], None]]:
    """Yields a function to call between steps. If a signal has come, it saves and then lets the signal act.

    A second signal acts at once.
    """
    main = threading.current_thread() is threading.main_thread()  # only it may handle signals
    usual: dict[int, Any] = {number: signal.getsignal(number) for number in SIGNALS if main}
    usual = {number: handler for number, handler in usual.items() if handler not in (None, signal.SIG_IGN)}
    waiting: list[int] = []

    def install(handlers: dict[int, Any]) -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def deliver() -> None:
        install(usual)
        while waiting:
            signal.raise_signal(waiting.pop())

    def hold(number: int, _: object) -> None:
        if waiting:
            waiting[:] = [number]
            deliver()
        else:
            waiting.append(number)

    def between_steps() -> None:
        if waiting:
            save()
            deliver()
            install(dict.fromkeys(usual, hold))  # the usual handler chose to go on

    install(dict.fromkeys(usual, hold))
    try:
        yield between_steps
    finally:
        deliver()
