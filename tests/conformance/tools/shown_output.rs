//! A command's output as a model sees it: what a terminal would show, and advice on a failure.

use cagekit::json;

use crate::support::*;

#[tokio::test]
async fn a_result_has_what_a_terminal_would_show() {
    let sandbox = sandbox().await;
    let cases = [
        (r"\033[1;31mred\033[0m \033]8;;http://a.test\033\\link\033]8;;\033\\\a", "red link"),
        (r"10%%\r50%%\r100%%\ndone\n", "100%\ndone\n"),
        (r"working hard\r\033[Kok\n", "ok\n"),
        (r"working\r       \rok\n", "ok\n"),
        (r"a: 0\nb: 0\n\033[2Aa: 1\nb: 1\n", "a: 1\nb: 1\n"),
        (r"N\bNA\bA _\bx\n", "NA x\n"),
        (r"old\n\033[H\033[2Jnew\n", "[The program cleared the screen.]\nnew\n"),
        (r"old\n\033[2J\033[3J\033[Hnew\n", "[The program cleared the screen.]\nnew\n"),
        (r"a\0b\n", "a\u{2400}b\n"),
        (r"before\n\033[?1049h\033[5;5Hmenu\033[?1049lafter\n", "before\nafter\n"),
        (r"\tkept\ttabs \r\n\n\n日本\n", "\tkept\ttabs \n\n\n日本\n"),
        (r"\033]never ended\nvisible\n", "\nvisible\n"),
        (r"\377\223\n", "\u{fffd}\u{fffd}\n"),
    ];
    for (format, expected) in cases {
        let command = json!({ "command": format!("printf '{format}'") });
        assert_eq!(call_ok(&sandbox, "shell_exec", command).await, expected, "{format}");
    }

    let long_line = json!({ "command": "head -c 20000 /dev/zero | tr '\\0' x" });
    assert_eq!(call_ok(&sandbox, "shell_exec", long_line).await, "x".repeat(20_000));
}

#[tokio::test]
async fn what_was_drawn_over_does_not_use_up_the_page() {
    let sandbox = sandbox().await;
    let bar = r"for i in $(seq 20000); do printf '\r%s of 20000' $i; done; echo";
    let script = format!("{bar}; echo middle; {bar}");
    let expected = "20000 of 20000\nmiddle\n20000 of 20000";
    let shown = call_ok(&sandbox, "shell_exec", json!({ "command": script })).await;
    assert_eq!(shown.trim_end(), expected);
    let cell = json!({ "code": script, "language": "bash" });
    assert_eq!(call_ok(&sandbox, "code_run", cell).await, expected);
}

#[tokio::test]
async fn no_escape_erases_a_note_or_hides_a_cut() {
    let sandbox = sandbox().await;
    let cell = json!({ "code": r"print('kept'); raise ValueError('\x1b[H\x1b[J')" });
    assert_has(&call_error(&sandbox, "code_run", cell).await, &["kept"]);
    let alternate = json!({ "command": r"printf '\033[?1049h'; seq 1000 2000" });
    assert_has(&call_ok(&sandbox, "shell_exec", alternate).await, &["1000\n", "2000"]);

    // A switch of screens must cost the host little, however full the screen is.
    let script = r"head -c 190000 /dev/zero | tr '\0' a; yes $'\e[Hb\e[?47h\e[?47l' | tr -d '\n'";
    let flood = json!({ "command": script, "timeout": 1 });
    assert_has(&call_error(&sandbox, "shell_exec", flood).await, &["Killed after 1s"]);
}

#[tokio::test]
async fn random_escapes_leave_plain_bounded_text() {
    let sandbox = sandbox().await;
    let pieces = ["\x1b[", "\x1b", "?1049", "65535", "3", ";", "\r", "\n", "\x08", "\t", "é", "]"];
    let finals = "ABCDEFGHJKLMPSTX@dfhlrsu78c";
    let mut random = fastrand::Rng::with_seed(21);
    for _ in 0..20 {
        let mut noise = String::new();
        for _ in 0..3000 {
            noise += random.choice(pieces).unwrap();
            if random.bool() {
                noise.push(random.choice(finals.chars().collect::<Vec<_>>()).unwrap());
            }
        }
        sandbox.files().write("noise", noise).await.unwrap();
        let text = call_ok(&sandbox, "shell_exec", json!({ "command": "cat noise" })).await;
        assert!(!text.contains(|c: char| c.is_control() && c != '\n' && c != '\t'));
    }
}

#[tokio::test]
async fn a_change_to_the_read_only_system_is_explained() {
    let sandbox = sandbox().await;
    sh(&sandbox, r#"mkdir p; echo '{"name": "p", "version": "1.0.0"}' > p/package.json"#).await;
    let cases = [
        ("sudo -n true", "without sudo"),
        ("apt-get install -y cowsay", "pip or npm package instead"),
        ("apt-get update", "pip or npm package instead"),
        ("npm install --global --offline ./p", "npx"),
        ("touch /usr/local/bin/tool", "the home folder"),
    ];
    for (command, cure) in cases {
        let text = call_error(&sandbox, "shell_exec", json!({ "command": command })).await;
        assert_has(&text, &["read-only", "o not retry", cure]);
        let hidden = json!({ "command": format!("{command} 2>&1 | tail -n 30") });
        assert_has(&call_ok(&sandbox, "shell_exec", hidden).await, &[cure]);
    }
    let not_cached = json!({ "command": "cd p && npm i -g --offline absent" });
    assert_has(&call_error(&sandbox, "shell_exec", not_cached).await, &["npx"]);

    let harmless = json!({ "command": "echo 'sudo: required'; echo 'E: no'" });
    assert_eq!(call_ok(&sandbox, "shell_exec", harmless).await, "sudo: required\nE: no\n");
}
