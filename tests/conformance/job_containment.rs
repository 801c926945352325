//! A job shares the guest's session, and the guest suspends it. `cagekit run` starts its command as
//! one. The command's own tests have the rest, but they cannot cap Landlock's ABI.

use cagekit::{Process, SandboxHandle};
use tokio::io::AsyncReadExt;

use crate::support::*;

async fn start_job(sandbox: &SandboxHandle, code: &str) -> Process {
    sandbox.spawn(["python3", "-c", code]).job(None).await.unwrap()
}

/// From the guest's process group, a job could stop the guest with `kill(0, SIGSTOP)`.
#[tokio::test]
async fn a_job_cannot_join_the_guests_process_group() {
    let sandbox = sandbox().await;
    let code = "import os
own, guests = os.getpgrp(), os.getppid()
for group in own, guests:
    if os.fork() == 0:
        try:
            os.setpgid(0, group)
        except PermissionError:
            os._exit(1)
        os._exit(0)
    print('refused' if os.wait()[1] else 'joined', flush=True)";
    let mut job = start_job(&sandbox, code).await;
    let mut output = String::new();
    job.stdout.take().unwrap().read_to_string(&mut output).await.unwrap();
    assert_eq!(output, "joined\nrefused\n");
}

#[tokio::test]
async fn a_suspension_stops_a_process_that_has_left_the_job() {
    needs!(InThisProcess);
    let sandbox = sandbox().await;
    let code = "import os, signal, subprocess
daemon = subprocess.Popen(['sleep', '1000'], start_new_session=True)
os.kill(0, signal.SIGTSTP)
daemon.terminate()
raise SystemExit(-daemon.wait())";
    let job = start_job(&sandbox, code).await;
    let control = job.control();
    assert_eq!(control.wait_for_stop().await, Some(libc::SIGTSTP));
    assert!(control.suspend().await);

    // The daemon can die of SIGTERM only if it is continued too.
    control.resume(true);
    assert_eq!(job.wait().await.unwrap().exit_code, libc::SIGTERM);
}
