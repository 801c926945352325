//! The built-in backends: by name, through their own crates, and with the options that they take.

use std::collections::BTreeMap;
use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use cagekit::policy::{BackendKind, ResolvedPolicy};
use cagekit::{Backend, Builder, Phase, Progress, Protection, Result, async_trait, json};
use cagekit_core::ProgressListener;
use cagekit_docker::Docker;
use cagekit_gvisor::Gvisor;
use cagekit_landlock::Landlock;
use cagekit_link::image::{ImageStore, UnpackedImage};

use crate::support::{
    error_code, eventually, host_shell, is_child, run_in_child, shell, temporary_folder,
    unique_name,
};

const READ_MARKER: &str = "read line < /marker; echo $line $FROM_IMAGE";

/// Gives the same folder for every image.
struct OneImage(PathBuf);

#[async_trait]
impl ImageStore for OneImage {
    async fn unpack(&self, policy: &ResolvedPolicy) -> Result<UnpackedImage> {
        let env = BTreeMap::from([("FROM_IMAGE".to_owned(), policy.image.clone().unwrap())]);
        Ok(UnpackedImage { root: self.0.clone(), env })
    }
}

fn with_image() -> Builder {
    cagekit::builder()
        .docker_host(env::var("CAGEKIT_TEST_DOCKER_HOST").unwrap())
        .image(env::var("CAGEKIT_TEST_IMAGE").unwrap())
}

/// Makes a root file system that has only a shell, its libraries and the file `/marker`.
fn make_rootfs(folder: &Path) -> PathBuf {
    let script = "mkdir rootfs
        cp -L --parents /bin/sh $(ldd /bin/sh | grep -o '/[^ ]*') rootfs
        echo rootfs > rootfs/marker
        chmod -R a+rX .";
    host_shell(folder, script);
    folder.join("rootfs")
}

#[tokio::test]
async fn landlock_has_two_modes() {
    for (mode, is_bare) in [("namespaced", false), ("bare", true)] {
        let builder = cagekit::builder().backend(BackendKind::Landlock).landlock_mode(mode);
        let sandbox = builder.start().await.unwrap();
        let detail = &sandbox.enforcement().get(Protection::Filesystem).detail;
        assert_eq!(detail.starts_with("bare mode"), is_bare);
        assert_eq!(shell(&sandbox, "pwd").await.trim_end(), sandbox.workdir());
        sandbox.close().await.unwrap();
    }
}

#[tokio::test]
async fn landlock_can_keep_to_an_older_abi() {
    cagekit_landlock::warm_up();
    assert_eq!(Landlock::default().name(), "landlock");
    let builder = cagekit::builder().custom_backend(Landlock::new().up_to_abi(2));
    let sandbox = builder.start().await.unwrap();
    assert!(sandbox.enforcement().get(Protection::Filesystem).detail.contains('2'));
    assert_eq!(shell(&sandbox, "echo hello").await, "hello\n");
}

#[tokio::test]
async fn docker_builds_an_image_and_takes_a_runtime_and_a_filter() {
    let (_guard, folder) = temporary_folder();
    let rule = json!({"names": ["symlink", "symlinkat"], "action": "SCMP_ACT_ERRNO"});
    let profile = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]});
    fs::write(folder.join("seccomp.json"), profile.to_string()).unwrap();
    // The comment makes the script new to the cache, and each run of it leaves a different marker.
    let script =
        format!("cat /proc/sys/kernel/random/uuid > /marker; echo built # {}", unique_name());
    let builder = with_image().backend("docker").build_script(script);
    let link = "ln -s /marker link; ls";

    let steps = Arc::new(Mutex::new(Vec::new()));
    let heard = Arc::clone(&steps);
    let listener = move |step: &Progress| heard.lock().unwrap().push(step.clone());
    let first = builder.clone().on_progress(listener).start().await.unwrap();
    assert_eq!(first.backend(), "docker");
    assert_eq!(shell(&first, link).await, "link\n");
    let marker = shell(&first, READ_MARKER).await;
    first.close().await.unwrap();
    let is_output = |step: &Progress| step.phase == Phase::Build && step.message == "built";
    assert!(steps.lock().unwrap().iter().any(is_output));

    let builder = builder.rebuild(true).docker_seccomp(folder.join("seccomp.json"));
    let second = builder.docker_runtime("runc").start().await.unwrap();
    assert_ne!(shell(&second, READ_MARKER).await, marker);
    assert_eq!(shell(&second, link).await, "");
    second.close().await.unwrap();
}

