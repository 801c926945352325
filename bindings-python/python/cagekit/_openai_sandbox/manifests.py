"""Translates the parts of a manifest that are not files: its mounts and its users."""

from __future__ import annotations

from agents.sandbox import Manifest
from agents.sandbox.errors import MountConfigError
from agents.sandbox.types import User
from agents.sandbox.workspace_paths import sandbox_path_grant_host_path

from .._async_sandbox import AsyncSandbox
from .._container import Container, is_root, system_script
from .._errors import ConfigError
from .._policy import Mount

_DEFAULT_USER = "agent"

# The SDK's own commands fail for an account that the image already has.
_ADD_USER = 'id -u -- "$1" >/dev/null 2>&1 || useradd -M -U -- "$1"'
_ADD_GROUP = 'groupadd -f -- "$1"'
_ADD_MEMBER = 'usermod -a -G "$1" -- "$2"'


def mounts_of(manifest: Manifest) -> list[Mount]:
    """Returns a mount for each grant that names a host path, and refuses remote storage."""
    for _entry, path in manifest.mount_targets():
        cause = f"cagekit cannot mount the remote storage at {path}"
        cure = "mount it on the host, and grant that folder with a `host_path`"
        raise MountConfigError(message=f"{cause}; {cure}")
    return [
        Mount(
            source=sandbox_path_grant_host_path(grant), target=grant.path, readonly=grant.read_only
        )
        for grant in manifest.extra_path_grants
        if grant.host_path is not None
    ]


def user_for(sandbox: AsyncSandbox, user: str | User | None) -> str | None:
    """Returns the `user` for a call, or `None` for the sandbox's own. It never ignores a user."""
    if user is None:
        return None
    name = user.name if isinstance(user, User) else user
    container = Container(sandbox, sandbox.workdir)
    if not container.has_root:
        if name == _DEFAULT_USER:
            return None
        cure = f"use {_DEFAULT_USER!r}, or give the client an `image` and `user='root'`"
        raise ConfigError(f"the sandbox cannot have the user {name!r}; {cure}")
    if is_root(name):
        return None
    if not container.separates_users:
        cause = f"the sandbox has only one id, so it cannot apply the rights of {name!r}"
        raise ConfigError(f"{cause}; give your account a range in /etc/subuid, or use gVisor")
    return name


def account_commands(sandbox: AsyncSandbox, manifest: Manifest) -> list[list[str]]:
    """Returns the commands that add the manifest's users and groups, where they are missing."""
    if manifest.groups and not Container(sandbox, sandbox.workdir).has_root:
        cure = "give the client an `image` and `user='root'`"
        raise ConfigError(f"only root can add the manifest's groups; {cure}")
    users = [*manifest.users, *(user for group in manifest.groups for user in group.users)]
    commands = [system_script(_ADD_USER, user.name) for user in users if user_for(sandbox, user)]
    for group in manifest.groups:
        commands.append(system_script(_ADD_GROUP, group.name))
        commands.extend(system_script(_ADD_MEMBER, group.name, user.name) for user in group.users)
    return commands
