"""The tools that a model calls, built in and custom."""

import cagekit
from cagekit import Tool, ToolResult

BUILT_IN_TOOLS = """
    shell_exec file_read file_write file_list file_edit file_search code_run package_install
    http_request process_start process_list process_read process_kill
"""

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}


async def test_the_built_in_tools_are_defined(sb):
    definitions = {definition["name"]: definition for definition in sb.tool_definitions()}
    assert set(definitions) >= set(BUILT_IN_TOOLS.split())
    assert definitions["shell_exec"]["description"]
    assert "command" in definitions["shell_exec"]["input_schema"]["properties"]


async def test_arguments_are_a_mapping_or_json_or_absent(start, done):
    sb = await start(files={"note": "saved"})
    result = await done(sb.call_tool("shell_exec", {"command": "echo $((6 * 7))"}))
    assert isinstance(result, ToolResult)
    assert "42" in result.text
    assert (result.is_error, result.details["exit_code"], result.images) == (False, 0, [])
    read = await done(sb.call_tool(name="file_read", arguments='{"path": "note"}'))
    assert "saved" in read.text
    assert "note" in (await done(sb.call_tool("file_list"))).text


async def test_a_tool_outside_the_policy_is_refused(start, done):
    sb = await start(tools=["file_list"])
    assert [definition["name"] for definition in sb.tool_definitions()] == ["file_list"]
    assert not (await done(sb.call_tool("file_list"))).is_error
    refused = await done(sb.call_tool("shell_exec", {"command": "true"}))
    assert (refused.is_error, refused.details["error"]) == (True, "PolicyDenied")


async def test_a_blocking_tool_works_in_the_sandbox(start, done):
    def shout(arguments, context):
        assert isinstance(context, cagekit.ToolContext)
        context.files.write(f"{context.workdir}/note", arguments["text"])
        with context.spawn(["cat", "note"]) as process:
            return context.run("tr a-z A-Z", stdin=process.stdout.read()).stdout

    tool = Tool("shout", "Shouts a text.", SCHEMA, shout)
    assert (tool.name, tool.description) == ("shout", "Shouts a text.")
    assert (tool.input_schema, tool.call) == (SCHEMA, shout)
    sb = await start(custom_tools=[tool])
    (definition,) = [found for found in sb.tool_definitions() if found["name"] == "shout"]
    assert (definition["description"], definition["input_schema"]) == ("Shouts a text.", SCHEMA)
    result = await done(sb.call_tool("shout", {"text": "hi"}))
    assert (result.text, result.is_error) == ("HI", False)


async def test_an_async_tool_works_in_the_sandbox(start, done, png):
    async def shout(arguments, context):
        assert isinstance(context, cagekit.AsyncToolContext)
        await context.files.write(f"{context.workdir}/note", arguments["text"])
        async with await context.spawn(["cat", "note"]) as process:
            output = await context.run("tr a-z A-Z", stdin=await process.stdout.read())
        return ToolResult(text=output.stdout, is_error=False, details={"n": 2}, images=[png])

    tool = Tool(name="shout", description="Shouts a text.", input_schema=SCHEMA, call=shout)
    sb = await start(custom_tools=[tool])
    result = await done(sb.call_tool("shout", {"text": "hi"}))
    assert (result.text, result.is_error) == ("HI", False)
    assert (result.details, result.images) == ({"n": 2}, [png])


async def test_a_custom_tool_can_report_or_raise_an_error(start, done, png):
    def check(arguments, _context):
        if "text" not in arguments:
            raise ValueError("give a text")
        return ToolResult(arguments["text"], True, ["why"], [png])

    sb = await start(custom_tools=[Tool("check", "Rejects a text.", SCHEMA, check)])
    reported = await done(sb.call_tool("check", {"text": "no"}))
    assert (reported.text, reported.is_error) == ("no", True)
    assert (reported.details, reported.images) == (["why"], [png])
    raised = await done(sb.call_tool("check", {}))
    assert (raised.is_error, raised.details["error"]) == (True, cagekit.ToolFailed.code)
    assert "give a text" in raised.text


def test_a_tool_result_needs_only_its_text():
    result = ToolResult("fine")
    assert (result.text, result.is_error) == ("fine", False)
    assert (result.details, result.images) == (None, [])
