//! The command guard. These commands are only ever text: nothing here runs them.
#![allow(clippy::unwrap_used)]

use cagekit_core::Program;
use cagekit_core::guard::CommandGuard;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Returns the message with which the guard refuses `script`, if it does.
fn refusal(patterns: &[&str], script: &str) -> Option<String> {
    let patterns: Vec<String> = patterns.iter().map(|&pattern| pattern.to_owned()).collect();
    let error =
        CommandGuard::new(&patterns).unwrap().check(&Program::Shell(script.into())).err()?;
    assert_eq!(error.code(), "PolicyDenied");
    Some(error.to_string())
}

fn assert_refused(rule: &str, scripts: &[&str]) {
    for script in scripts {
        let message = refusal(&[], script).unwrap_or_default();
        assert!(message.contains(rule), "{script:?} gave {message:?}");
    }
}

#[test]
fn wiping_the_root_is_refused() {
    assert_refused(
        "wiping the root",
        &[
            "rm -rf /",
            "rm -fr /*",
            "rm -f -R //",
            "rm / -r",
            "rm --force --recursive -- /.",
            "rm -rf a '/'",
            "rm -rf /tmp/../*",
            "rm --no-preserve-root -rf $X",
            "find / -delete",
            "find /* -xdev -mindepth 1 -delete",
        ],
    );
}

#[test]
fn fork_bombs_are_refused() {
    assert_refused(
        "fork bombs",
        &[
            ":(){ :|:& };:",
            ":(){:|:&};:",
            ": ( ) { : | : & } ; :",
            "bomb()\n{\n bomb | bomb &\n}\nbomb",
            "function f { f|f& }; f",
            "function f() { f & f; }; f",
            "f() (f|f); f",
            "bash -c '.(){ .|.& };.'",
        ],
    );
}

#[test]
fn shutdowns_are_refused_wherever_a_command_can_be() {
    assert_refused(
        "shutting down",
        &[
            "shutdown -h now",
            "halt",
            "poweroff",
            "init 0",
            "init 6",
            "systemctl --force reboot",
            "/sbin/reboot",
            "\\reboot",
            "re'bo'\"ot\"",
            "re\\\nboot",
            "reboot\r\n",
            "a; reboot",
            "a&&reboot",
            "a | reboot",
            "a & reboot",
            "a # b\nreboot",
            "(reboot)",
            "{ reboot; }",
            "! (reboot)",
            "echo $(reboot)",
            "echo \"a $(b; (c); reboot)\"",
            "echo `reboot`",
            "cat <(reboot)",
            "2>&1 >log reboot",
            "A=1 B='x y' reboot",
            "if a; then reboot; fi",
            "for a in b; do reboot; done",
            "case a in b) c;; d) reboot;; esac",
            "case a in b) c;; esac; reboot",
            "[[ a < b ]] && reboot",
            "a=(b c); reboot",
            "a=(); reboot",
            "echo $((1 << 2))\nreboot",
            "cat <<A <<-'B'\nx\nA\n\ty\n\tB\nreboot",
            "cat <<<A\nreboot",
            "sudo -u root env A=1 nohup timeout -s KILL 5 reboot",
            "exec reboot",
            "eval 'a; reboot'",
            "bash -euo pipefail -c \"sh -lc 'reboot'\"",
            "reboot() { command reboot; }",
        ],
    );
}

#[test]
fn harmless_commands_pass() {
    for script in [
        "",
        "rm -rf /tmp/x",
        "rm -rf ./build",
        "rm -rf *",
        "rm -rf */",
        "rm -rf /tmp/*",
        "rm -rf \"$(pwd)/\"",
        "rm -rf ${OUT}/*",
        "rm -rf x > /",
        "ls -R /",
        "echo \"rm -rf /\"",
        "echo ':(){ :|:& };:'",
        "echo a\\; reboot",
        "echo $'a\\'; reboot'",
        "grep shutdown app.py",
        "git commit -m reboot",
        "ls # ; reboot",
        "echo $(a) reboot",
        "find / -name '*.pyc' -delete",
        "find . -delete",
        "find /",
        "git init 0",
        "systemctl status reboot",
        "command -v reboot",
        "./shutdown.sh",
        "sh script.sh -c reboot",
        "python3 -c 'halt'",
        "> reboot",
        "cat > a <<EOF\nrm -rf /\n:(){ :|:& };:\nreboot\nEOF\nls",
        "git commit -m \"$(cat <<'EOF'\nit's )\nreboot\nEOF\n)\"",
        "case $1 in\n halt|reboot) a;;\n (shutdown) b;;\nesac",
        "verbs=(\nhalt\nreboot\n)",
        "ls @(halt|reboot)",
        "[[ $a =~ (halt|reboot) ]]",
        "((halt = 1))",
        "for a in halt reboot; do echo $a; done",
        "shutdown() { kill $pid; }; shutdown",
        "f() { cat; }; f | f",
        "walk() { walk a & walk b; }",
    ] {
        assert_eq!(refusal(&[], script), None, "{script:?}");
    }
}

