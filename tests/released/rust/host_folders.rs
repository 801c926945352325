//! The options that show the host's files and variables to a sandbox, or guard them.

use std::fs;

use cagekit::policy::{MountPurpose, ResolvedMount};
use cagekit::{Mount, Policy};

use crate::support::{
    error_code, host_shell, is_child, run_in_child, shell, start, temporary_folder,
};

#[tokio::test]
async fn a_host_folder_is_the_workspace() {
    let (_guard, host) = temporary_folder();
    fs::write(host.join("note"), "host").unwrap();
    let sandbox = cagekit::builder().workspace(&host).start().await.unwrap();
    assert_eq!(shell(&sandbox, "cat note; echo inside > new").await, "host");
    assert_eq!(fs::read_to_string(host.join("new")).unwrap(), "inside\n");
}

#[tokio::test]
async fn a_mount_is_read_only_unless_it_says_otherwise() {
    let (_guard, host) = temporary_folder();
    fs::write(host.join("note"), "host").unwrap();
    let path = host.to_str().unwrap();
    let plain = cagekit::builder().mount(path).start().await.unwrap();
    assert_eq!(plain.files().read_text(&format!("{path}/note")).await.unwrap(), "host");
    let refusal = error_code(plain.files().write(&format!("{path}/new"), "inside").await);
    assert!(["EROFS", "EACCES"].contains(&refusal), "{refusal}");

    let mount = Mount::new(&host).at("/data").writable();
    let writable = cagekit::builder().mount(mount).start().await.unwrap();
    shell(&writable, "echo inside > /data/new").await;
    assert_eq!(fs::read_to_string(host.join("new")).unwrap(), "inside\n");

    let mut mounts = writable.policy().mounts.iter();
    let resolved: &ResolvedMount = mounts.find(|mount| mount.target == "/data").unwrap();
    assert_eq!((&resolved.source, resolved.purpose), (&host, MountPurpose::Asked));
    assert!(resolved.is_dir && !resolved.readonly);
}

#[tokio::test]
async fn a_hidden_file_shows_no_content() {
    let (_guard, host) = temporary_folder();
    host_shell(&host, "printf host > note; printf dummy > key.pem");
    let sandbox = cagekit::builder().workspace(&host).hide(["*.pem"]).start().await.unwrap();
    assert_eq!(sandbox.run("cat key.pem note").await.unwrap().stdout, b"host");
    assert_eq!(fs::read_to_string(host.join("key.pem")).unwrap(), "dummy");
    assert!(sandbox.policy().mounts.iter().any(|mount| mount.purpose == MountPurpose::Hidden));
}

#[tokio::test]
async fn git_hooks_are_guarded_unless_the_policy_lifts_that() {
    let (_guard, host) = temporary_folder();
    host_shell(&host, "git init --quiet");
    let script = "echo inside > new; mkdir -p .git/hooks; echo inside > .git/hooks/note";
    let guarded = cagekit::builder().workspace(&host).start().await.unwrap();
    guarded.run(script).await.unwrap();
    assert!(guarded.policy().mounts.iter().any(|mount| mount.purpose == MountPurpose::GitGuard));
    guarded.close().await.unwrap();
    assert!(host.join("new").exists());
    assert!(!host.join(".git/hooks/note").exists());

    let open = cagekit::builder().workspace(&host).writable_git_config(true).start().await.unwrap();
    shell(&open, script).await;
    assert!(host.join(".git/hooks/note").exists());
}

#[tokio::test]
async fn a_toolchain_puts_a_program_on_the_path() {
    let (_guard, host) = temporary_folder();
    host_shell(&host, r"printf '#!/bin/sh\necho hello\n' > greeter; chmod 755 greeter");
    assert_eq!(start().await.run("greeter").await.unwrap().exit_code, 127);
    let sandbox = cagekit::builder().toolchains([host.join("greeter")]).start().await.unwrap();
    assert_eq!(shell(&sandbox, "greeter").await, "hello\n");
    assert!(sandbox.policy().mounts.iter().any(|mount| mount.purpose == MountPurpose::Toolchain));
}

#[tokio::test]
async fn only_the_named_variables_pass() {
    if !is_child() {
        let variables = [("SHOWN_WORD", "shown"), ("OTHER_WORD", "other")];
        return run_in_child("host_folders::only_the_named_variables_pass", &variables);
    }
    let sandbox = cagekit::builder().env_passthrough(["SHOWN_*"]).start().await.unwrap();
    assert_eq!(shell(&sandbox, "echo $SHOWN_WORD $OTHER_WORD").await, "shown\n");
}

#[test]
fn a_path_that_a_sandbox_could_write_is_not_trusted() {
    let (_guard, host) = temporary_folder();
    host_shell(&host, "mkdir workspace; touch outside workspace/inside");
    let policy = cagekit::builder().workspace(host.join("workspace")).check().unwrap();
    policy.refuse_if_writable("the settings", &host.join("outside")).unwrap();
    let refusal = policy.refuse_if_writable("the settings", &host.join("workspace/inside"));
    assert_eq!(error_code(refusal), "ConfigError");
}

/// The permitted case is not resolved, as a release may then search all of the host's files.
#[test]
fn only_a_program_can_allow_the_root_folder_as_a_workspace() {
    let mut policy = Policy::from_toml("workspace = '/'").unwrap();
    assert!(!policy.allow_root_workspace);
    assert_eq!(error_code(policy.resolve()), "ConfigError");
    assert_eq!(error_code(Policy::from_toml("allow_root_workspace = true")), "ConfigError");
    policy.allow_root_workspace = true;
    assert_ne!(policy, Policy::from_toml("workspace = '/'").unwrap());
}
