"""Makes, changes and describes the workspace's files. It runs in the sandbox's interpreter."""

import hashlib
import json
import os
import random
import shutil
import stat

NAMES = [b"a", b"b", b"c", b"a.b", b"s p ", b'q"\\', b"n\nl", b"\xff", b"\xc3\xa9", b"~", b"-"]
NAMES_THAT_GIT_REFUSES = [b".git", b".GIT.", b"git~1", b"x\\.git", b".gitmodules"]
LINES = [b"\n", b"one\n", b"two\n", b"three\r\n", b"\r", b"-- a/x\n", b"\\ no\n", b"\xc3\xa9 "]
BINARY_LINES = [b"\0", b"\xff\n"]


def walk(folder: bytes = b".") -> list[bytes]:
    paths = []
    for name in sorted(os.listdir(folder)):
        path = os.path.normpath(os.path.join(folder, name))
        paths.append(path)
        if is_folder(path):
            paths += walk(path)
    return paths


def is_folder(path: bytes) -> bool:
    return stat.S_ISDIR(os.lstat(path).st_mode)


def is_file(path: bytes) -> bool:
    return stat.S_ISREG(os.lstat(path).st_mode)


def diff_path(path: bytes) -> str:
    """The path as a diff gives it. The only byte outside UTF-8 in these names is 0xff."""
    text = path.replace(b"\xff", b"\0ff").decode()
    return f"./{text}" if text.split("/")[0] == "~" else text


def describe() -> None:
    """Prints the mode, the content and the hard links of each path."""
    paths = walk()
    names: dict[int, list[bytes]] = {}
    for path in paths:
        names.setdefault(os.lstat(path).st_ino, []).append(path)
    descriptions = {}
    for path in paths:
        status = os.lstat(path)
        content = b""
        if stat.S_ISLNK(status.st_mode):
            content = os.readlink(path)
        elif is_file(path):
            with open(path, "rb") as file:
                content = hashlib.sha256(file.read()).hexdigest().encode()
        descriptions[diff_path(path)] = (
            f"{stat.filemode(status.st_mode)} {content!r} {names[status.st_ino]}"
        )
    print(json.dumps(descriptions))


def remove(path: bytes) -> None:
    if is_folder(path):
        shutil.rmtree(path)
    else:
        os.unlink(path)


def clear() -> None:
    for name in os.listdir(b"."):
        remove(name)


def edit(rng: random.Random, path: bytes, allow_unpatchable: bool) -> None:
    with open(path, "rb") as file:
        lines = file.read().splitlines(keepends=True)
    choices = LINES + BINARY_LINES if allow_unpatchable and rng.random() < 0.2 else LINES
    for _ in range(rng.randrange(4)):
        start = rng.randint(0, len(lines))
        new = rng.choices(choices, k=rng.choice([0, 1, 2, 30]))
        lines[start : start + rng.choice([0, 1, 3, 99])] = new
    with open(path, "wb") as file:
        file.write(b"".join(lines))


def create(rng: random.Random, path: bytes, allow_unpatchable: bool) -> None:
    files = [path for path in walk() if is_file(path)]
    kinds = ["file", "file", "file", "folder", "folder", "link"]
    kind = rng.choice([*kinds, "fifo", "hard link", "empty"] if allow_unpatchable else kinds)
    if kind == "folder":
        os.mkdir(path)
        create(rng, os.path.join(path, rng.choice(NAMES)), allow_unpatchable)
    elif kind == "empty":
        os.mkdir(path)
    elif kind == "link":
        # Only with `allow_unpatchable` can a symlink point to another, and so form a loop.
        targets = [b"..", b"/no/such", b"no\nsuch"]
        os.symlink(rng.choice([*targets, *NAMES] if allow_unpatchable else targets[1:]), path)
    elif kind == "fifo":
        os.mkfifo(path)
    elif kind == "hard link" and files:
        os.link(rng.choice(files), path)
    else:
        open(path, "wb").close()
        edit(rng, path, allow_unpatchable)


def change(seed: int, count: int, allow_unpatchable: bool) -> None:
    """Makes random changes. Without `allow_unpatchable`, a git patch can express them all."""
    rng = random.Random(seed)
    for _ in range(count):
        paths = walk()
        path = rng.choice(paths) if paths else None
        action = rng.choice(["create", "create", "edit", "edit", "chmod", "replace", "remove"])
        if path is None or action == "create":
            folder = rng.choice([b".", *filter(is_folder, paths)])
            name = rng.choice(NAMES * 2 + NAMES_THAT_GIT_REFUSES if allow_unpatchable else NAMES)
            if not os.path.lexists(os.path.join(folder, name)):
                create(rng, os.path.join(folder, name), allow_unpatchable)
        elif action == "edit" and is_file(path):
            edit(rng, path, allow_unpatchable)
        elif action == "chmod" and is_file(path):
            os.chmod(
                path,
                rng.choice([0o644, 0o755, 0o600, 0o744] if allow_unpatchable else [0o644, 0o755]),
            )
        elif action == "chmod" and is_folder(path) and allow_unpatchable:
            os.chmod(path, rng.choice([0o700, 0o755]))
        elif action in ("replace", "remove"):
            remove(path)
            if action == "replace":
                create(rng, path, allow_unpatchable)
    if not allow_unpatchable:
        for path in reversed(walk()):
            if is_folder(path) and not os.listdir(path):
                os.rmdir(path)
