//! The `toolchains` key: mounts what a program needs, and nothing that is kept beside it.

mod find;
mod prefix;
mod rustup;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::grants::Grants;
use super::{empty, target};
use crate::host::{HostPath, WritableGrants};
use crate::policy::{MountPurpose, Policy};
use crate::text::shown;
use crate::{Error, Result};
pub(super) use find::behind_shim;
pub(in crate::policy) use find::is_bare_name;
use prefix::{Kind, Prefix};

/// Where a sandbox looks for programs, after the folders of its `toolchains`.
pub const DEFAULT_PATH: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/home/agent/.local/bin";

const AGENT_HOME: &str = "/home/agent";
const WHAT: &str = "the toolchain";
/// Where the system view has programs.
const SYSTEM: &[&str] =
    &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/etc/alternatives"];

pub(super) fn add(
    policy: &Policy,
    grants: &mut Grants,
    env: &mut BTreeMap<String, String>,
) -> Result<()> {
    let Some(entries) = &policy.toolchains else { return Ok(()) };
    let (mounts, variables, folders, credentials, claims) = Default::default();
    let writable = grants.writable.and_earlier();
    let mut needs = Needs { writable: &writable, mounts, variables, folders, credentials, claims };
    entries.iter().try_for_each(|entry| needs.entry(entry))?;
    needs.check_claims()?;
    let Needs { mounts, variables, folders, credentials, .. } = needs;

    for (target, source) in mounts {
        let shows_it = grants.view_at(&target).is_some_and(|view| {
            target.strip_prefix(view.target).is_ok_and(|inner| view.source.join(inner) == source)
        });
        if !shows_it {
            target::resolve(None, &target)?;
            let is_dir = writable.follow(WHAT, &source)?.is_dir();
            grants.add(&source, &target, is_dir, MountPurpose::Toolchain)?;
        }
    }
    for file in credentials {
        for (target, _) in grants.places(&file).into_iter().filter(|(_, readonly)| *readonly) {
            let empty_file = empty::source(&grants.writable, false)?;
            grants.add(&empty_file, &target, false, MountPurpose::Hidden)?;
        }
    }
    // These replace what `env_passthrough` copied, which describes the host.
    env.extend(variables.into_iter().filter(|(name, _)| !policy.env.contains_key(name)));
    if !folders.is_empty() {
        let rest = env.get("PATH").map_or(DEFAULT_PATH, String::as_str);
        env.insert("PATH".to_owned(), format!("{}:{rest}", folders.join(":")));
    }
    Ok(())
}

fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|folder| path.starts_with(folder))
}

struct Needs<'a> {
    writable: &'a WritableGrants,
    /// Real sources by their targets.
    mounts: BTreeMap<PathBuf, PathBuf>,
    variables: BTreeMap<String, String>,
    /// The start of `PATH`.
    folders: Vec<String>,
    credentials: Vec<PathBuf>,
    /// Programs that a sandbox may have pointed at. Each must be in view for another reason.
    claims: Vec<HostPath>,
}

