"""Subclasses, types and pickles that programs written for the first release rely on."""

import typing
from collections.abc import Sequence
from os import PathLike

import cagekit
import pytest


def forwarding_to(inner):
    """Wraps an object in a subclass that holds no state, and looks every attribute up in it."""

    class Forwarding(type(inner)):
        def __init__(self):
            pass

        def __getattr__(self, name):
            return getattr(inner, name)

    return Forwarding()


def test_a_forwarding_subclass_closes_its_sandbox(sb):
    forwarding_to(sb).close()
    assert sb.is_closed


def test_a_forwarding_subclass_closes_its_pool():
    with cagekit.Pool(1) as pool:
        forwarding_to(pool).close()
        with pytest.raises(cagekit.SandboxClosed):
            pool.acquire()


async def test_closing_before_the_start_does_nothing():
    sandbox = cagekit.AsyncSandbox()
    await sandbox.close()
    async with sandbox:
        assert not sandbox.is_closed

    pool = cagekit.AsyncPool(1)
    await pool.close()
    async with pool, pool.acquire() as acquired:
        assert not acquired.is_closed


@pytest.mark.parametrize("record", [cagekit.Policy, cagekit.Additions])
def test_toolchains_are_text_or_a_sequence(record):
    assert typing.get_type_hints(record)["toolchains"] == str | Sequence[str | PathLike[str]] | None
