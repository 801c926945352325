"""Prints, as JSON, the API that each binding must have. It is read from the Rust source.

The output maps a class to its members, and a member to the options that it must take. Names are in
snake_case, and `constructor` stands for the way that the language makes the object. The tests of
both bindings compare their classes with it, so a public Rust method fails those tests until both
bindings have it, or one of the tables here accounts for it.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]
SOURCE_FOLDERS = ["src", "cagekit-core/src", "cagekit-egress/src", "cagekit-snapshot/src"]

# The Rust types whose methods are calls, with the class that has them in a binding.
CLASSES = {
    "Builder": "Sandbox",
    "Busy": "Busy",
    "DenialWatch": "DenialWatch",
    "Files": "Files",
    "Pool": "Pool",
    "Process": "Process",
    "Processes": "Processes",
    "SandboxHandle": "Sandbox",
    "Snapshot": "SnapshotStore",
    "SnapshotStore": "SnapshotStore",
    "ToolContext": "ToolContext",
}

# The Rust types whose methods set up one call. In a binding they are that call's options.
CALL_BUILDERS = {
    "Connect": "Sandbox.connect",
    "Run": "Sandbox.run",
    "RunCode": "Sandbox.run_code",
    "Search": "Files.search",
    "Spawn": "Sandbox.spawn",
}

# The calls that have another form in the bindings, mostly because Rust has no optional arguments.
OTHER_FORM = {
    "cagekit::builder": "Sandbox.constructor",
    "cagekit::connect": "Sandbox.connect(url)",
    "Builder::check": "Sandbox.check_options",
    "Builder::pool": "Pool.constructor(size)",
    "Builder::start": "Sandbox.constructor",
    "Builder::tool_definitions": "Sandbox.tool_definitions_for",
    "Connect::list": "Sandbox.list(url, token, ca_file)",
    # Each key of a narrowing is an option. The bindings' tests compare the keys with Rust's.
    "Connect::narrow": "Sandbox.connect",
    "Connect::snapshot_store": "SnapshotStore.connect(url, token, ca_file)",
    "Files::edit_all": "Files.edit(replace_all)",
    "Files::edit_with": "Files.edit(replace_all, encoding)",
    "Files::list_recursive": "Files.list(recursive)",
    "Files::lstat": "Files.stat(follow_links)",
    "Files::read_range": "Files.read(offset, length)",
    "Files::read_text_as": "Files.read_text(encoding)",
    "Files::remove_recursive": "Files.remove(recursive)",
    "Files::write_with": "Files.write(append, mode)",
    "Pool::max_concurrent": "Pool.constructor(max_concurrent)",
    "Process::stdin": "Process.write",
    "SandboxHandle::fork_with": "Sandbox.fork(scope)",
    "SandboxHandle::policy": "Sandbox.resolved_policy",
    "SandboxHandle::snapshot_with": "Sandbox.snapshot(scope)",
    "Snapshot::export": "SnapshotStore.export_tar",
    "SnapshotStore::import": "SnapshotStore.import_tar",
    "SnapshotStore::new": "SnapshotStore.constructor(folder)",
    "SnapshotStore::usual": "SnapshotStore.constructor",
    "ToolContext::policy": "ToolContext.resolved_policy",
}

RUST_ONLY = {
    "cagekit::prune": "It tidies the whole machine. Both packages have it as `cagekit prune`.",
    "cagekit::prune_pods": "Both packages have it as `cagekit prune --backend kubernetes`.",
    "cagekit::prune_homes": "Both packages have it as `cagekit prune --homes`.",
    "Builder::narrow": "It is for writing a server. Both packages have one, `cagekit serve`.",
    "Files::read_to": "It takes a tokio writer. `download` copies a file of any size.",
    "Files::write_from": "It takes a tokio reader. `upload` copies a file of any size.",
    "Process::control": "It lets another task signal the process. A binding shares the process.",
    "Process::new": "It is for custom backends, which are written in Rust.",
}

BINDINGS_ONLY = {
    "Busy.release": "Rust drops the guard instead.",
}

# Each captures the doc comment and attributes above an item, its name, and any signature.
PREAMBLE = r"((?:^ *(?:///|#\[).*\n)*)"
METHOD = re.compile(PREAMBLE + r"^    pub (?:const |async )*fn (\w+)([^{]*)", re.MULTILINE)
FIELD = re.compile(PREAMBLE + r"^    pub (\w+):()", re.MULTILINE)
FUNCTION = re.compile(PREAMBLE + r"^pub (?:const |async )*fn (\w+)()", re.MULTILINE)

IMPL_BLOCK = re.compile(r"^impl(?:<.*?>)? (\w+)(?:<.*?>)? \{\n((?s:.*?))^\}", re.MULTILINE)
PROCESS_STRUCT = re.compile(r"^pub struct Process \{\n(.*?)^\}", re.MULTILINE | re.DOTALL)


def public_items(pattern: re.Pattern[str], code: str) -> Iterator[tuple[str, str]]:
    """Yields the name and the rest of the signature of each item that is not hidden."""
    for preamble, name, signature in pattern.findall(code):
        if "#[doc(hidden)]" not in preamble:
            yield name, signature


def calls_in(code: str) -> Iterator[str]:
    for rust_type, block in IMPL_BLOCK.findall(code):
        if rust_type not in CLASSES and rust_type not in CALL_BUILDERS:
            continue
        for name, signature in public_items(METHOD, block):
            # The builder's setters are a sandbox's options, which come from the schema instead.
            is_setter = rust_type == "Builder" and signature.rstrip().endswith("-> Self")
            if not is_setter:
                yield f"{rust_type}::{name}"
    for struct in PROCESS_STRUCT.findall(code):
        for name, _ in public_items(FIELD, struct):
            yield f"Process::{name}"


def rust_calls() -> set[str]:
    """Finds the public calls, each as `Type::name`, wherever their `impl` blocks are."""
    calls: set[str] = set()
    for folder in SOURCE_FOLDERS:
        for file in (TOP / folder).rglob("*.rs"):
            code = file.read_text(encoding="utf-8")
            calls.update(calls_in(code))
            if folder == "src":
                calls.update(f"cagekit::{name}" for name, _ in public_items(FUNCTION, code))
    return calls


def binding_form(call: str) -> str:
    """Returns a call as `Class.member` or `Class.member(option, ...)`."""
    rust_type, name = call.split("::")
    if call in OTHER_FORM:
        return OTHER_FORM[call]
    if rust_type in CALL_BUILDERS:
        return f"{CALL_BUILDERS[rust_type]}({name})"
    if rust_type in CLASSES:
        return f"{CLASSES[rust_type]}.{name}"
    sys.exit(f"{call} is in neither OTHER_FORM nor RUST_ONLY, in {__file__}")


def expected_api() -> dict[str, dict[str, list[str]]]:
    calls = rust_calls()
    # A renamed type or a change in the source's shape must not make the check pass for less.
    types_found = {call.split("::")[0] for call in calls}
    not_found = ({*OTHER_FORM, *RUST_ONLY} - calls) | ({*CALL_BUILDERS} - types_found)
    if not_found:
        sys.exit(f"{__file__} lists what the Rust source does not have: {sorted(not_found)}")

    forms = [binding_form(call) for call in sorted(calls) if call not in RUST_ONLY]
    api: dict[str, dict[str, list[str]]] = {}
    for form in [*forms, *BINDINGS_ONLY]:
        class_name, member, *options = re.findall(r"\w+", form)
        api.setdefault(class_name, {}).setdefault(member, []).extend(options)
    return api


if __name__ == "__main__":
    print(json.dumps(expected_api(), indent=2))
