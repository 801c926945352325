//! The built-in tools that hold something of one sandbox's.

use std::sync::Arc;

use cagekit_core::tools::Tool;
use cagekit_egress::Gateway;

use super::{code_run, package_install, process};
use crate::code::Interpreters;
use crate::processes::jobs::Jobs;

pub(crate) fn tools(
    gateway: &Gateway,
    interpreters: &Arc<Interpreters>,
    jobs: &Arc<Jobs>,
) -> Vec<Arc<dyn Tool>> {
    vec![
        Arc::new(code_run::CodeRun(Arc::clone(interpreters))),
        Arc::new(package_install::PackageInstall),
        Arc::new(gateway.tool()),
        Arc::new(process::Start(Arc::clone(jobs))),
        Arc::new(process::List(Arc::clone(jobs))),
        Arc::new(process::Read(Arc::clone(jobs))),
        Arc::new(process::Kill(Arc::clone(jobs))),
    ]
}
