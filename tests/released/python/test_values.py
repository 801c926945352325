"""The classes of results, which a program also builds, for example to test its own callbacks.

A later release may add fields at the end of a class, if they have defaults.
"""

import cagekit
import pytest

FIELDS = {
    "Address": "host port",
    "Call": "sandbox tool arguments",
    "CodeError": "name message traceback",
    "CodeOutput": """
        success stdout stderr value error images truncated timed_out state_lost limit denials
        duration
    """,
    "Denial": "host port reason rule message",
    "Diff": "added changed removed patch truncated",
    "Exit": "exit_code signal limit",
    "FileInfo": "path kind size mode modified",
    "Job": "id pid command exit",
    "JobOutput": "job text truncated",
    "Match": "path line text",
    "Output": """
        success exit_code signal stdout stderr stdout_bytes stderr_bytes truncated timed_out limit
        denials duration
    """,
    "Progress": "phase message layer done_bytes total_bytes",
    "Snapshot": "id sandbox created entries bytes store",
    "Status": "level detail",
    "ToolResult": "text is_error details images",
}


@pytest.mark.parametrize("class_name", FIELDS)
def test_a_result_is_built_by_position_or_by_keyword(class_name):
    result_class = getattr(cagekit, class_name)
    values = {name: f"the {name}" for name in FIELDS[class_name].split()}
    result = result_class(*values.values())
    assert {name: getattr(result, name) for name in values} == values
    assert result == result_class(**values)


def test_a_bounded_list_is_built_from_its_items():
    for bounded in (cagekit.Bounded([1], True), cagekit.Bounded(items=[1], truncated=True)):
        assert (bounded, bounded.truncated) == ([1], True)
