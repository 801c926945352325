"""The sandbox provider for the OpenAI Agents SDK, which `cagekit.openai_agents` exports.

The `client` holds the policy and starts sandboxes. A `session` translates the SDK's calls to one of
them. It uses `manifests` for mounts and users, `processes` for the commands that outlast a call,
and `archives` for snapshots.
"""
