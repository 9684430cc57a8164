"""A progress bar on standard error, if that is a terminal."""

import contextlib
import os
import sys
import threading
import time

#: A transfer gets a bar at once from this size, and otherwise when it has taken this long.
LARGE_BYTES = 64 << 20
LONG_SECONDS = 0.5

_REDRAW_SECONDS = 0.1
_BAR_WIDTH = 24
_ERASE = "\r\x1b[K"

# Transfers side by side would draw over each other, so the first keeps the line until it ends.
_line = threading.Lock()


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    except (AttributeError, ValueError):  # It is None, or closed.
        return False


def _write(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # A lost terminal must not fail the transfer.
        sys.stderr.write(text)
        sys.stderr.flush()


def _columns() -> int:
    try:
        return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    except (AttributeError, OSError, ValueError):
        return 80


class Progress:
    """One transfer of `total` bytes. One thread may close it while another still shows it."""

    def __init__(self, label: str, total: int) -> None:
        self.total = total
        self._open = total > 0 and _is_terminal()
        if self._open:
            self._label = "".join(each if each.isprintable() else "?" for each in label[:32])
            self._began = time.perf_counter()
            self._due = self._began + (0 if total >= LARGE_BYTES else LONG_SECONDS)
            self._has_line = False
            self._lock = threading.Lock()

    def show(self, done: int) -> None:
        if not self._open or (now := time.perf_counter()) < self._due:
            return
        with self._lock:
            self._due = now + _REDRAW_SECONDS
            if self._open and (self._has_line or _line.acquire(blocking=False)):
                self._has_line = True
                _write(_ERASE + self._text(min(done, self.total), now)[: _columns() - 1])

    def close(self) -> None:
        """Erases the bar."""
        if not self._open:
            return
        with self._lock:
            self._open = False
            if self._has_line:
                self._has_line = False
                _write(_ERASE)
                _line.release()

    def _text(self, done: int, now: float) -> str:
        bar = ("#" * (_BAR_WIDTH * done // self.total)).ljust(_BAR_WIDTH, "-")
        mib, rate = self.total / 2**20, done / 2**20 / max(now - self._began, 1e-6)
        percent = 100 * done // self.total
        return f"{self._label} [{bar}] {percent:3}% of {mib:,.0f} MiB, {rate:,.0f} MiB/s"
