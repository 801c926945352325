//! Answers the questions that an agent asks at its first start: the welcome screens, whether to
//! trust the folder, and whether to use the key in the environment.
//!
//! An answer is only ever added where there is none, so whatever the user chooses later stays.

use cagekit::{Error, Result, SandboxHandle, json};
use serde_json::Value;

use super::Agent;
use super::agent_home::AgentHome;
use crate::output;

/// How every secret's placeholder begins.
const PLACEHOLDER_PREFIX: &str = "cagekit-placeholder-";

/// Claude Code remembers a key by this many characters from its end.
const CLAUDE_KEY_SUFFIX_CHARS: usize = 20;

const CODEX_SETTINGS: [&str; 3] = [
    // Codex would offer an update, which it cannot install in a sandbox.
    "check_for_update_on_startup = false\n",
    // Its background server would copy 400 MB into each project's home, and end with the sandbox.
    "[features]\ndaemon_auto_start = false\n",
    // The profile allows no host for statistics, so each run would report it blocked.
    "[analytics]\nenabled = false\n",
];

/// What the agent will see when it starts.
struct Surroundings {
    /// The real path of its working folder.
    folder: String,
    /// The placeholder for its API key, if the caller has such a key.
    key: Option<String>,
}

/// Prepares the home folder for the policy's `command`, if that is an agent. A failure does not
/// stop the run, since the agent can still ask.
pub(in crate::run) async fn skip_onboarding(sandbox: &SandboxHandle) {
    let Some(agent) = sandbox.policy().command.as_deref().and_then(Agent::from_program) else {
        return;
    };
    let result = match agent {
        Agent::ClaudeCode => prepare_claude_code(sandbox).await,
        Agent::Codex => prepare_codex(sandbox).await,
        Agent::GeminiCli => prepare_gemini_cli(sandbox).await,
        // opencode asks nothing.
        Agent::Opencode => Ok(()),
    };
    if let Err(error) = result {
        output::note(format!("the agent may ask its first questions again: {error}"));
    }
}

async fn prepare_claude_code(sandbox: &SandboxHandle) -> Result<()> {
    let Some(home) = AgentHome::open(sandbox, &[".claude.json"]) else { return Ok(()) };
    let Surroundings { folder, key } = surroundings(sandbox, "ANTHROPIC_API_KEY").await?;
    home.edit_json(".claude.json", |settings| {
        let defaults = json!({
            "hasCompletedOnboarding": true,
            "projects": { folder: { "hasTrustDialogAccepted": true } },
        });
        add_missing(settings, defaults);
        if let Some(key) = &key {
            answer_about_claude_key(settings, key);
        }
    })
    .await
}

/// Approves the key, unless the user has logged in. A key that turns up later must not move a
/// subscriber to paying by the token.
fn answer_about_claude_key(settings: &mut Value, key: &str) {
    let skipped = key.chars().count().saturating_sub(CLAUDE_KEY_SUFFIX_CHARS);
    let suffix = Value::String(key.chars().skip(skipped).collect());

    add_missing(settings, json!({ "customApiKeyResponses": { "approved": [], "rejected": [] } }));
    for answer in ["approved", "rejected"] {
        let keys = settings["customApiKeyResponses"][answer].as_array();
        if keys.is_some_and(|keys| keys.contains(&suffix)) {
            return;
        }
    }

    let answer = if settings["oauthAccount"].is_object() { "rejected" } else { "approved" };
    let list = settings.pointer_mut(&format!("/customApiKeyResponses/{answer}"));
    if let Some(Value::Array(keys)) = list {
        keys.push(suffix);
    }
}

