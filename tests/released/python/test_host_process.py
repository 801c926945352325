"""Threads, Ctrl-C, forks and the exit of the process that owns a sandbox."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cagekit

INTERRUPT = """
import signal, threading, cagekit

signal.signal(signal.SIGINT, signal.default_int_handler)
started = threading.Event()

def interrupt():
    started.wait()
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

threading.Thread(target=interrupt, daemon=True).start()
with cagekit.Sandbox() as sb:
    try:
        sb.run("echo $$ > pid; echo ready; exec sleep 1000", on_stdout=lambda _: started.set())
    except KeyboardInterrupt:
        print(sb.run("while kill -0 $(cat pid); do sleep 0.01; done; echo gone").stdout, end="")
"""

FORK = """
import os, sys, cagekit

with cagekit.Sandbox() as inherited:
    child = os.fork()
    if child == 0:
        try:
            inherited.run("true")
        except cagekit.SandboxClosed:
            with cagekit.Sandbox() as own:
                print(own.run("echo child").stdout, end="")
        sys.exit()
    os.waitpid(child, 0)
    print(inherited.run("echo parent").stdout, end="")
"""

EXIT = """
import sys, cagekit

sb = cagekit.Sandbox(audit=sys.argv[1])
"""


def run_program(source, *arguments):
    command = [sys.executable, "-c", source, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_threads_share_a_sandbox():
    with cagekit.Sandbox() as sb, ThreadPoolExecutor() as threads:
        sb.run("mkfifo pipe", check=True)
        # Neither command can end until the other has started.
        reading = threads.submit(sb.run, "cat pipe")
        sb.run("echo shared > pipe", check=True)
        assert reading.result().stdout == "shared\n"


def test_ctrl_c_ends_the_command_and_keeps_the_sandbox():
    assert run_program(INTERRUPT) == "gone\n"


def test_a_forked_process_has_only_its_own_sandboxes():
    assert run_program(FORK) == "child\nparent\n"


def test_an_open_sandbox_is_closed_at_exit(tmp_path):
    run_program(EXIT, tmp_path / "log.jsonl")
    last_line = (tmp_path / "log.jsonl").read_text().splitlines()[-1]
    assert json.loads(last_line)["event"] == "closed"
