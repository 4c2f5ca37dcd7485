"""Running a long computation in a child process, so that it holds neither the event loop nor the GIL.

A thread would not do: one call into msgspec, protobuf or `re` keeps the GIL for seconds on a large enough input.
`multiprocessing` would import the whole service in each child, and leave the child behind after `kill -9`.
"""

import asyncio
import copyreg
import ctypes
import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import IO, Any, TypeVar

import cloudpickle
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from bindings.descriptors import POOL
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.events import Event
from gateway.protocol.model import ABSENT

T = TypeVar("T")

_IDLE_SECONDS = 30
_QUICK_JSON_VALUES = 100_000  # JSON's slowest path takes about 2 µs for each
_SLICE = 1 << 20
_LIBC = ctypes.CDLL(None)
_NOT_SEPARATORS = bytes(set(range(256)) - set(b",[{"))


class Lane:
    """One child process, which takes jobs in turn. It is started when needed and ends when idle, or with its parent."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "offload")  # the only one to touch the child
        self._child: subprocess.Popen[bytes] | None = None
        self._idle: asyncio.TimerHandle | None = None

    @property
    def pid(self) -> int | None:
        return child.pid if (child := self._child) else None

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """`function(*arguments)`, all of which are pickled. A job that is cancelled while it waits is dropped."""
        loop = asyncio.get_running_loop()
        try:
            result: T = await loop.run_in_executor(self._thread, self._exchange, function, arguments)
        finally:
            if self._idle:
                self._idle.cancel()
            self._idle = loop.call_later(_IDLE_SECONDS, self._thread.submit, self._stop, context=Context())
        return result

    def _exchange(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        try:
            if self._child is None or self._child.poll() is not None:
                self._stop()
                self._child = _start_child()
            assert self._child.stdin and self._child.stdout
            _send(self._child.stdin, (function, arguments))
            result, error = pickle.load(self._child.stdout)
        except Exception as failure:
            self._stop()
            raise A2AError(Reason.INTERNAL, "The process that converts large messages failed") from failure
        if error:
            raise error
        return result

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(BrokenPipeError), child:
                child.kill()


# There are two, so that a job of a fraction of a second never waits behind one of many seconds.
SHORT_JOBS, LONG_JOBS = Lane(), Lane()


def values_in(json: bytes, enough: int) -> int:
    """At least as many as there are, until there are `enough`. A file or a text counts little, and is as quick."""
    values = 0
    for start in range(0, len(json), _SLICE):
        values += len(json[start : start + _SLICE].translate(None, _NOT_SEPARATORS))
        if values > enough:
            break
    return values


def is_slow_json(json: bytes) -> bool:
    """Whether reading it into the model, or rewriting it for another version, could hold the loop for too long."""
    return len(json) > _QUICK_JSON_VALUES and values_in(bytes(json), _QUICK_JSON_VALUES) > _QUICK_JSON_VALUES


def decoder_for(json: bytes, decode: Callable[[], Any]) -> Callable[[], Any]:
    """`decode`, or what runs it off the loop if that JSON is slow to read."""
    return partial(SHORT_JOBS.run, decode) if is_slow_json(json) else decode


def _start_child() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"import {__name__} as child; child.serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # a terminal's Ctrl-C is for the parent, which may still need this while it drains
    )


def serve() -> None:
    """The child's whole life."""
    gc.disable()  # it would go over a large value's millions of lists again and again
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            _send(sys.stdout.buffer, _outcome(*pickle.load(sys.stdin.buffer)))
            gc.collect(0)
            trim()


def trim() -> None:
    """Give freed memory back to the system. glibc would keep it, and it would count against the budget."""
    if malloc_trim := getattr(_LIBC, "malloc_trim", None):
        malloc_trim(ctypes.c_size_t(0))


def _outcome(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, Exception | None]:
    try:
        return function(*arguments), None
    except Exception as error:
        return None, error


def _send(pipe: IO[bytes], value: Any) -> None:
    _Pickler(pipe, pickle.HIGHEST_PROTOCOL).dump(value)
    pipe.flush()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A job takes its dialect along, and that holds closures, which `pickle` alone refuses."""

    def reducer_override(self, value: Any) -> Any:
        if value is ABSENT:
            return _absent, ()
        if isinstance(value, Event):  # without what it caches
            return Event, (value.seq, value.kind, value.json)
        if isinstance(value, A2AError):
            return copyreg.__newobj__, (type(value), *value.args), vars(value)  # type: ignore[attr-defined]
        if isinstance(value, type) and issubclass(value, Message):
            return _message_class, (value.DESCRIPTOR.full_name,)
        return super().reducer_override(value)


def _absent() -> Any:
    return ABSENT


def _message_class(name: str) -> type[Message]:
    return GetMessageClass(POOL.FindMessageTypeByName(name))
