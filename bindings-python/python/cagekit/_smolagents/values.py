"""Converts Python values to JSON and back. This file runs on the host and in the sandbox.

The host decodes what a hostile sandbox wrote, so `decode` builds only the types that it names.
A value that JSON lacks is written as `[kind, data]`, and so is a list, to tell the two apart.
"""

from __future__ import annotations

import base64
import datetime
import decimal
import fractions
import io
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

ANSWER_TYPE = "application/x-cagekit-answer"
"""The MIME type of the result that carries a final answer out of a cell."""

# Keys that share a hash take quadratic time to put in a set or a dictionary.
MAX_KEYS_PER_HASH = 100
# An array of text or of records could claim any size for each element.
NUMBER_DTYPE = re.compile(r"bool|(u?int|float|complex)\d+")

COLLECTIONS = (list, tuple, set, frozenset)
# A `datetime` is also a `date`, so it comes first.
TIMES = (datetime.datetime, datetime.date, datetime.time)


def encode(value: Any, encode_other: Callable[[Any], Any]) -> Any:
    """Returns a value as JSON data. `encode_other` handles each part of an unknown type."""
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, dict):
        return ["dict", [encode(pair, encode_other) for pair in value.items()]]
    for collection in COLLECTIONS:
        if isinstance(value, collection):
            return [collection.__name__, [encode(item, encode_other) for item in value]]
    for time_class in TIMES:
        if isinstance(value, time_class):
            return [time_class.__name__, value.isoformat()]
    if isinstance(value, datetime.timedelta):
        return ["timedelta", [value.days, value.seconds, value.microseconds]]
    if isinstance(value, (bytes, bytearray)):
        return ["bytes", base64.b64encode(value).decode()]
    if isinstance(value, complex):
        return ["complex", [value.real, value.imag]]
    if isinstance(value, decimal.Decimal):
        return ["decimal", str(value)]
    if isinstance(value, fractions.Fraction):
        return ["fraction", [value.numerator, value.denominator]]

    if is_instance(value, "numpy", "generic") and NUMBER_DTYPE.fullmatch(value.dtype.name):
        return encode(value.item(), encode_other)
    if is_instance(value, "numpy", "ndarray") and NUMBER_DTYPE.fullmatch(value.dtype.name):
        return ["array", [value.dtype.name, encode(value.tolist(), encode_other)]]
    if is_instance(value, "PIL.Image", "Image"):
        png = io.BytesIO()
        # PNG has no form for the colours of print.
        image = value.convert("RGB") if getattr(value, "mode", "") == "CMYK" else value
        image.save(png, format="PNG")
        return encode_png(png.getvalue())
    return encode_other(value)


def encode_png(png: bytes) -> list[str]:
    return ["image", base64.b64encode(png).decode()]


def is_instance(value: object, module: str, class_name: str) -> bool:
    """Tests for a class of a library that may not be installed, and imports nothing."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def decode(encoded: Any, more_kinds: Mapping[str, Callable[[Any], Any]]) -> Any:
    """Reverses `encode`. `more_kinds` decodes images, and the kinds that `encode_other` made."""
    if not isinstance(encoded, list):
        return encoded
    kind, data = encoded
    for collection in (dict, *COLLECTIONS):
        if kind == collection.__name__:
            items = [decode(item, more_kinds) for item in data]
            if collection is dict:
                check_hashes(key for key, _ in items)
            elif collection in (set, frozenset):
                check_hashes(items)
            return collection(items)
    for time_class in TIMES:
        if kind == time_class.__name__:
            return time_class.fromisoformat(data)
    if kind == "timedelta":
        return datetime.timedelta(*data)
    if kind == "bytes":
        return base64.b64decode(data)
    if kind == "complex":
        return complex(*data)
    if kind == "decimal":
        return decimal.Decimal(data)
    if kind == "fraction":
        numerator, denominator = data
        return fractions.Fraction(numerator, denominator)
    if kind == "array" and NUMBER_DTYPE.fullmatch(data[0]):
        return __import__("numpy").array(decode(data[1], more_kinds), dtype=data[0])
    if kind in more_kinds:
        return more_kinds[kind](data)
    raise ValueError("the value is of an unknown kind")


def check_hashes(keys: Iterable[object]) -> None:
    if max(Counter(map(hash, keys)).values(), default=0) > MAX_KEYS_PER_HASH:
        raise ValueError("too many of its keys have the same hash")


class PngReader:
    """Makes PIL images, up to a total size, because a small PNG file can unpack to gigabytes."""

    def __init__(self, max_pixels: float) -> None:
        self.pixels_left = max_pixels

    def read(self, png: bytes) -> Any:
        import PIL.Image

        # Other formats are refused, since PIL runs programs to read some of them.
        image = PIL.Image.open(io.BytesIO(png), formats=["PNG"])
        self.pixels_left -= image.width * image.height
        if self.pixels_left < 0:
            raise ValueError("there are too many pixels")
        image.load()
        return image

    def read_base64(self, text: str) -> Any:
        return self.read(base64.b64decode(text))
