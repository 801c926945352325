//! Profiles, and the mounts that `hide`, `toolchains` and a repository resolve to.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use cagekit_core::policy::{MountPurpose, Policy, ResolvedPolicy};
use cagekit_core::{Protection, Result};
use serde_json::{Value, json};

fn resolve(value: Value) -> Result<ResolvedPolicy> {
    Policy::from_value(value)?.resolve()
}

#[track_caller]
fn assert_refused(value: Value, part: &str) {
    let error = resolve(value).unwrap_err();
    assert!(error.code() == "ConfigError" && error.to_string().contains(part), "{error}");
}

/// Makes a temporary folder. Each entry is an empty file `path`, a file `path=text`, or a symlink
/// `path>target`. Files are executable.
fn tree(entries: &[&str]) -> tempfile::TempDir {
    let folder = tempfile::tempdir_in(std::env::temp_dir().canonicalize().unwrap()).unwrap();
    for entry in entries {
        let (name, text) = entry.split_once(['=', '>']).unwrap_or((entry, ""));
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if entry.contains('>') {
            symlink(text, path).unwrap();
        } else {
            fs::write(&path, text).unwrap();
            fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
        }
    }
    folder
}

/// Resolves a policy, and lists the targets of its mounts that have this purpose, relative to
/// `below`.
fn targets(value: Value, purpose: MountPurpose, below: impl AsRef<Path>) -> String {
    let mounts =
        resolve(value).unwrap().mounts.into_iter().filter(|mount| mount.purpose == purpose);
    let relative =
        |target: &str| Path::new(target).strip_prefix(&below).unwrap().display().to_string();
    let targets: Vec<_> = mounts.map(|mount| relative(&mount.target)).collect();
    targets.join(" ")
}

#[test]
fn built_in_profiles_resolve_and_their_limits_are_defaults() {
    for name in ["python-eval", "node-eval", "web-scraper", "coding-agent"] {
        let policy = resolve(json!({ "profile": name })).unwrap();
        assert!(!policy.is_set(Protection::Memory));
        assert!(policy.mounts.is_empty() || name == "coding-agent");
    }
    assert_refused(json!({ "profile": "pyton-eval" }), "did you mean `python-eval`");
}

#[test]
fn a_key_overrides_its_profile_but_denied_commands_add_up() {
    let own_profile =
        json!({ "profile": "coding-agent", "cpus": 1, "deny_commands": "a", "memory": "1GiB" });
    let policy = resolve(json!({
        "profile": "coding-agent", "profiles": { "coding-agent": own_profile },
        "cpus": 2, "deny_commands": "b", "network": [], "hide": [],
    }))
    .unwrap();
    assert_eq!((policy.cpus, policy.processes, policy.memory.bytes()), (Some(2.0), 2048, 1 << 30));
    assert!(policy.network == Some(vec![]) && policy.hide.is_empty());
    assert_eq!(policy.deny_commands[3..], ["git push -f", "a", "b"]);
    assert!(policy.is_set(Protection::Memory));
    assert_refused(json!({ "profile": "a", "profiles": { "a": { "profile": "a" } } }), "itself");
    assert_refused(json!({ "profiles": { "a": { "memroy": 1 } } }), "`memory`");
}

#[test]
fn paths_in_a_profile_are_relative_to_the_file() {
    let root = tree(&["p.toml=[profiles.a]\nworkspace = 'w'\ntoolchains = ['node', 'x/y']"]);
    let profile = &Policy::from_file(root.path().join("p.toml")).unwrap().profiles["a"];
    assert_eq!(profile.workspace, Some(root.path().join("w")));
    assert_eq!(profile.toolchains, Some(vec!["node".into(), root.path().join("x/y")]));
}

#[test]
fn globs_match_as_in_gitignore() {
    let root = tree(&[".env", ".env.example", "a/.env", "a/b/k.pem", "keys/k.pem", "link>a/b"]);
    let policy = |globs: Value| json!({ "workspace": root.path(), "hide": globs });
    for (globs, expected) in [
        (json!(".env"), ".env a/.env"),
        (json!(["/.env*", "!*.example"]), ".env"),
        (json!(["keys/", "*.pem", ".env/"]), "a/b/k.pem keys"),
        (json!("a/**/*.pe?"), "a/b/k.pem"),
        (json!("a/**"), "a/.env a/b"),
        (json!("/workspace/a/.env"), "a/.env"),
        (json!("link"), "a/b"),
    ] {
        assert_eq!(targets(policy(globs), MountPurpose::Hidden, "/workspace"), expected);
    }
    for glob in ["*.{a,b}", "../x", "/", "!"] {
        assert_refused(policy(json!(glob)), "cannot use the glob");
    }
    for n in 0..300 {
        fs::write(root.path().join(format!("{n}.key")), "").unwrap();
    }
    assert_refused(policy(json!("*.key")), "more than 256");
}

#[test]
fn what_a_repository_names_is_guarded() {
    let root = tree(&[
        ".git/HEAD",
        ".git/config=[core]\n hooksPath = \".husky/_\" # x\n[include] path = ../shared",
        ".git/hooks/pre-push>../../push.sh",
        ".git/modules/sub/HEAD",
        ".git/worktrees/w/commondir=../..",
        ".gitmodules=[submodule \"sub\"]\npath = sub",
        ".husky/_/h",
        "push.sh",
        "sub/.git=gitdir: ../.git/modules/sub",
    ]);
    assert_eq!(
        targets(json!({ "workspace": root.path() }), MountPurpose::GitGuard, "/workspace"),
        ".git/commondir .git/config .git/hooks .git/modules .git/worktrees/w/commondir .husky \
         push.sh shared sub/.git"
    );
    let linked = tree(&[".git/HEAD", ".git/hooks>../hooks"]);
    let pinned = resolve(json!({ "workspace": linked.path() })).unwrap().pinned_links;
    let pinned_targets: Vec<_> = pinned.into_iter().map(|link| link.target).collect();
    assert_eq!(pinned_targets, ["/workspace/.git/hooks"]);
}

