"""The results file of bulk work, which is also its only state. docs/results-file.md gives the format."""

from jsonrail._bulk.store._store import Store

__all__ = ["Store"]
