"""Helpers for the tests that run with both the blocking and the asyncio classes."""

import inspect


async def resolve(value):
    """Awaits what an asyncio method returned, and passes on what a blocking one did."""
    return await value if inspect.isawaitable(value) else value
