"""The methods of the public classes, each written once, in its asyncio form.

`scripts/generate` derives the blocking form of every module here, in `_blocking`. It drops `async`,
`await` and the `Async` of a name, in the docstrings too, so write those to be true of both forms.
`scripts/generators/blocking_python.py` lists every replacement.

Only the way that a sandbox or a pool starts differs between the two. That is in `_sandbox` and
`_async_sandbox`.
"""
