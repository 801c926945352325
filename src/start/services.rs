//! The objects on the host that serve one sandbox.

use std::sync::Arc;

use cagekit_core::Result;
use cagekit_core::audit::MemorySink;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_egress::{Gateway, PackageIndexes};

use super::parts::CustomParts;
use crate::code::Interpreters;
use crate::processes::Jobs;
use crate::session::{Admission, AuditRecorder, ConnectionRecorder};
use crate::tools::Toolbox;

/// Everything that is built before the backend is started. Building it has no effect outside this
/// process, and validates the rest of the policy, so `check` builds it too and throws it away.
pub(super) struct Services {
    pub(super) admission: Admission,
    pub(super) gateway: Arc<Gateway>,
    pub(super) interpreters: Arc<Interpreters>,
    pub(super) jobs: Arc<Jobs>,
    pub(super) toolbox: Toolbox,
}

impl Services {
    /// Without `indexes`, the gateway only validates the policy's rules, and must not serve.
    pub(super) fn new(
        policy: &ResolvedPolicy,
        parts: &CustomParts,
        indexes: Option<PackageIndexes>,
    ) -> Result<Self> {
        let sink = parts.sink.clone().unwrap_or_else(|| Arc::new(MemorySink::new()));
        let recorder = Arc::new(AuditRecorder::new(sink, policy));
        let admission = Admission::new(policy, parts.approver.clone(), Arc::clone(&recorder))?;

        let connections = ConnectionRecorder { recorder };
        let gateway = Arc::new(match indexes {
            Some(indexes) => Gateway::new(policy, indexes, connections)?,
            None => Gateway::for_validation(policy, connections)?,
        });

        let interpreters = Arc::new(Interpreters::new(Arc::clone(&gateway)));
        let jobs = Arc::new(Jobs::default());
        let toolbox = Toolbox::new(policy, &parts.tools, &gateway, &interpreters, &jobs)?;
        Ok(Self { admission, gateway, interpreters, jobs, toolbox })
    }
}
