"""Lets the first release's pickles of a snapshot store load. See `_snapshots` too."""


class Remote:
    """Each of those pickles holds an instance of this class, which nothing reads."""