impl Needs<'_> {
    fn entry(&mut self, entry: &Path) -> Result<()> {
        let found = find::program(entry, self.writable)?;
        let folder = self.writable.follow(WHAT, found.parent().unwrap_or(&found))?;
        let program = folder.real.join(found.file_name().unwrap_or_default());
        rustup::add(self, &program)?;
        let prefix = self.program(&program)?;
        match prefix {
            Some(prefix) if prefix.kind != Kind::Venv => {
                self.search_in(&prefix.path.join("bin"))?
            }
            // A tool that is only linked from its own venv does not bring that Python along.
            Some(venv) if folder.real.starts_with(&venv.path) => {
                self.set("VIRTUAL_ENV", venv.path.to_string_lossy());
                if let Some(name) = venv.python_name() {
                    self.set("PYTHONPATH", format!("{AGENT_HOME}/.local/lib/{name}/site-packages"));
                }
            }
            _ => {}
        }
        self.search_in(&folder.real)
    }

    /// Adds a program and its installation, which it returns.
    fn program(&mut self, program: &Path) -> Result<Option<Prefix>> {
        let prefix = self.chain(program)?;
        if let Some(venv) = prefix.as_ref().filter(|prefix| prefix.kind == Kind::Venv)
            && let Some(base) = venv.base_interpreter(self.writable)?
        {
            if self.writable.could_write(&venv.path.join("pyvenv.cfg")) {
                self.claims.extend(self.writable.trace("the venv's interpreter", &base)?);
            } else {
                self.chain(&base)?;
            }
        }
        Ok(prefix)
    }

    /// Adds each step of a chain of links, and returns the first installation on the way.
    fn chain(&mut self, program: &Path) -> Result<Option<Prefix>> {
        let Some(path) = self.writable.find(WHAT, program)?.filter(HostPath::is_file) else {
            let cause = format!("{WHAT} {} leads to no program", shown(program));
            return Err(Error::config(cause, "install it again"));
        };
        let is_planted = self.writable.refuse_planted_links(&path).is_err();
        // Links are listed as their chains end, so the first to be met comes last.
        let links = path.links.iter().rev().filter(|link| link.leads_to == path.real);
        let mut first = None;
        for step in links.map(|link| &link.at).chain([&path.real]) {
            if is_planted && step != program {
                break;
            }
            if is_system(step) {
                continue;
            }
            if let Some(prefix) = Prefix::of(step, self.writable)? {
                self.installation(&prefix)?;
                first = first.or(Some(prefix));
            }
            if !self.shows(step) {
                self.mounts.insert(step.clone(), path.real.clone());
            }
        }
        if is_planted {
            self.claims.push(path);
            return Ok(first);
        }
        // A mount cannot be a link, so what lies behind a linked folder is mounted there as well.
        for link in path.links.iter().filter(|link| link.leads_to != path.real) {
            if !is_system(&link.at) && !self.shows(&link.at) {
                let behind = self.mounts.iter().filter_map(|(target, source)| {
                    let inner = target.strip_prefix(&link.leads_to).ok()?;
                    Some((link.at.join(inner).components().collect(), source.clone()))
                });
                self.mounts.extend(Vec::from_iter(behind));
            }
        }
        Ok(first)
    }

    /// Adds the parts of an installation, and notes the files in them that may hold credentials.
    fn installation(&mut self, prefix: &Prefix) -> Result<()> {
        for part in prefix.parts(self.writable)? {
            self.part(&prefix.path, &part)?;
        }
        for name in prefix::CREDENTIALS {
            let found = self.writable.find(WHAT, &prefix.path.join(name))?;
            self.credentials.extend(found.filter(HostPath::is_file).map(|file| file.real));
        }
        Ok(())
    }

    /// Adds a part of an installation, if it exists. Of links, it takes those into `lib`, such as
    /// `lib64`, and rustup's `toolchains`, which people move to a larger disk.
    fn part(&mut self, prefix: &Path, part: &Path) -> Result<()> {
        let Some(found) = self.writable.find(WHAT, part)? else { return Ok(()) };
        let is_in_place = found.real == part
            || found.real.starts_with(prefix.join("lib"))
            || (!self.writable.could_write(part) && part.ends_with("toolchains"));
        if is_in_place && !is_system(part) && (found.is_dir() || found.is_file()) {
            self.mounts.insert(part.to_owned(), found.real);
        }
        Ok(())
    }

    fn shows(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.mounts.contains_key(above))
    }

    fn check_claims(&self) -> Result<()> {
        let is_vouched_for = |real: &PathBuf| {
            let is_source =
                |(target, source): (&PathBuf, _)| target == source && real.starts_with(target);
            is_system(real) || self.mounts.iter().any(is_source)
        };
        let Some(path) = self.claims.iter().find(|path| !is_vouched_for(&path.real)) else {
            return Ok(());
        };
        let why = format!(
            "leads to {} through a writable folder, where a sandbox may have planted the way",
            shown(&path.real)
        );
        Err(path.refusal(&why, "if you trust that program, add its path to `toolchains` too"))
    }

    /// The first toolchain to set a variable decides it, as it does on `PATH`.
    fn set(&mut self, name: &str, value: impl Into<String>) {
        self.variables.entry(name.to_owned()).or_insert_with(|| value.into());
    }

    fn search_in(&mut self, folder: &Path) -> Result<()> {
        let Some(text) = folder.to_str().filter(|text| !text.contains(':')) else {
            let cause =
                format!("{} cannot be on PATH: it has a colon or is not UTF-8", shown(folder));
            return Err(Error::config(cause, "rename the folder"));
        };
        let mut known = self.folders.iter().map(String::as_str).chain(DEFAULT_PATH.split(':'));
        if !known.any(|known| known == text) {
            self.folders.push(text.to_owned());
        }
        Ok(())
    }
}
