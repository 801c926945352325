//! The guard rails for commands. The commands here are only judged, and never run.

use cagekit::{Program, json};
use cagekit_core::guard::{CommandGuard, Concern, Severity};

use crate::support::error_code;

#[test]
fn a_guard_refuses_its_patterns_and_the_built_in_ones() {
    let guard = CommandGuard::new(&["git push".to_owned()]).unwrap();
    guard.check(&Program::from("echo git push")).unwrap();
    assert_eq!(error_code(guard.check(&"make && git push origin".into())), "PolicyDenied");
    assert_eq!(error_code(guard.check(&["reboot"].into())), "PolicyDenied");
    assert_eq!(error_code(CommandGuard::new(&[String::new()])), "ConfigError");
}

#[test]
fn a_guard_notes_lesser_signs_of_an_escape() {
    let guard = CommandGuard::new(&[]).unwrap();
    assert!(guard.concerns(&"ls".into()).is_empty());
    let concerns: Vec<Concern> = guard.concerns(&"cat /proc/kallsyms".into());
    assert_eq!((concerns[0].name, concerns[0].severity), ("kernel_symbols", Severity::Low));

    let severities = [Severity::Low, Severity::Medium, Severity::High, Severity::Critical];
    assert!(severities.is_sorted());
    assert_eq!(json!(severities), json!(["low", "medium", "high", "critical"]));
}
