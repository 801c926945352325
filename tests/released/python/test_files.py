"""The methods of `sandbox.files`."""

import errno
from pathlib import PurePosixPath

import cagekit
import pytest


async def test_a_file_is_written_and_read(sb, done, is_async):
    assert isinstance(sb.files, cagekit.AsyncFiles if is_async else cagekit.Files)
    await done(sb.files.write("new/note", "é1"))
    await done(sb.files.write(path=PurePosixPath("new/note"), content=b"23", append=True))
    assert await done(sb.files.read("new/note")) == "é123".encode()
    assert await done(sb.files.read(path="new/note", offset=2, length=2)) == b"12"
    assert await done(sb.files.read_text("/workspace/new/note")) == "é123"
    await done(sb.files.write("new/note", bytearray(b"replaced")))
    assert await done(sb.files.read_text(path="new/note")) == "replaced"


async def test_stat_describes_a_file_a_folder_and_a_link(sb, done, shell):
    await done(sb.files.write("folder/note", "abc", mode=0o640))
    await shell(sb, "touch -d @1000000000 folder/note; ln -s folder/note link; mkfifo pipe")
    info = await done(sb.files.stat("folder/note"))
    assert isinstance(info, cagekit.FileInfo)
    assert (info.name, info.kind, info.is_dir) == ("note", "file", False)
    assert (info.size, info.mode, info.modified) == (3, 0o640, 1_000_000_000)
    assert (await done(sb.files.stat(path="folder"))).is_dir is True
    assert (await done(sb.files.stat("link"))).kind == "file"
    assert (await done(sb.files.stat("link", follow_links=False))).kind == "symlink"
    assert (await done(sb.files.stat("pipe"))).kind == "other"


async def test_a_folder_is_listed(start, done):
    sb = await start(files={"top/inner/note": "abc"})
    top = await done(sb.files.list())
    assert isinstance(top, cagekit.Bounded)
    assert isinstance(top, list)
    assert top.truncated is False
    assert [(info.path, info.kind) for info in top] == [("top", "directory")]
    assert [info.path for info in await done(sb.files.list("top"))] == ["inner"]
    below = await done(sb.files.list(path="top", recursive=True))
    assert [info.path for info in below] == ["inner", "inner/note"]


async def test_a_full_folder_is_removed_only_on_request(start, done):
    sb = await start(files={"note": "", "folder/note": ""})
    await done(sb.files.remove("note"))
    with pytest.raises(cagekit.FileError) as caught:
        await done(sb.files.remove("folder"))
    assert caught.value.errno == errno.ENOTEMPTY
    await done(sb.files.remove(path="folder", recursive=True))
    assert await done(sb.files.list()) == []


async def test_an_edit_replaces_one_match_or_all(start, done):
    sb = await start(files={"note": "one two two"})
    assert await done(sb.files.edit("note", "one", "1")) == 1
    with pytest.raises(cagekit.InvalidArgument):
        await done(sb.files.edit("note", "two", "2"))
    assert await done(sb.files.edit(path="note", old="two", new="2", replace_all=True)) == 2
    assert await done(sb.files.read_text("note")) == "1 2 2"


async def test_a_search_finds_lines_and_names(start, done):
    sb = await start(files={"a.txt": "hay\nNeedle\n", "src/b.py": "needle\nneedle\n"})
    (match,) = await done(sb.files.search("N.edle"))
    assert isinstance(match, cagekit.Match)
    assert (match.path, match.line, match.text) == ("a.txt", 2, "Needle")
    assert len(await done(sb.files.search("needle", ".", ignore_case=True))) == 3
    assert len(await done(sb.files.search(pattern="needle", path="src", ignore_case=True))) == 2
    cut = await done(sb.files.search("needle", max_matches=1))
    assert (len(cut), cut.truncated) == (1, True)
    (named,) = await done(sb.files.search(glob="*.py"))
    assert (named.path, named.line) == ("src/b.py", 0)


async def test_files_and_folders_are_uploaded_and_downloaded(sb, done, shell, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/note").write_text("abc")
    await done(sb.files.upload(tmp_path / "in", "folder"))
    await done(sb.files.upload(source=str(tmp_path / "in/note"), path="single"))
    assert await shell(sb, "cat folder/note single") == "abcabc"
    await done(sb.files.download("folder", tmp_path / "out"))
    await done(sb.files.download(path="single", destination=str(tmp_path / "single")))
    assert (tmp_path / "out/note").read_text() == "abc"
    assert (tmp_path / "single").read_text() == "abc"
