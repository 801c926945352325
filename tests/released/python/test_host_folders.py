"""The options that show the host's files to a sandbox, or guard them."""

import errno
import subprocess

import cagekit
import pytest


@pytest.fixture
def folder(tmp_path):
    """A host folder with one file in it."""
    folder = tmp_path / "folder"
    folder.mkdir()
    (folder / "note").write_text("host")
    return folder


@pytest.fixture
def repository(folder):
    """That folder, as the top of a git repository."""
    subprocess.run(["git", "init", "--quiet", folder], capture_output=True, check=True)
    return folder


async def test_a_host_folder_is_the_workspace(start, shell, folder):
    assert await shell(await start(workspace=folder), "cat note; echo inside > new") == "host"
    assert (folder / "new").read_text() == "inside\n"


async def test_a_mount_is_read_only_unless_it_says_otherwise(start, done, shell, folder):
    plain = await start(mounts=[folder])
    assert await done(plain.files.read_text(folder / "note")) == "host"
    with pytest.raises(cagekit.FileError) as caught:
        await done(plain.files.write(folder / "new", "inside"))
    assert caught.value.errno in (errno.EROFS, errno.EACCES)

    writable = await start(mounts=[cagekit.Mount(source=folder, target="/data", readonly=False)])
    await shell(writable, "echo inside > /data/new")
    assert (folder / "new").read_text() == "inside\n"


async def test_a_hidden_file_shows_no_content(start, done, folder):
    (folder / "key.pem").write_text("dummy")
    sb = await start(workspace=str(folder), hide=["*.pem"])
    assert (await done(sb.run("cat key.pem note"))).stdout == "host"
    assert (folder / "key.pem").read_text() == "dummy"


async def test_git_hooks_are_guarded_unless_that_is_lifted(start, done, shell, repository):
    script = "echo inside > new; mkdir -p .git/hooks; echo inside > .git/hooks/note"
    guarded = await start(workspace=repository)
    await done(guarded.run(script))
    await done(guarded.close())
    assert (repository / "new").exists()
    assert not (repository / ".git/hooks/note").exists()
    await shell(await start(workspace=repository, writable_git_config=True), script)
    assert (repository / ".git/hooks/note").read_text() == "inside\n"


async def test_a_toolchain_puts_a_program_on_the_path(start, done, shell, folder):
    program = folder / "released-greeter"
    program.write_text("#!/bin/sh\necho hello\n")
    program.chmod(0o755)
    assert (await done((await start()).run("released-greeter"))).exit_code == 127
    assert await shell(await start(toolchains=[program]), "released-greeter") == "hello\n"
