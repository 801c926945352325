//! `doctor`.

use cagekit::policy::BackendKind;
use cagekit::{Builder, Enforcement, Error, Level, Policy, Protection, Result, json};

use crate::options::Options;
use crate::{FOUND_A_FAULT, output, progress};

/// Words in a cause or a detail, and the command that removes it on Debian and Ubuntu.
const FIXES: [(&str, &str); 6] = [
    ("may not use the Docker socket", "sudo usermod -aG docker $USER && newgrp docker"),
    ("no Docker daemon answers", "sudo apt install docker.io && sudo systemctl start docker"),
    ("install gVisor", "sudo apt install runsc"),
    ("lacks `Delegate=yes`", "systemctl edit UNIT  # and add Delegate=yes under [Service]"),
    ("-p Delegate=yes", "systemd-run --user --scope -p Delegate=yes cagekit ..."),
    ("has no systemd manager", "sudo apt install dbus-user-session  # and log in again"),
];

/// Each setting that can refuse user namespaces, the value that does, and one that does not.
const SETTINGS: [(&str, &str, &str); 3] = [
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "65536"),
];

#[derive(clap::Args)]
pub(crate) struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
}

/// It succeeds if any backend that it tried works.
pub(crate) async fn doctor(Doctor { json, options }: Doctor) -> Result<i32> {
    let policy = options.over(&options.named_file()?)?;
    let backends = match policy.with_profile()?.backend {
        None | Some(BackendKind::Auto) => {
            vec![BackendKind::Landlock, BackendKind::Docker, BackendKind::Gvisor]
        }
        Some(named) => vec![named],
    };
    let (mut report, mut any_works) = (serde_json::Map::new(), false);
    for backend in backends {
        let found = try_out(backend, policy.clone()).await;
        let (error, fixes) = (found.as_ref().err().map(Error::to_string), fixes(&found));
        any_works |= found.is_ok();
        if !json {
            output::print(describe(backend, &found, &fixes))?;
        }
        let entry = json!({ "works": found.is_ok(), "enforcement": found.ok(), "error": error, "fixes": fixes });
        report.insert(backend.to_string(), entry);
    }
    if json {
        output::print(format!("{:#}", json!(report)))?;
    }
    Ok(if any_works { 0 } else { FOUND_A_FAULT })
}

async fn try_out(backend: BackendKind, mut policy: Policy) -> Result<Enforcement> {
    if backend == BackendKind::Landlock {
        (policy.image, policy.build_script) = (None, None);
    }
    let sandbox = progress::start(Builder::from(policy).backend(backend)).await?;
    sandbox.run("true").check(true).await?;
    sandbox.close().await.map(|()| sandbox.enforcement().clone())
}

fn fixes(found: &Result<Enforcement>) -> Vec<String> {
    let text = match found {
        Ok(enforcement) => {
            let is_weak =
                |name, level| level == Level::Approximate || name == Protection::Filesystem;
            let weak = enforcement.iter().filter(|(name, status)| is_weak(*name, status.level));
            weak.map(|(_, status)| status.detail.as_str()).collect()
        }
        Err(error) => error.to_string(),
    };
    let known = FIXES.iter().filter(|(words, _)| text.contains(words));
    let mut fixes = Vec::from_iter(known.map(|(_, command)| command.to_string()));
    if text.contains("bare mode, since") || text.contains("user namespaces") {
        let is_set = |name: &str, to| {
            let path = format!("/proc/sys/{}", name.replace('.', "/"));
            std::fs::read_to_string(path).is_ok_and(|value| value.trim() == to)
        };
        let refusing = SETTINGS.iter().filter(|(name, refuses, _)| is_set(name, *refuses));
        fixes.extend(refusing.map(|(name, _, allows)| format!("sudo sysctl {name}={allows}")));
    }
    fixes
}

fn describe(backend: BackendKind, found: &Result<Enforcement>, fixes: &[String]) -> String {
    let (verdict, facts) = match found {
        Ok(enforcement) => ("works", enforcement.to_string()),
        Err(error) => ("does not work", error.to_string()),
    };
    let lines =
        facts.lines().map(str::to_owned).chain(fixes.iter().map(|it| format!("to fix it: {it}")));
    lines.fold(format!("{backend}: {verdict}\n"), |text, line| format!("{text}  {line}\n"))
}
