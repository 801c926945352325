//! Runs the suite through `cagekit::connect`, when `CAGEKIT_TEST_SERVER` names the `cagekit` command.
//!
//! A server's policy is fixed when it starts. So each sandbox gets a real server of its own, whose
//! policy file is the test's builder.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use cagekit::{Builder, Error, Policy, Result, SandboxHandle, Secret};

const TOKEN: &str = "a-dummy-token-for-the-conformance-suite";

/// The folder of each server's snapshots, by the URL that a remote store gives as its folder.
static STORES: Mutex<BTreeMap<PathBuf, PathBuf>> = Mutex::new(BTreeMap::new());

/// Starts the builder's sandbox on a new server, or in this process if no server can offer it.
pub(super) async fn start_on_a_server(program: &OsStr, builder: Builder) -> Result<SandboxHandle> {
    let Some((policy, snapshot)) = builder.as_policy_file() else {
        println!("not remote: only a program can give an approver, a tool, a sink or a backend");
        return builder.start().await;
    };
    // A server would not start with a faulty policy, so none of its clients could see the error.
    builder.check()?;
    if let Some(key) = key_that_servers_refuse(policy) {
        println!("not remote: a server's profile cannot have `{key}`");
        return builder.start().await;
    }

    let mut policy = policy.clone();
    if let Some(snapshot) = snapshot {
        policy.snapshot_store = Some(snapshot.store.folder().to_owned());
    }
    let connect = cagekit::connect(serve(program, policy)?).token(TOKEN);
    match snapshot {
        Some(snapshot) => connect.snapshot(&snapshot.id).await,
        None => connect.await,
    }
}

/// All of a profile's sandboxes would share what these keys name.
fn key_that_servers_refuse(policy: &Policy) -> Option<&'static str> {
    let policy = policy.with_profile().unwrap();
    let keys = [
        ("id", policy.id.is_some()),
        ("workspace", policy.workspace.is_some()),
        ("home", policy.home.is_some()),
    ];
    keys.into_iter().find(|(_, is_set)| *is_set).map(|(key, _)| key)
}

/// Starts a server with this policy, and returns its URL. It stops when the test's thread ends.
fn serve(program: &OsStr, mut policy: Policy) -> Result<String> {
    let folder = tempfile::tempdir().unwrap();
    let data = folder.path().join("data");
    let policy_file = folder.path().join("policy.json");

    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "TERM"]).arg(program);
    command.args(["serve", "--port", "0", "--drain", "1s", "--max-rate", "100000"]);
    command.args(["--max-snapshots", "10000", "--max-upload", "16GiB"]);
    command.arg("--data").arg(&data).arg("--config").arg(&policy_file);
    command.env("CAGEKIT_TOKEN", TOKEN).stdin(Stdio::null()).stderr(Stdio::piped());

    move_secrets_to_variables(&mut policy, &mut command)?;
    let store = match policy.snapshot_store.take() {
        Some(name) => STORES.lock().unwrap().get(&name).cloned().unwrap_or(name),
        None => folder.path().join("store"),
    };
    give_store_to_tenant(&store, &data);
    std::fs::write(&policy_file, serde_json::to_vec(&policy).unwrap()).unwrap();

    let mut server = command.spawn().unwrap();
    let mut log = BufReader::new(server.stderr.take().unwrap()).lines().map(|line| line.unwrap());
    let mut first_lines = Vec::new();
    let url = log.by_ref().find_map(|line| {
        first_lines.push(line.clone());
        Some(line.split_once("serving at ")?.1.to_owned())
    });
    std::thread::spawn(move || {
        log.for_each(drop);
        server.wait().unwrap();
        drop(folder);
    });
    let url = url.ok_or_else(|| Error::config(first_lines.join("\n"), "mend the policy"))?;
    STORES.lock().unwrap().insert(url.clone().into(), store);
    Ok(url)
}

/// A policy is serialised without its secrets' values.
fn move_secrets_to_variables(policy: &mut Policy, server: &mut Command) -> Result<()> {
    let added = policy.add.secrets.values_mut();
    let required = policy.secrets.values_mut().chain(added).filter(|scoped| !scoped.optional);
    let secrets = required.map(|scoped| &mut scoped.secret).chain(&mut policy.audit_key);
    for (index, secret) in secrets.enumerate() {
        let variable = format!("SECRET_OF_THE_SUITE_{index}");
        server.env(&variable, OsStr::from_bytes(secret.resolve(&variable)?.expose()));
        *secret = Secret::from_env(variable);
    }
    Ok(())
}

/// Makes the test's store that of the server's tenant, so that the test's servers share snapshots.
fn give_store_to_tenant(store: &Path, data: &Path) {
    let tenant = data.join("tenants/default");
    std::fs::create_dir_all(&tenant).unwrap();
    std::fs::create_dir_all(store).unwrap();
    std::os::unix::fs::symlink(store, tenant.join("snapshots")).unwrap();
}