#[tokio::test]
async fn docker_needs_its_daemon_and_its_runtime() {
    let (_guard, folder) = temporary_folder();
    let missing = format!("unix://{}/none", folder.display());
    let builder = with_image().custom_backend(Docker::default());
    assert_eq!(error_code(builder.docker_host(&missing).start().await), "BackendUnavailable");
    assert_eq!(error_code(with_image().docker_runtime("no-such").start().await), "ConfigError");
}

#[tokio::test]
async fn gvisor_takes_a_root_file_system_and_a_runsc() {
    let (_guard, folder) = temporary_folder();
    let builder = cagekit::builder().backend("gvisor").rootfs(make_rootfs(&folder));
    let path = env::var_os("PATH").unwrap();
    let runsc = env::split_paths(&path).map(|bin| bin.join("runsc")).find(|file| file.exists());
    let sandbox = builder.clone().runsc(runsc.unwrap()).start().await.unwrap();
    assert_eq!(sandbox.backend(), "gvisor");
    assert_eq!(shell(&sandbox, READ_MARKER).await, "rootfs\n");
    sandbox.close().await.unwrap();
    assert_eq!(error_code(builder.runsc(folder.join("none")).start().await), "ConfigError");
}

#[tokio::test]
async fn gvisor_takes_images_from_a_custom_store() {
    let (_guard, folder) = temporary_folder();
    let backend = Gvisor::new().images(OneImage(make_rootfs(&folder)));
    let sandbox = cagekit::builder().custom_backend(backend).image("tiny").start().await.unwrap();
    assert_eq!(shell(&sandbox, READ_MARKER).await, "rootfs tiny\n");
    sandbox.close().await.unwrap();
}

/// The child has a cache of its own, and `DOCKER_HOST` names no daemon, so `prune` leaves the
/// images of other tests alone.
#[tokio::test]
async fn docker_unpacks_an_image_and_prune_removes_it() {
    if !is_child() {
        let (_guard, folder) = temporary_folder();
        let missing = format!("unix://{}/none", folder.display());
        let test = "backends::docker_unpacks_an_image_and_prune_removes_it";
        return run_in_child(test, &[("DOCKER_HOST", &missing)]);
    }
    let phases = Arc::new(Mutex::new(Vec::new()));
    let heard = Arc::clone(&phases);
    let listener: ProgressListener = Arc::new(move |step| heard.lock().unwrap().push(step.phase));
    // A new image is one that no other process has mounted, which `prune` would spare.
    let name = unique_name();
    let policy = with_image().build_script(format!("echo {name} > /marker")).check().unwrap();
    let image = Docker::new().on_progress(Some(listener)).unpack(&policy).await.unwrap();
    assert_eq!(fs::read_to_string(image.root.join("marker")).unwrap().trim_end(), name);
    assert!(phases.lock().unwrap().contains(&Phase::Unpack));

    eventually(async || !cagekit::prune(None).await.unwrap().is_empty() && !image.root.exists())
        .await;
    let missing = env::var("DOCKER_HOST").unwrap();
    assert_eq!(error_code(cagekit::prune(Some(&missing)).await), "BackendUnavailable");
    assert_eq!(error_code(cagekit_docker::prune(Some(&missing)).await), "BackendUnavailable");
}

#[tokio::test]
async fn prune_spares_a_sandbox_whose_owner_lives() {
    let sandbox =
        cagekit::builder().landlock_mode("bare").file("note", "text").start().await.unwrap();
    let _removed: Vec<String> = cagekit_landlock::prune();
    assert_eq!(shell(&sandbox, "cat note").await, "text");
    sandbox.close().await.unwrap();
}

#[test]
fn progress_can_be_made_by_a_backend() {
    let mut step = Progress::new(Phase::Pull, "downloading");
    assert_eq!((&step.layer, step.bytes), (&None, None));
    step.layer = Some("first".to_owned());
    step.bytes = Some((1_u64, 2_u64));
    assert_eq!(json!(step)["phase"], "pull");
}
