//! Finds the command inside a wrapper, such as `sudo rm ..`, and the script inside `sh -c '..'`.

use super::lexer::is_assignment;
use super::name_and_arguments;

/// The programs that run another command, as
/// `(name, options that take a value, number of operands before the command)`.
const WRAPPERS: &[(&str, &[&str], usize)] = &[
    ("builtin", &[], 0),
    ("busybox", &[], 0),
    ("command", &[], 0),
    ("doas", &["-u", "-C"], 0),
    ("env", &["-u", "-C", "--unset", "--chdir"], 0),
    ("exec", &["-a"], 0),
    ("ionice", &["-c", "-n", "--class", "--classdata"], 0),
    ("nice", &["-n", "--adjustment"], 0),
    ("nohup", &[], 0),
    ("setsid", &[], 0),
    ("stdbuf", &["-i", "-o", "-e"], 0),
    ("sudo", &["-u", "-g", "-p", "-C", "-D", "-R", "-T", "--user", "--group", "--chdir"], 0),
    ("time", &["-f", "-o", "--format", "--output"], 0),
    ("timeout", &["-k", "-s", "--kill-after", "--signal"], 1),
    ("xargs", &["-a", "-d", "-n", "-s", "-E", "-I", "-L", "-P"], 0),
];

const SHELLS: &[&str] = &["sh", "ash", "bash", "dash", "ksh", "zsh"];

/// Returns the command that `words` runs, if its program is a wrapper.
pub(super) fn wrapped_command(words: &[String]) -> Option<&[String]> {
    let (name, mut rest) = name_and_arguments(words)?;
    let (_, options_with_value, operand_count) =
        WRAPPERS.iter().find(|(wrapper, ..)| *wrapper == name)?;
    loop {
        let word = rest.first()?.as_str();
        if name == "command" && matches!(word, "-v" | "-V" | "-pv") {
            // With these options, `command` only looks the name up.
            return None;
        }
        if !word.starts_with('-') && !is_assignment(word) {
            return rest.get(*operand_count..);
        }
        let option_words = if options_with_value.contains(&word) { 2 } else { 1 };
        rest = rest.get(option_words..)?;
    }
}

/// Returns the script that `words` passes to a shell with `-c`, or to `eval`.
pub(super) fn inline_script(words: &[String]) -> Option<String> {
    let (name, arguments) = name_and_arguments(words)?;
    if name == "eval" {
        return Some(arguments.join(" "));
    }
    if !SHELLS.contains(&name) {
        return None;
    }

    let mut arguments = arguments.iter();
    let mut operand_is_script = false;
    loop {
        let word = arguments.next()?;
        if !word.starts_with(['-', '+']) {
            return operand_is_script.then(|| word.clone());
        }
        if !word.starts_with("--") {
            operand_is_script |= word.contains('c');
            if word.ends_with(['o', 'O']) {
                // Skip the option's value, as in `-euo pipefail`.
                arguments.next();
            }
        }
    }
}
