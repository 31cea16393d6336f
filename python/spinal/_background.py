"""Logs what running loops have to say, and ends loops and recordings when Python exits."""

import atexit
import logging
import os
import threading
import time
import weakref
from contextlib import suppress

from ._errors import ArgumentError, Error
from ._native import Instance, Loop, deliver_logs

_PERIOD = 0.1
# Importing `logging` has registered its hooks for exit and fork. Ours come later, so they run first, and may log.
_logger = logging.getLogger("spinal")

_loops: "weakref.WeakSet[Loop]" = weakref.WeakSet()
_recorders: "weakref.WeakSet[Instance | Loop]" = weakref.WeakSet()
# A logger's handler may start a loop, while the thread that called it holds this.
_lock = threading.RLock()
_is_collecting = False


def watch_loop(loop: Loop) -> None:
    global _is_collecting
    with _lock:
        _loops.add(loop)
        if not _is_collecting:
            threading.Thread(target=_collect, name="spinal-log", daemon=True).start()
            _is_collecting = True


def watch_recorder(recorder: Instance | Loop) -> None:
    with _lock:
        _recorders.add(recorder)


def _collect() -> None:
    while _collect_once():
        time.sleep(_PERIOD)


def _collect_once() -> bool:
    """Returns whether any loop is left."""
    global _is_collecting
    with _lock:
        for loop in list(_loops):
            try:
                loop.collect()
            except Error:
                _loops.discard(loop)
        deliver_logs()
        _is_collecting = bool(_loops)
        return _is_collecting


@atexit.register
def _finish() -> None:
    """Nothing is closed, since daemon threads may still be using it."""
    with _lock:
        loops, recorders = list(_loops), list(_recorders)
        _loops.clear()
    for loop in loops:
        with suppress(Error):
            loop.stop()
    for recorder in recorders:
        try:
            recorder.stop_recording()
        except ArgumentError:
            pass  # It is closed, or has stopped recording.
        except Error as error:
            _logger.error("%s", error)
    deliver_logs()


def _forget_parent() -> None:
    global _is_collecting, _lock
    _loops.clear()
    _recorders.clear()
    _is_collecting, _lock = False, threading.RLock()


# A child would inherit the locks that the thread holds in the middle of collecting.
os.register_at_fork(
    before=lambda: _lock.acquire(), after_in_parent=lambda: _lock.release(), after_in_child=_forget_parent
)
