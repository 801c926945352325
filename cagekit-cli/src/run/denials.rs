//! Tells the user which hosts the sandbox was not allowed to reach.

use cagekit::{Denial, json};

use crate::output;

/// Lists the blocked connections, and a `network` line that would allow them too.
pub(super) fn report(denials: &[Denial], allowed_rules: &[String]) {
    let mut missing_rules: Vec<&str> = Vec::new();
    for denial in denials {
        let port = denial.port.map(|port| format!(" port {port}")).unwrap_or_default();
        output::note(format!("blocked {}{port}: {}", denial.host, denial.reason));

        if let Some(rule) = denial.rule.as_deref()
            && !missing_rules.contains(&rule)
        {
            missing_rules.push(rule);
        }
    }
    if missing_rules.is_empty() {
        return;
    }

    let all_rules = allowed_rules.iter().map(String::as_str).chain(missing_rules);
    let quoted_rules: Vec<_> = all_rules.map(|rule| json!(rule).to_string()).collect();
    output::note(format!(
        "to allow that, use --network, or put this in the policy file:\nnetwork = [{}]",
        quoted_rules.join(", ")
    ));
}
