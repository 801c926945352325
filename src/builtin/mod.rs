//! The built-in tools that hold something of one sandbox's.

mod code_run;
mod package_install;
mod process;

use std::sync::Arc;

use cagekit_core::tools::Tool;
use cagekit_egress::Gateway;

use crate::code::Interpreters;
use crate::jobs::Jobs;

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
