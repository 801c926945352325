"""`mcp`, with the official Python client."""

import asyncio
import contextlib
import http.client
import json

import httpx2 as httpx
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

TOKEN = "a-canary-that-is-the-token"
WAIT_UNTIL_NO_SLEEP = "while grep -qx sleep /proc/[0-9]*/comm; do :; done"
ONE_PIXEL_PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


def over_stdio(cagekit, *flags):
    arguments = ["mcp", *map(str, flags)]
    return Client(
        StdioServerParameters(
            command=cagekit.path, args=arguments, env=cagekit.env, cwd=cagekit.project
        )
    )


@pytest.fixture
def url(cagekit):
    log = cagekit.home / "log.jsonl"
    with cagekit.start("mcp", "--http", 0, "--audit", log, env={"CAGEKIT_TOKEN": TOKEN}) as server:
        yield server.stderr.readline().decode().split()[-1]
        server.terminate()
        assert server.wait(60) == 0


@contextlib.asynccontextmanager
async def over_http(url):
    async with (
        httpx.AsyncClient(
            headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60, trust_env=False
        ) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        yield client


@pytest.fixture(params=["stdio", "http"])
def connect(request, cagekit):
    if request.param == "stdio":
        return lambda: over_stdio(cagekit)
    url = request.getfixturevalue("url")
    return lambda: over_http(url)


async def sh(client, command, **options):
    return await client.call_tool("shell_exec", {"command": command}, **options)


async def test_each_client_has_a_private_sandbox_with_no_network(cagekit, connect):
    (cagekit.project / "cagekit.toml").write_text("workspace = '.'")
    cagekit("trust")
    async with connect() as first, connect() as second:
        assert "code_run" in [tool.name for tool in (await first.list_tools()).tools]
        await first.call_tool("file_write", {"path": "mine", "content": "kept"})
        assert "kept" in (await sh(first, "cat mine")).content[0].text
        assert "none" in (await sh(second, "ls -A | grep . || echo none")).content[0].text
        assert "add `denied.test`" in (await sh(first, "curl https://denied.test")).content[0].text
        assert (await sh(first, "rm -rf /")).is_error
        plot = await first.call_tool(
            "code_run", {"code": "import matplotlib.pyplot as p; p.plot([1])"}
        )
        assert (plot.content[1].mime_type, plot.content[1].data[:5]) == ("image/png", "iVBOR")


async def test_an_image_file_reaches_the_client_as_an_image(connect):
    async with connect() as client:
        await sh(client, f"echo {ONE_PIXEL_PNG} | base64 -d >pixel.png")
        result = await client.call_tool("file_read", {"path": "pixel.png"})
    assert not result.is_error
    assert [block.type for block in result.content] == ["text", "image"]
    assert (result.content[1].mime_type, result.content[1].data) == ("image/png", ONE_PIXEL_PNG)


async def test_a_call_reports_progress_and_can_be_cancelled(connect):
    async with connect() as client:
        running = asyncio.Event()

        async def on_progress(progress, total, message):
            if message == "running shell_exec" and progress > 1:
                running.set()

        call = asyncio.create_task(
            sh(client, "touch began; sleep 1000", progress_callback=on_progress)
        )
        await asyncio.wait_for(running.wait(), 60)
        call.cancel()
        result = await sh(client, f"timeout 60 sh -c '{WAIT_UNTIL_NO_SLEEP}' && ls")
        assert "began" in result.content[0].text


async def test_the_server_offers_the_policys_tools_and_closes_its_log(cagekit):
    file = cagekit.home / "p.toml"
    file.write_text("tools = 'file_list'\naudit = 'log.jsonl'")
    async with over_stdio(cagekit, "-c", file) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["file_list"]
        assert (await sh(client, "true")).is_error
    assert (
        json.loads((cagekit.home / "log.jsonl").read_text().splitlines()[-1])["event"] == "closed"
    )
    assert "shell_exec" in cagekit("mcp", "-n", "shell_exec", code=125)[1]


async def tool_names(cagekit, *flags):
    async with over_stdio(cagekit, *flags) as client:
        return {tool.name for tool in (await client.list_tools()).tools}


async def test_the_browser_tools_are_listed_only_if_the_policy_names_them(cagekit):
    file = cagekit.home / "p.toml"
    file.write_text("tools = ['browser']")
    browser = await tool_names(cagekit, "-c", file)
    assert {"browser_navigate", "browser_click", "browser_screenshot"} <= browser
    assert all(name.startswith("browser_") for name in browser)

    default = await tool_names(cagekit)
    assert "shell_exec" in default
    assert not any(name.startswith("browser_") for name in default)


async def test_a_sandbox_that_has_ended_is_replaced_once_the_model_is_told(cagekit):
    async with over_stdio(cagekit, "--lifetime", "3s") as client:
        assert (await sh(client, "sleep 1000")).is_error
        assert "has ended" in (await sh(client, "true")).content[0].text
        assert not (await sh(client, "true")).is_error


async def test_a_client_that_leaves_loses_its_sandbox(cagekit, url):
    async with over_http(url) as client:
        await sh(client, "true")
    async with asyncio.timeout(60):
        while '"closed"' not in (cagekit.home / "log.jsonl").read_text():  # noqa: ASYNC110
            await asyncio.sleep(0.05)


def initialize_status(url, **headers):
    params = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "", "version": ""},
    }
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params})
    default_headers = {
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
    }
    with contextlib.closing(http.client.HTTPConnection(url.split("/")[2])) as connection:
        connection.request("POST", "/mcp", body, default_headers | headers)
        return connection.getresponse().status


def test_http_checks_the_token_the_origin_and_the_host(url):
    authorization = f"Bearer {TOKEN}"
    assert url.startswith("http://127.0.0.1:")
    assert initialize_status(url) == initialize_status(url, Authorization=authorization[:-1]) == 401
    assert initialize_status(url, Authorization=authorization) == 200
    assert (
        initialize_status(url, Authorization=authorization, Origin="http://localhost:6274") == 200
    )
    for header in {"Origin": "https://page.test"}, {"Origin": "null"}, {"Host": "rebound.test"}:
        assert initialize_status(url, Authorization=authorization, **header) == 403


def test_a_token_is_made_if_none_is_given_and_a_weak_one_is_refused(cagekit):
    assert "too short" in cagekit("mcp", "--http", 0, env={"CAGEKIT_TOKEN": ""}, code=125)[1]
    with cagekit.start("mcp", "--http", 0) as server:
        token, url = (server.stderr.readline().decode().split()[-1] for _ in range(2))
        codes = initialize_status(url), initialize_status(url, Authorization=f"Bearer {token}")
        server.terminate()
    assert codes == (401, 200)