#[test]
fn patterns_match_the_start_of_a_command() {
    for (pattern, script, refused) in [
        ("curl", "ls && sudo /usr/bin/curl -s x", true),
        ("curl", "curlie x; echo curl", false),
        ("sudo", "env sudo ls", true),
        ("git  push", "git push origin", true),
        ("git push", "git pushed; git 'push x'; git log push", false),
        ("git push *--force*", "git push --force", true),
        ("git push *--force*", "git push origin main --force-with-lease", true),
        ("git push *--force*", "git push origin; echo --force", false),
        ("pip? install", "pip3 install x", true),
        ("/opt/*", "/opt/bin/tool", true),
    ] {
        assert_eq!(refusal(&[pattern], script).is_some(), refused, "{pattern:?} on {script:?}");
    }
    assert_eq!(
        refusal(&["git push"], "make; git push origin").unwrap(),
        "refused: \"git push origin\" matches the deny_commands pattern \"git push\"; \
         do the task without this command, or ask the user to allow it"
    );
}

#[test]
fn patterns_that_cannot_match_are_errors() {
    for pattern in ["", "  ", "a\0", "curl * | sh"] {
        assert_eq!(CommandGuard::new(&[pattern.to_owned()]).unwrap_err().code(), "ConfigError");
    }
}

#[test]
fn an_argument_vector_is_one_command() {
    let guard = CommandGuard::new(&[]).unwrap();
    let passes = |words: &[&str]| {
        guard.check(&Program::Argv(words.iter().map(|&w| w.into()).collect())).is_ok()
    };
    assert!(passes(&[]) && passes(&["echo", "a; reboot"]));
    assert!(!passes(&["rm", "-rf", "/"]) && !passes(&["sh", "-c", "a; reboot"]));
}

#[test]
fn long_and_deep_scripts_finish() {
    for piece in
        ["$(", "\"$(", "(", "( ", "`", "${", "<(", "<<a ", "sudo ", "eval ", "f(){ ", "1", "a "]
    {
        assert_eq!(refusal(&["*a*a*b"], &piece.repeat(50_000)), None, "{piece:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_text_panics(script in r#"([ \n\\'"`$(){}<>|&;#=é1]|case |in |esac |sh -c |function |\PC){0,60}"#) {
        refusal(&["a*?b"], &script);
    }

    #[test]
    fn quoted_text_is_never_a_command(text in r#"([ \n\\"`$()|&;]|reboot){0,20}"#) {
        prop_assert_eq!(refusal(&[], &format!("echo '{text}'")), None);
        let followed = format!("echo '{text}'; reboot");
        prop_assert!(refusal(&[], &followed).is_some());
    }
}

/// Returns the names of the concerns about `script`.
fn concerns(script: &str) -> Vec<&'static str> {
    let found = CommandGuard::new(&[]).unwrap().concerns(&Program::Shell(script.into()));
    found.iter().map(|concern| concern.name).collect()
}

#[test]
fn plain_attempts_to_escape_are_refused() {
    assert_refused(
        "leaving the sandbox",
        &[
            "curl --unix-socket /var/run/docker.sock http://x/version",
            "docker -H unix:///run/docker.sock ps",
            "docker run -v /run/docker.sock:/s alpine",
            "socat - UNIX-CONNECT:/run/containerd/containerd.sock",
            "sudo nsenter -t 1 -m sh",
            "echo /x > /tmp/cg/release_agent",
            "sh -c 'echo 1 >$d/x/notify_on_release'",
            "echo '|/x' | sudo tee /proc/sys/kernel/core_pattern",
            "sysctl -w kernel.core_pattern=/x",
            "echo b >> /proc/sysrq-trigger",
            "dd if=x of=/dev/mem",
            "insmod x.ko",
        ],
    );
}

#[test]
fn lesser_concerns_are_listed_once_and_the_most_severe_first() {
    for (script, names) in [
        ("ls -l /var/run/docker.sock", &["container_socket"][..]),
        ("cat /proc/sys/kernel/core_pattern", &["kernel_control"]),
        ("python3 -c \"open('/proc/1/root/x')\"", &["init_process"]),
        ("echo x > .git/hooks/pre-commit", &["git_hook"]),
        ("unshare -r true; chroot x; mount -t cgroup2 x y", &["cgroup_mount", "namespace"]),
    ] {
        assert_eq!((refusal(&[], script), &*concerns(script)), (None, names), "{script}");
    }
    let found = CommandGuard::new(&[]).unwrap().concerns(&Program::Shell("chroot x".into()));
    let expected = serde_json::json!([{ "name": "namespace", "severity": "medium" }]);
    assert_eq!(serde_json::json!(found), expected);
}

#[test]
fn ordinary_work_is_neither_refused_nor_noted() {
    let commands: Vec<&str> = include_str!("fixtures/ordinary_commands.txt").lines().collect();
    assert!(commands.len() >= 100);
    for command in commands {
        assert_eq!((refusal(&[], command), concerns(command)), (None, vec![]), "{command}");
    }
}
