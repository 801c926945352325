//! The error type, as a program matches it and as a backend or a tool makes it.

use std::io::{self, ErrorKind};

use cagekit::{Error, FileError};

use crate::support::error_code;

#[test]
fn an_error_has_a_code_a_cause_and_a_cure() {
    let errors = [
        (Error::config("why", "how"), "ConfigError"),
        (Error::invalid_argument("why", "how"), "InvalidArgument"),
        (Error::backend_unavailable("own", "why", "how"), "BackendUnavailable"),
        (Error::policy_denied("why", "how"), "PolicyDenied"),
        (Error::exhausted("why", "how"), "Exhausted"),
        (Error::audit_failed("why", "how"), "AuditFailed"),
        (Error::snapshot_failed("why", "how"), "SnapshotFailed"),
    ];
    for (error, code) in errors {
        let (variant, cause, cure) = match &error {
            Error::Config { cause, cure, .. } => ("ConfigError", cause, cure),
            Error::InvalidArgument { cause, cure, .. } => ("InvalidArgument", cause, cure),
            Error::BackendUnavailable { backend, cause, cure, .. } if backend == "own" => {
                ("BackendUnavailable", cause, cure)
            }
            Error::PolicyDenied { cause, cure, .. } => ("PolicyDenied", cause, cure),
            Error::Exhausted { cause, cure, .. } => ("Exhausted", cause, cure),
            Error::AuditFailed { cause, cure, .. } => ("AuditFailed", cause, cure),
            Error::SnapshotFailed { cause, cure, .. } => ("SnapshotFailed", cause, cure),
            other => panic!("{other:?}"),
        };
        assert_eq!((error.code(), variant), (code, code));
        assert_eq!((cause.as_str(), cure.as_str()), ("why", "how"));
        assert!(error.to_string().contains("why") && error.to_string().contains("how"));
    }
}

#[test]
fn the_other_errors_have_codes_too() {
    let failed = Error::tool_failed(io::Error::other("why"));
    assert!(matches!(&failed, Error::ToolFailed { cause, .. } if cause == "why"));
    let lost = Error::sandbox_lost("why");
    assert!(matches!(&lost, Error::SandboxLost { cause, .. } if cause == "why"));
    assert_eq!((failed.code(), lost.code()), ("ToolFailed", "SandboxLost"));
    assert_eq!(Error::SandboxClosed.code(), "SandboxClosed");
    assert_eq!(Error::unsupported("search").code(), "InvalidArgument");
}

#[test]
fn a_file_error_is_made_from_an_errno() {
    let known = [
        (FileError::IO, "EIO"),
        (FileError::INVALID, "EINVAL"),
        (FileError::BROKEN_PIPE, "EPIPE"),
        (FileError::NOT_TEXT, "EILSEQ"),
        (FileError::TIMED_OUT, "ETIMEDOUT"),
    ];
    for (errno, code) in known {
        assert_eq!(Error::from(FileError::from_errno(errno, "path")).code(), code);
    }
    let error = FileError::from_errno(13, "note").because("it is locked", "unlock it");
    assert_eq!((error.code(), error.kind()), ("EACCES", ErrorKind::PermissionDenied));
    assert!(error.to_string().contains("it is locked"));
}

#[test]
fn an_error_passes_through_the_standard_types() {
    let wrapped = io::Error::from(Error::SandboxClosed);
    assert!(matches!(wrapped.downcast::<Error>(), Ok(Error::SandboxClosed)));
    let boxed: Box<dyn std::error::Error + Send + Sync> = Error::SandboxClosed.into();
    assert!(boxed.is::<Error>());
}

#[tokio::test]
async fn a_bad_setting_is_reported_by_check_and_by_start() {
    let builders = [
        cagekit::builder().memory("much"),
        cagekit::builder().call_timeout("soon"),
        cagekit::builder().backend("no-such-backend"),
        cagekit::builder().landlock_mode("no-such-mode"),
        cagekit::builder().profile("no-such-profile"),
        cagekit::builder().tools(["no_such_tool"]),
    ];
    for builder in builders {
        assert_eq!(error_code(builder.check()), "ConfigError");
        assert_eq!(error_code(builder.start().await), "ConfigError");
    }
}