#[test]
fn protect_matches_as_hide_does_and_guards_nested_repositories() {
    let root = tree(&[
        ".envrc",
        ".git/HEAD",
        ".git/refs/heads/.envrc",
        "a/.envrc",
        "a/.git/HEAD",
        "bare.git/HEAD",
        "bare.git/objects/x",
        "node_modules/b/.envrc",
        "node_modules/b/.git/HEAD",
    ]);
    let protected = |policy: Value| targets(policy, MountPurpose::Protected, "/workspace");
    let with_globs = |globs: Value| json!({ "workspace": root.path(), "protect": globs });
    assert_eq!(protected(with_globs(json!(".envrc"))), ".envrc a/.envrc node_modules/b/.envrc");
    assert_eq!(
        protected(with_globs(json!(["**/.envrc", "!a/**", "!/.envrc"]))),
        "node_modules/b/.envrc"
    );
    assert_eq!(
        protected(with_globs(json!(["*rc", "!node_modules/**", "b/"]))),
        ".envrc a/.envrc node_modules/b"
    );
    assert_refused(with_globs(json!("{a,b}")), "`protect` cannot use the glob");

    let mut coding = json!({ "workspace": root.path(), "profile": "coding-agent" });
    assert_eq!(
        protected(coding.clone()),
        ".envrc a/.envrc a/.git/commondir a/.git/config a/.git/hooks bare.git/commondir \
         bare.git/config bare.git/hooks node_modules/b/.git/commondir node_modules/b/.git/config \
         node_modules/b/.git/hooks"
    );
    coding["writable_git_config"] = json!(true);
    assert_eq!(protected(coding.clone()), ".envrc a/.envrc");
    coding["protect"] = json!("!/a/.envrc");
    assert_eq!(protected(coding), ".envrc");
    assert_eq!(protected(json!({ "mounts": [root.path()], "protect": ".envrc" })), "");

    for n in 0..1100 {
        fs::write(root.path().join(format!("{n}.rc")), "").unwrap();
    }
    assert_refused(with_globs(json!("*.rc")), "more than 1024");
}

#[test]
fn what_cannot_be_searched_refuses_the_start() {
    let in_a_loop = tree(&[".git/HEAD", ".git/config>config"]);
    assert_refused(json!({ "workspace": in_a_loop.path() }), "symbolic links");
    let padded = tree(&[".git/HEAD", &format!(".git/config={}", "\n".repeat(2 << 20))]);
    assert_refused(json!({ "workspace": padded.path() }), "larger than 1MiB");
    let endless =
        tree(&[".git/HEAD", &format!(".gitmodules=[submodule]\n{}", "path\n".repeat(2000))]);
    assert_refused(json!({ "workspace": endless.path() }), "more than 1024 paths");

    let deep = tree(&[]);
    let script = format!("for n in $(seq 20); do mkdir {0}; cd -P {0}; done", "a".repeat(250));
    std::process::Command::new("bash").args(["-c", &script]).current_dir(&deep).output().unwrap();
    assert_refused(json!({ "workspace": deep.path(), "protect": ".envrc" }), "too long");
}

#[test]
fn a_hidden_file_is_covered_where_the_root_file_system_shows_it_too() {
    let root = tree(&["app/.env"]);
    let policy = json!({ "rootfs": root.path(), "mounts": [{ "source": root.path().join("app"), "target": "/work" }], "hide": ".env" });
    assert_eq!(targets(policy, MountPurpose::Hidden, "/"), "app/.env work/.env");
}

#[test]
fn a_venv_in_the_workspace_cannot_choose_what_is_mounted() {
    let base = ["py/bin/python3", "py/lib/python3.9/os.py", "w/v/lib/python3.9/x"];
    let by_link = ["w/v/pyvenv.cfg", "w/v/bin/python>../../../py/bin/python3"];
    for planted in [by_link, ["w/v/pyvenv.cfg", "w/v/bin/python"]] {
        let root = tree(&[&base[..], &planted].concat());
        let path = |name| root.path().join(name);
        fs::write(path("w/v/pyvenv.cfg"), format!("home = {}", path("py/bin").display())).unwrap();
        assert_refused(json!({ "workspace": path("w"), "toolchains": [path("w/v")] }), "planted");
        let with_base_interpreter = [path("w/v"), path("py/bin/python3")];
        for policy in [
            json!({ "workspace": path("w"), "toolchains": with_base_interpreter }),
            json!({ "toolchains": [path("w/v")] }),
        ] {
            let expected = "py/bin py/lib w/v/bin w/v/lib w/v/pyvenv.cfg";
            assert_eq!(targets(policy, MountPurpose::Toolchain, &root), expected);
        }
    }
}

#[test]
fn a_planted_link_shows_neither_a_host_file_nor_a_hidden_one() {
    let root = tree(&["secret", "w/.env", "w/out>../secret", "w/in>.env"]);
    let work = root.path().join("w");
    let policy =
        |name| json!({ "workspace": work, "hide": ".env", "toolchains": [work.join(name)] });
    assert_refused(policy("out"), "planted");
    assert_refused(policy("in"), "`hide` covers");
}

#[test]
fn a_system_program_needs_nothing_and_a_missing_one_is_named() {
    let policy = resolve(json!({ "toolchains": "/bin/sh" })).unwrap();
    assert!(policy.mounts.is_empty() && policy.env.is_empty());
    assert_refused(json!({ "toolchains": "no-such-program" }), "is not on PATH");
}
