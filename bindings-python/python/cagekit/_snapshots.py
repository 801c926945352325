"""The module in which the first release's pickles of a snapshot store look for their class."""

from ._async.snapshots import AsyncSnapshotStore
from ._blocking.snapshots import SnapshotStore

__all__ = ["AsyncSnapshotStore", "SnapshotStore"]
