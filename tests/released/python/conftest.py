"""Fixtures for a program that was written against the first release of the Python package.

Every later release must pass these tests unchanged. Add files here, and never edit one.

A test that uses `start`, `sb` or `done` runs twice: with the blocking classes, and with the asyncio
classes. It wraps each call in `await done(...)`, which awaits the call only in the second run.
"""

import asyncio
import base64
import os
import time

import cagekit
import pytest

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Keeps the tests away from the caller's stores, proxies and tracing services."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        for kind in ("cache", "config", "data", "state"):
            patch.setenv(f"XDG_{kind.upper()}_HOME", str(home / kind))
        for name in list(os.environ):
            if name.upper().endswith("_PROXY") or name.startswith(("LANGCHAIN_", "LANGSMITH_")):
                patch.delenv(name)
        patch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        patch.setenv("RELEASED_GREETING", "hello")
        patch.setenv("RELEASED_KEY", "dummy-key-from-the-host")
        yield


@pytest.fixture(params=[False, True], ids=["blocking", "asyncio"])
def is_async(request):
    return request.param


@pytest.fixture
def done(is_async):
    """Gives a call's result. An asyncio call must be awaitable, and a blocking call must not be."""

    async def result_of(call):
        if is_async:
            return await call
        assert not hasattr(call, "__await__")
        return call

    return result_of


@pytest.fixture
async def start(is_async, done):
    """Starts sandboxes, and closes them when the test ends."""
    sandbox_class = cagekit.AsyncSandbox if is_async else cagekit.Sandbox
    started = []

    async def start_sandbox(**options):
        sandbox = await done(sandbox_class(**options))
        started.append(sandbox)
        return sandbox

    yield start_sandbox
    for sandbox in started:
        await done(sandbox.close())


@pytest.fixture
async def sb(start):
    """A sandbox with the default options."""
    return await start()


@pytest.fixture
def shell(done):
    """Runs a script that must succeed, and gives its standard output."""

    async def run_script(sandbox, script):
        return (await done(sandbox.run(script, check=True))).stdout

    return run_script


@pytest.fixture
def eventually():
    """Waits for a condition. The deadline only keeps a broken release from hanging the tests."""

    async def wait_for(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, "the condition never came true"
            await asyncio.sleep(0.01)

    return wait_for


@pytest.fixture
def png():
    """An image of one pixel."""
    return base64.b64decode(PIXEL)
