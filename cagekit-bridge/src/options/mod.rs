//! From a sandbox's options to a builder.

use std::collections::BTreeMap;

use cagekit::policy::{FileContent, Span};
use cagekit::{Additions, Builder, Error, Policy, Value};
use cagekit_core::text::quoted;
use serde_json::Map;

use crate::arguments::{Arguments, Content, FromInput};
use crate::callbacks::{self, Approve, CustomTool};
use crate::calls::Named;
use crate::task::Asker;
use crate::{Failure, Input, Result, Spelling};

const DURATION_KEYS: [&str; 3] = ["call_timeout", "lifetime", "idle_timeout"];

/// The policy's keys, and those that no file can hold.
pub(crate) struct Options {
    policy: Policy,
    policy_file: Option<String>,
    snapshot: Option<Named>,
    tools: Vec<CustomTool>,
    has_approver: bool,
    has_sink: bool,
    has_progress: bool,
}

impl Options {
    pub(crate) fn take(arguments: &mut Arguments) -> Result<Self> {
        let spelling = arguments.spelling;
        let (has_sink, audit) = match arguments.required("audit")? {
            Input::Function => (true, None),
            Input::Nothing => (false, None),
            Input::Text(path) => (false, Some(path.into())),
            other => {
                return Err(Failure::wrong_type("audit", "a path or a function", other.kind()));
            }
        };
        let mut policy = take_policy(arguments)?;
        policy.audit = audit;
        let tools = arguments.optional::<Vec<Input>>("custom_tools")?.unwrap_or_default();
        let tool = |tool| CustomTool::new(tool, &spelling.of("custom_tools"), spelling);
        Ok(Self {
            policy,
            policy_file: arguments.optional("policy_file")?,
            snapshot: arguments.optional("snapshot")?,
            tools: tools.into_iter().map(tool).collect::<Result<_>>()?,
            has_approver: arguments.has_function("approve")?,
            has_sink,
            has_progress: arguments.has_function("on_progress")?,
        })
    }

    pub(crate) async fn into_builder(self) -> Result<Builder> {
        let policy = match self.policy_file {
            Some(path) => self.policy.over(&Policy::from_file(path)?),
            None => self.policy,
        };
        let store = policy.snapshot_store.clone();
        let mut builder = self.tools.into_iter().fold(Builder::from(policy), Builder::custom_tool);
        if let Some(snapshot) = self.snapshot {
            builder = builder.snapshot(&snapshot.find(store).await?);
        }
        if self.has_approver {
            builder = builder.approver(Approve);
        }
        if self.has_sink {
            builder = builder.audit_sink(callbacks::audit_sink().await?);
        }
        if let (true, Ok(caller)) = (self.has_progress, Asker::caller()) {
            let tell = caller.teller("on_progress");
            builder = builder.on_progress(move |progress| tell(progress.clone().into()));
        }
        Ok(builder)
    }
}

fn take_policy(arguments: &mut Arguments) -> Result<Policy> {
    let spelling = arguments.spelling;
    let files = take_files(arguments)?;
    let profiles = take_table(arguments, "profiles", |profile, name| {
        let mut keys = Arguments::new(profile, name, spelling)?;
        take_policy(&mut keys).and_then(|policy| keys.finish().map(|()| policy))
    })?;
    let mut additions = Arguments::new(arguments.required("add")?, "add", spelling)?;
    let added_files = take_files(&mut additions)?;
    let added = take_document(&mut additions, Additions::KEYS)?;
    additions.finish().map_err(within_add)?;

    let mut document = take_document(arguments, Policy::KEYS)?;
    document.insert("add".to_owned(), added.into());
    let mut policy =
        Policy::from_value(document.into()).map_err(|error| Failure::Option(error.to_string()))?;
    policy.files = files;
    policy.profiles = profiles;
    policy.add.files = added_files;
    Ok(policy)
}

fn within_add(failure: Failure) -> Failure {
    Failure::Type(format!("`add`: {}", failure.message()))
}

/// These may hold bytes, which JSON cannot.
fn take_files(arguments: &mut Arguments) -> Result<BTreeMap<String, FileContent>> {
    take_table(arguments, "files", |file, name| Ok(Content::from_input(file, name)?.0.into()))
}

/// Those of `keys` that are still there, as a policy file spells them.
fn take_document(arguments: &mut Arguments, keys: &[&str]) -> Result<Map<String, Value>> {
    let spelling = arguments.spelling;
    let secrets = take_table(arguments, "secrets", |it, name| secret(it, name, spelling))?;
    let mut document = Map::from_iter([("secrets".to_owned(), Value::Object(secrets))]);
    for &key in keys {
        let value = if DURATION_KEYS.contains(&key) {
            arguments.duration(key).map_err(as_config)?.map(|it| Span::from(it).to_string().into())
        } else {
            let convert = |(name, value): (String, Input)| match key {
                "audit_key" => secret(value, &name, spelling),
                _ => value.into_json(&name),
            };
            arguments.take(key).map(convert).transpose()?
        };
        document.extend(value.map(|value| (key.to_owned(), value)));
    }
    Ok(document)
}

fn take_table<T, Table: FromIterator<(String, T)>>(
    arguments: &mut Arguments,
    key: &str,
    read: impl Fn(Input, &str) -> Result<T>,
) -> Result<Table> {
    let entries = arguments.optional::<Vec<(String, Input)>>(key)?.unwrap_or_default();
    let entry = |(name, value): (String, Input)| {
        read(value, &format!("{key}[{}]", quoted(&name))).map(|value| (name, value))
    };
    entries.into_iter().map(entry).collect()
}

fn secret(mut secret: Input, name: &str, spelling: Spelling) -> Result<Value> {
    if let Input::Map(fields) = &mut secret {
        for (field, _) in fields {
            let ours = ["from_env", "send_to"].into_iter().find(|key| spelling.of(key) == **field);
            ours.into_iter().for_each(|key| key.clone_into(field));
        }
    }
    secret.into_json(name)
}

fn as_config(failure: Failure) -> Failure {
    match failure {
        Failure::Library(Error::InvalidArgument { cause, cure, .. }) => {
            Error::config(cause, cure).into()
        }
        other => other,
    }
}