async fn prepare_codex(sandbox: &SandboxHandle) -> Result<()> {
    const CONFIG: &str = ".codex/config.toml";
    const LOGIN: &str = ".codex/auth.json";

    let Some(home) = AgentHome::open(sandbox, &[".codex"]) else { return Ok(()) };
    let Surroundings { folder, key } = surroundings(sandbox, "OPENAI_API_KEY").await?;

    // Adding text keeps the user's comments. TOML refuses a key or a table that is there twice, so
    // an addition parses only if the user has no such setting.
    let before = home.read(CONFIG).await?;
    let mut config = before.clone();
    let trust = format!("[projects.{}]\ntrust_level = \"trusted\"\n", json!(folder));
    for setting in CODEX_SETTINGS.into_iter().chain([trust.as_str()]) {
        // A key outside a table has to come before all the tables.
        let is_table = setting.starts_with('[');
        let extended =
            if is_table { format!("{config}\n{setting}") } else { format!("{setting}{config}") };
        if toml::de::DeTable::parse(&extended).is_ok() {
            config = extended;
        }
    }
    if config != before {
        home.write(CONFIG, &config).await?;
    }

    // On a terminal Codex takes its key only from this file. A placeholder there has to follow the
    // caller's key. Any other login is the user's own.
    let login = home.read(LOGIN).await?;
    let parsed: Value = login.parse().unwrap_or_default();
    let saved = parsed["OPENAI_API_KEY"].as_str().filter(|key| key.starts_with(PLACEHOLDER_PREFIX));
    let is_users_own = !login.is_empty() && saved.is_none();
    if is_users_own || saved == key.as_deref() {
        return Ok(());
    }
    match key {
        Some(key) => {
            let login = json!({ "auth_mode": "apikey", "OPENAI_API_KEY": key });
            home.write(LOGIN, &login.to_string()).await
        }
        None => home.remove(LOGIN).await,
    }
}

async fn prepare_gemini_cli(sandbox: &SandboxHandle) -> Result<()> {
    let Some(home) = AgentHome::open(sandbox, &[".gemini"]) else { return Ok(()) };
    let Surroundings { folder, key } = surroundings(sandbox, "GEMINI_API_KEY").await?;

    let trust = json!({ folder: "TRUST_FOLDER" });
    home.edit_json(".gemini/trustedFolders.json", |folders| add_missing(folders, trust)).await?;

    // The profile allows no host for updates or statistics, so each run would report both blocked.
    let mut defaults = json!({
        "general": { "enableAutoUpdate": false, "enableAutoUpdateNotification": false },
        "privacy": { "usageStatisticsEnabled": false },
    });
    if key.is_some() {
        let login = json!({ "security": { "auth": { "selectedType": "gemini-api-key" } } });
        add_missing(&mut defaults, login);
    }
    home.edit_json(".gemini/settings.json", |settings| add_missing(settings, defaults)).await
}

/// Asks the sandbox, because paths differ between backends and the gateway chooses placeholders.
async fn surroundings(sandbox: &SandboxHandle, key_variable: &str) -> Result<Surroundings> {
    let script = format!(r#"printf '%s\0' "${key_variable}"; pwd -P"#);
    let output = sandbox.run(["/bin/sh", "-c", &script]).check(true).await?;

    let text = String::from_utf8_lossy(&output.stdout);
    let Some((key, folder)) = text.strip_suffix('\n').and_then(|text| text.split_once('\0')) else {
        return Err(Error::config("/bin/sh did not print its folder", "use an image with a shell"));
    };
    // A real key that the policy passes in `env` is never saved.
    let key = key.starts_with(PLACEHOLDER_PREFIX).then(|| key.to_owned());
    Ok(Surroundings { folder: folder.to_owned(), key })
}

/// Adds each entry of `defaults` that `settings` lacks, at any depth.
fn add_missing(settings: &mut Value, defaults: Value) {
    let (Value::Object(settings), Value::Object(defaults)) = (settings, defaults) else { return };
    for (name, default) in defaults {
        match settings.get_mut(&name) {
            Some(setting) => add_missing(setting, default),
            None => {
                settings.insert(name, default);
            }
        }
    }
}
