//! Sandboxes work on any image, with nothing installed in it.

use std::fs;
use std::process::Command;

use cagekit::{Level, Limit, Phase, Protection, json};

use crate::servers::Registry;
use crate::support::*;

#[tokio::test]
async fn a_debian_image_keeps_its_programs_and_accounts() {
    let script = "python3 -c 'print(6 * 7)'; whoami; id -gn; getent passwd daemon | cut -d: -f3; \
                  hostname; getent hosts sandbox | cut -d' ' -f1; grep -E '^(names|search)' /etc/resolv.conf";
    let expected = "42\nagent\nagent\n1\nsandbox\n127.0.0.1\nnameserver 127.0.0.1";
    assert_eq!(run_once(builder().image(DEBIAN), script).await, expected);
}

#[tokio::test]
async fn an_image_of_one_program_gets_a_user_and_its_folders() {
    let script = "whoami; stat -c '%n %a %U' /workspace ~ /tmp /var/tmp /dev/shm";
    let expected = "agent\n/workspace 755 agent\n/home/agent 700 agent\n/tmp 1777 agent\n\
                    /var/tmp 1777 agent\n/dev/shm 1777 agent";
    assert_eq!(run_once(builder(), script).await, expected);
}

#[tokio::test]
async fn only_the_variables_of_an_images_own_settings_apply() {
    let sandbox = start(builder().image(OPINIONATED).disk("4MiB")).await;
    let found = sh(&sandbox, "echo $(whoami) $PWD $HOME $PATH $FROM_IMAGE $(id -u app)").await;
    assert_eq!(found, "agent /workspace /home/agent /opt/bin:/bin:/home/agent/.local/bin yes 777");
    for volume in ["/data", "/var/lib/store", "/tmp"] {
        sh(&sandbox, &format!("echo fits > {volume}/file")).await;
        let filled = sandbox.run(format!("head -c 5000000 /dev/zero > {volume}/file")).await;
        assert_eq!(filled.unwrap().limit, Some(Limit::Disk), "{volume}");
        sh(&sandbox, &format!("rm {volume}/file")).await;
    }
    let disk = sandbox.enforcement().get(Protection::Disk);
    assert!(disk.level == Level::Enforced && disk.detail.starts_with("4MiB"), "{disk:?}");
    assert!(disk.detail.contains("/var/lib/store"), "{disk:?}");
    sandbox.close().await.unwrap();
}

#[tokio::test]
async fn the_guests_layer_is_made_once() {
    let (first, second) = tokio::join!(start(builder()), start(builder()));
    let images = [&first, &second, &start(builder()).await].map(|sandbox| {
        docker(&["inspect", "--format", "{{.Image}}", &containers_of(sandbox.id())[0]])
    });
    assert!(images.iter().all(|image| *image == images[0]), "{images:?}");
}

/// Loads an image that has no files, with the given architecture and settings. Returns its name.
fn load_empty_image(architecture: &str, config: cagekit::Value) -> (String, CleanupGuard) {
    let folder = tempfile::tempdir().unwrap();
    let name = unique_name();
    let write = |file: &str, bytes: &[u8]| fs::write(folder.path().join(file), bytes).unwrap();
    let run = |argv: &[&str]| {
        stdout_of(Command::new(argv[0]).args(&argv[1..]).current_dir(&folder).output().unwrap())
    };
    write("layer.tar", &[0; 1024]);
    let layer = format!("sha256:{}", &run(&["sha256sum", "layer.tar"])[..64]);
    let mut image = json!({ "architecture": architecture, "os": "linux", "config": config });
    image["config"]["Labels"] = json!({ "cagekit-test": name });
    image["rootfs"] = json!({ "type": "layers", "diff_ids": [layer] });
    write("image.json", image.to_string().as_bytes());
    let tag = format!("{name}:latest");
    let manifest = json!([{ "Config": "image.json", "RepoTags": [tag], "Layers": ["layer.tar"] }]);
    write("manifest.json", manifest.to_string().as_bytes());
    run(&["tar", "-cf", "all.tar", "layer.tar", "image.json", "manifest.json"]);
    docker(&["load", "--input", path_str(&folder.path().join("all.tar"))]);
    (name, clean_up_on_drop(&["rmi", &tag]))
}

const NATIVE_ARCHITECTURE: &str = if cfg!(target_arch = "x86_64") { "amd64" } else { "arm64" };

#[tokio::test]
async fn an_empty_image_has_file_calls_and_no_build_script() {
    let (image, _cleanup) =
        load_empty_image(NATIVE_ARCHITECTURE, json!({ "User": "nobody-at-all" }));
    let sandbox = start(builder().image(&image).file("note", "here")).await;
    assert_eq!(sandbox.files().read_text("note").await.unwrap(), "here");
    sandbox.close().await.unwrap();
    let built = builder().image(image).build_script("true").start().await;
    assert_error(built, "ConfigError", &["`build_script`", "use an image that has /bin/sh"]);
}

#[tokio::test]
async fn an_image_for_another_architecture_is_refused() {
    let (image, _cleanup) = load_empty_image("s390x", json!({}));
    let started = builder().image(image).start().await;
    assert_error(started, "ConfigError", &["linux/s390x", "--platform"]);
}

#[tokio::test]
async fn a_volume_that_cannot_be_covered_is_refused() {
    let (image, _cleanup) =
        load_empty_image(NATIVE_ARCHITECTURE, json!({ "Volumes": { "relative": {} } }));
    let id = unique_name();
    let started = builder().image(image).id(&id).start().await;
    assert_error(started, "ConfigError", &["VOLUME", "absolute path"]);
    assert_eq!(containers_of(&id), [""; 0]);
}

#[tokio::test]
async fn a_missing_image_is_pulled_with_progress() {
    let registry = Registry::start().await;
    let name = unique_name();
    let image = format!("{}/{name}", registry.address);
    let other_tag = format!("{image}:other");
    let _cleanup = [
        clean_up_on_drop(&["rmi", &image, &other_tag]),
        clean_up_on_drop(&["rm", "--force", &name]),
    ];
    // Make a new layer, push it and remove it, because a layer that the daemon still had would not
    // be downloaded.
    docker(&["run", "--name", &name, "--network=none", BUSYBOX, "sh", "-c", "hostname > /pulled"]);
    docker(&["commit", &name, &image]);
    docker(&["tag", &image, &other_tag]);
    docker(&["push", "--all-tags", &image]);
    docker(&["rmi", &image, &other_tag]);

    let (pulling, progress) = record_progress(builder().image(&image));
    assert_eq!(run_once(pulling.clone(), "ls /pulled").await, "/pulled");
    let steps = std::mem::take(&mut *progress.lock().unwrap());
    assert!(steps.iter().all(|step| step.phase == Phase::Pull));
    assert!(steps.iter().any(|step| step.layer.is_some() && step.bytes.is_some()), "{steps:?}");
    assert_eq!(docker(&["images", "--format", "{{.Tag}}", &image]), "latest");

    run_once(pulling, "true").await;
    assert!(progress.lock().unwrap().is_empty());
    let missing = builder().image(format!("{image}:missing")).start().await;
    assert_error(missing, "ConfigError", &[":missing", "cannot be pulled", "docker pull"]);
    let invalid = builder().image(format!("{image}/Capital")).start().await;
    assert_error(invalid, "ConfigError", &["lowercase", "check its name"]);
}
