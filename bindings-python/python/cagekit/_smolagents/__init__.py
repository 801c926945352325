"""The parts of `cagekit.smolagents`.

`tool_source` runs on the host, `inside` runs in the sandbox, and `values` runs in both. The host
sends the last two in as source, so the sandbox needs neither cagekit nor smolagents.
"""
