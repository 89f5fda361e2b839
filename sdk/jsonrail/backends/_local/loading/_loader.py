"""Loads an engine on first use, and again after it has failed, been closed or been left behind by a fork.

This module does not import torch.
"""

from __future__ import annotations

import os
import sys
import threading
import weakref
from concurrent.futures import Future
from typing import TYPE_CHECKING

from jsonrail._threads._waiting import result_of
from jsonrail._types._errors import ConfigError
from jsonrail.backends._local._config import EngineConfig
from jsonrail.backends._local._threads import in_thread, was_running_at_fork

if TYPE_CHECKING:
    from jsonrail.backends._local.scheduling._engine import Engine

_loaders: weakref.WeakSet[Loader] = weakref.WeakSet()


class Loader:
    """Owns the engine. It does not refer to its `Local`, so a forgotten `Local` is collected and its thread stopped."""

    def __init__(self, config: EngineConfig) -> None:
        self._config = config
        self.reset()
        _loaders.add(self)

    def reset(self) -> None:
        """Have no engine. One that was there is neither closed nor waited for."""
        self._loading: Future[Engine] | None = None
        self._loaded: Engine | None = None
        self._lock = threading.Lock()

    async def engine(self) -> Engine:
        """Return the running engine, and load it if need be."""
        if (engine := self._loaded) and not engine.closed:
            return engine
        with self._lock:
            if self._loading is None or _has_failed(self._loading):
                self._loading = in_thread(self._load, "load")
            loading = self._loading
        self._loaded = engine = await result_of(loading)
        return engine

    def release(self) -> Future[None] | None:
        """Close the engine, now or once it has loaded. Returns what to wait for, if it was running."""
        with self._lock:
            loading, self._loading, self._loaded = self._loading, None, None
        if loading is None:
            return None
        loading.add_done_callback(_close)
        if loading.done() and not loading.exception():
            return loading.result().stopped
        return None

    def _load(self) -> Engine:
        if was_running_at_fork("load"):
            # That load's locks, some of them Python's own for imports, stay taken for ever in this process.
            raise ConfigError(
                "This process was forked while a local model was loading, so it cannot load one.",
                hint='Fork before or after the load, or start processes with the method "spawn".',
            )
        try:
            from jsonrail.backends._local.loading._load import load_engine
        except ImportError as error:
            raise ConfigError(
                f"The local engine needs torch, transformers, llguidance and pillow ({error}).",
                hint='Run pip install ".[local]" in a clone of jsonrail, or use a server through Remote.',
            ) from error
        return load_engine(self._config)


def _has_failed(loading: Future[Engine]) -> bool:
    return loading.done() and (loading.exception() is not None or loading.result().closed)


def _close(loading: Future[Engine]) -> None:
    if not loading.exception():
        loading.result().close()


def _forget_engines() -> None:
    """A forked process has none of its parent's decode threads, so it loads engines of its own."""
    for loader in _loaders:
        loader.reset()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_engines)
