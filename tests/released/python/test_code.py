"""Cells of code, and the packages that they import."""

import json

import cagekit
import pytest

PNG_SIGNATURE = b"\x89PNG"

WHEEL_FILES = {
    "tiny.py": "answer = 42",
    "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
    "tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
    "tiny-1.dist-info/RECORD": "",
}

NPM_FILES = {
    "package/package.json": json.dumps({"name": "tiny", "version": "1.0.0"}),
    "package/index.js": "exports.answer = 42",
}


async def test_cells_share_their_state_and_report_errors(sb, done):
    await done(sb.run_code("import sys; x = 6"))
    cell = await done(sb.run_code("print('out'); print('err', file=sys.stderr); x * 7"))
    assert isinstance(cell, cagekit.CodeOutput)
    assert (cell.success, cell.value, cell.error) == (True, "42", None)
    assert (cell.stdout, cell.stderr, cell.images) == ("out\n", "err\n", [])
    assert (cell.truncated, cell.timed_out, cell.state_lost) == (False, False, False)
    assert (cell.limit, cell.denials) == (None, [])
    assert isinstance(cell.duration, float)

    failed = await done(sb.run_code("raise ValueError('wrong')"))
    assert not failed.success
    assert isinstance(failed.error, cagekit.CodeError)
    assert (failed.error.name, failed.error.message) == ("ValueError", "wrong")
    assert "ValueError" in failed.error.traceback

    assert (await done(sb.run_code("print('x' * 5000)", max_output="1KiB"))).truncated
    assert (await done(sb.run_code("import os; os._exit(1)"))).state_lost
    assert (await done(sb.run_code("import time; time.sleep(30)", timeout=0.2))).timed_out


async def test_a_cell_may_be_in_another_language(sb, done):
    assert (await done(sb.run_code("[1, 2].length", "node"))).value == "2"
    assert (await done(sb.run_code(code="echo $((6 * 7))", language="bash"))).stdout == "42\n"


def test_a_figure_comes_back_as_an_image():
    with cagekit.Sandbox() as sb:
        cell = sb.run_code("import matplotlib.pyplot as plt; plt.plot([1, 2])", "python")
    assert [image[:4] for image in cell.images] == [PNG_SIGNATURE]


def test_pip_installs_a_package():
    files = {f"source/{path}": text for path, text in WHEEL_FILES.items()}
    env = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/workspace"}
    with cagekit.Sandbox(files=files, env=env) as sb:
        sb.run("python3 -m zipfile -c ../tiny-1-py3-none-any.whl *", cwd="source", check=True)
        assert sb.run_code("import tiny").error.name == "ModuleNotFoundError"
        assert sb.install("tiny").success
        assert sb.run_code("import tiny; tiny.answer").value == "42"


async def test_npm_installs_a_package():
    async with cagekit.AsyncSandbox(files=NPM_FILES, env={"NPM_CONFIG_OFFLINE": "true"}) as sb:
        await sb.run("tar czf tiny.tgz package", check=True)
        assert (await sb.install(["./tiny.tgz"], "npm")).success
        assert (await sb.run_code("require('tiny').answer", "node")).value == "42"


async def test_a_package_name_cannot_be_an_option(sb, done):
    with pytest.raises(cagekit.InvalidArgument):
        await done(sb.install(["--version"], "npm"))
    with pytest.raises(cagekit.InvalidArgument):
        await done(sb.install(packages="--version", manager="pip"))
