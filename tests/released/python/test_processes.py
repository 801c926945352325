"""Background processes, whose output the sandbox keeps."""

import signal
from datetime import timedelta

import cagekit


async def test_a_background_process_is_read_listed_and_killed(sb, done, is_async):
    assert isinstance(sb.processes, cagekit.AsyncProcesses if is_async else cagekit.Processes)
    job = await done(sb.processes.start("echo $$; exec sleep 1000"))
    assert isinstance(job, cagekit.Job)
    assert "sleep 1000" in job.command
    assert job.exit is None

    output = await done(sb.processes.read(job.id, wait=timedelta(minutes=1)))
    assert isinstance(output, cagekit.JobOutput)
    assert (output.job.id, output.text, output.truncated) == (job.id, f"{job.pid}\n", False)
    assert (await done(sb.processes.read(id=job.id))).text == ""

    other = await done(sb.processes.start(cmd=["sleep", "1000"]))
    assert [listed.id for listed in await done(sb.processes.list())] == [job.id, other.id]
    assert (await done(sb.processes.kill(job.id))).exit.signal == signal.SIGKILL
    assert (await done(sb.processes.kill(id=other.id))).exit.signal == signal.SIGKILL
