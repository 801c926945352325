//! Pages that never finish, hang, crash or flood, and a browser that has been taken over. Each call
//! must end with an answer, the next must work, and the host's memory must stay flat.

use cagekit::json;

use super::{Site, ref_of};
use crate::support::*;

/// The browser's waits are fractions of `call_timeout`, so this keeps the tests short.
fn impatient_builder() -> cagekit::Builder {
    builder().call_timeout(if has(FastProcesses) { "15s" } else { "45s" })
}

#[tokio::test]
async fn a_page_that_never_finishes_loading_can_be_used() {
    let site = Site::start().await;
    let page = site.ok("navigate", json!({ "url": site.url("endless") })).await;
    assert_has(&page, &["heading \"So far\"", "still loading"]);
    let clicked = site.click(&page, "Go").await;
    assert!(clicked.contains("\"Go1\"") && !clicked.contains("still loading"), "{clicked}");
    site.screenshot("endless", json!({})).await;

    let silent = site.error("navigate", json!({ "url": site.url("silent"), "timeout": 1 })).await;
    assert_has(&silent, &["sent no page in 1 s"]);
    assert_has(&site.ok("snapshot", json!({})).await, &["So far"]);
    let refused = site.error("navigate", json!({ "url": "http://localhost:1234" })).await;
    assert_has(&refused, &["did not load"]);
    assert_has(&site.open("<p>Fine").await, &["Fine"]);
}

#[tokio::test]
async fn an_endless_script_is_stopped() {
    let site = Site::start_with(impatient_builder()).await;
    let page = site.open("<p>Kept</p><button onclick='for (;;);'>Spin</button>").await;
    let spin = json!({ "ref": ref_of(&page, "Spin") });
    assert_has(&site.error("click", spin.clone()).await, &["was stopped", "endless loop"]);
    assert_has(&site.ok("snapshot", json!({})).await, &["Kept"]);
    assert_has(&site.error("click", spin).await, &["its tab was closed"]);
    assert_has(&site.open("<p>Fine").await, &["Fine"]);
}

#[tokio::test]
async fn no_page_keeps_the_browser_from_the_next() {
    let site = Site::start_with(impatient_builder()).await;
    let scripts = [
        "for (;;) alert('again')",
        "for (;;) confirm('again')",
        "location.reload()",
        "setTimeout(() => setInterval(() => { for (;;); }), 1200)",
        "for (let n = 0; n < 20; n++) window.open('about:blank')",
        "onbeforeunload = event => event.preventDefault(); window.getComputedStyle = null",
    ];
    for script in scripts {
        site.put(
            "hostile.html",
            &format!("<p>Hostile<script>// {}\n{script}</script>", fastrand::u64(..)),
        )
        .await;
        let url = format!("{}?{}", site.url("hostile.html"), fastrand::u64(..));
        site.sandbox.call_tool("browser_navigate", json!({ "url": url })).await.unwrap();
        site.sandbox.call_tool("browser_wait", json!({ "seconds": 1.3 })).await.unwrap();
        assert_has(&site.open("<p>Fine").await, &["Fine"]);
    }
    assert!(site.ok("tabs", json!({})).await.lines().count() <= 16);
}

/// Defines `browser` and `renderers`: process ids of this sandbox's Chromium. In bare mode `/proc` has
/// the host's processes too, so they are found by their descent from the guest.
const FIND_CHROMIUM: &str = "
import glob, os
parents, commands = {}, {}
for path in glob.glob('/proc/[0-9]*'):
    try:
        parents[int(path[6:])] = int(open(path + '/stat').read().rpartition(')')[2].split()[1])
        commands[int(path[6:])] = open(path + '/cmdline', errors='replace').read()
    except OSError:
        pass
def below(pid):
    return [each for child in parents if parents[child] == pid for each in [child, *below(child)]]
own = [pid for pid in below(os.getppid()) if pid != os.getpid()]
browser = [pid for pid in own if '--remote-debugging-pipe' in commands.get(pid, '')]
renderers = [pid for pid in own if '--type=zygote' in commands.get(parents[pid], '')]";

async fn kill_chromium(site: &Site, processes: &str) {
    let kill =
        format!("assert {processes}\nos.system('kill -9 ' + ' '.join(map(str, {processes})))");
    python(&site.sandbox, &format!("{FIND_CHROMIUM}\n{kill}")).await;
}

#[tokio::test]
async fn a_crash_is_reported_and_the_next_navigation_works() {
    let site = Site::start().await;
    let old_page = site.open("<button>Old</button>").await;
    kill_chromium(&site, "renderers").await;
    assert_has(&site.error("snapshot", json!({})).await, &["has crashed", "browser_navigate"]);
    assert_has(&site.open("<p>Fine").await, &["Fine"]);

    kill_chromium(&site, "browser").await;
    let after = site.sandbox.call_tool("browser_snapshot", json!({})).await.unwrap().text;
    assert!(after.contains("browser ended") || after.contains("started again"), "{after}");
    assert_has(&site.open("<button>New</button>").await, &["New"]);
    assert_has(
        &site.error("click", json!({ "ref": ref_of(&old_page, "Old") })).await,
        &["is stale"],
    );
}

const FLOODS: [&str; 4] = [
    "const text = 'x'.repeat(1e5); for (let n = 0; n < 2000; n++) console.log(text)",
    "console.log('x'.repeat(1e8)); document.title = 'y\\n[forged]'.repeat(1e5)",
    "document.body.append('word '.repeat(1e6))",
    "let node = document.body; for (let n = 0; n < 700; n++) node = node.appendChild(document.createElement('p'))",
];

/// A stand-in for a browser that a page has taken over. It sends what would cost the host the most.
const HOSTILE_BROWSER: &str = r#"#!/usr/bin/env python3
import os
out = os.fdopen(4, "wb")
out.write(b'{"id":1,"result":[' + b'{"":0},' * 4_000_000 + b'0]}\0')
for n in range(20_000):
    out.write(b'{"method":"Browser.downloadWillBegin","params":{"guid":"%d","suggestedFilename":"%s"}}\0' % (n, b"x" * 10_000))
for _ in range(300):
    out.write(b"x" * 1_000_000)
"#;

#[tokio::test]
async fn floods_leave_the_hosts_memory_flat() {
    if rerun_role().is_none() {
        return assert_passes(rerun(
            "browser::hostile::floods_leave_the_hosts_memory_flat",
            "host",
            &[],
        ));
    }
    let site = Site::start().await;
    site.open("<p>Warm").await;
    let before = peak_memory_mib();
    for script in FLOODS {
        site.put("flood.html", &format!("<p>Flood</p><script>{script}</script>")).await;
        let url = json!({ "url": format!("{}?{}", site.url("flood.html"), script.len()) });
        let page = site.sandbox.call_tool("browser_navigate", url).await.unwrap().text;
        // On a slow machine, a flood can take long enough to count as a hang.
        assert!(page.contains("Flood") || page.contains("endless loop"), "{page}");
        assert!(!page.contains("\n[forged]"), "{page}");
        site.ok("console", json!({})).await;
    }

    let taken_over = builder()
        .tools(["browser"])
        .env("CHROME_BIN", "./browser")
        .file("browser", HOSTILE_BROWSER);
    let sandbox = start(taken_over).await;
    sh(&sandbox, "chmod +x browser").await;
    call_error(&sandbox, "browser_snapshot", json!({})).await;
    assert!(peak_memory_mib() < before + 128, "{before} MiB, then {}", peak_memory_mib());
}
