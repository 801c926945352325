//! Reading a page: snapshots, frames and shadow DOM, screenshots, scripts and the console.

use cagekit::json;

use super::{Site, ref_of};
use crate::support::*;

#[tokio::test]
async fn a_snapshot_has_what_a_person_can_see() {
    let site = Site::start().await;
    let page = site
        .open(
            "<h2>A <em>short</em> page</h2><p>Some <b>bold</b>\n text and <a href='https://a.test/x'>a link</a>.</p>
            <p hidden>no<p style=visibility:hidden>no<p aria-hidden=true>no</p><script>'no'</script>
            <details><summary>More</summary>no</details><img alt=Logo><img alt=''>
            <table><tr><th>Name<th><tr><td>Ada<td><button aria-label=Delete>x</button></table>",
        )
        .await;
    let expected = r#"- heading "A short page" [level=2] [ref=e1]
- paragraph [ref=e2]
  - text: Some bold text and
  - link "a link" [ref=e3] -> https://a.test/x
  - text: .
- group [ref=e4]
  - button "More" [ref=e5]
- img "Logo" [ref=e6]
- table [ref=e7]
  - row [ref=e8]
    - columnheader [ref=e9]: Name
    - columnheader [ref=e10]
  - row [ref=e11]
    - cell [ref=e12]: Ada
    - cell [ref=e13]
      - button "Delete" [ref=e14]: x
"#;
    assert_eq!(page.split_once('\n').unwrap().1, expected);
    assert_eq!(site.ok("snapshot", json!({})).await, page);
    let row = site.ok("snapshot", json!({ "ref": "e8" })).await;
    assert!(
        row.ends_with(
            "\n- row [ref=e8]\n  - columnheader [ref=e9]: Name\n  - columnheader [ref=e10]\n"
        ),
        "{row}"
    );
    let found = site.ok("snapshot", json!({ "find": "ada" })).await;
    assert_has(&found, &["[On page 1]", "- row [ref=e11]\n    - cell [ref=e12]: Ada\n"]);
    assert!(!found.contains("Logo"), "{found}");
}

#[tokio::test]
async fn a_snapshot_keeps_the_meaning_of_text() {
    let site = Site::start().await;
    let cases = [
        ("<pre><b>def</b> f():\n    return 1\n</pre>", r#": "def f():\n    return 1\n""#),
        ("<textarea>a\n  b</textarea>", r#": "a\n  b""#),
        ("<p style=white-space:pre-wrap>plain words\n</p>", ": plain words\n"),
        ("<p>10<sup>3</sup> <s>$90</s> $50", ": 10^(3) ~~$90~~ $50"),
        ("<p>Qty<span style=margin-left:40px>10</span>", ": Qty 10"),
        ("<p style=opacity:0>Saved", "paragraph [transparent]"),
        ("<div role=slider aria-valuenow=3 aria-label=Size></div>", "\"Size\" [value=3]"),
    ];
    for (html, expected) in cases {
        assert_has(&site.open(html).await, &[expected]);
    }
}

#[tokio::test]
async fn a_navigation_shows_the_files_as_they_are_now() {
    let site = Site::start().await;
    let filler = "<p>Some words to fill the page".repeat(2000);
    site.put("app.html", &format!("{filler}<p id=end></p><script src=app.js></script>")).await;
    for version in ["First", "Second"] {
        // A browser caches an old file for long, if the server says nothing.
        let year = 2000 + version.len();
        sh(
            &site.sandbox,
            &format!("echo 'end.append(`{version}`)' > app.js; touch -d {year}-01-01 app.js"),
        )
        .await;
        let page = site.ok("navigate", json!({ "url": site.url("app.html#end") })).await;
        assert_has(&page, &[version, "[Page 6 of 6.]"]);
    }
    assert_has(&site.ok("navigate", json!({ "url": "app.html?a=1#end" })).await, &["Second"]);
    assert_has(&site.error("press", json!({ "key": "F5" })).await, &["browser_navigate"]);
}

const SHADOWS: &str =
    "<open-box><b>slotted</b></open-box><closed-box></closed-box><div id=plain></div>
<script>
const button = name => `<button onclick='this.append(\" pressed\")'>${name}</button>`;
const define = (name, mode, html) => customElements.define(name, class extends HTMLElement {
  constructor() { super(); this.attachShadow({ mode }).innerHTML = html }
});
define('inner-box', 'closed', button('Inner'));
define('open-box', 'open', button('<slot></slot>'));
define('closed-box', 'closed', button('Closed') + '<inner-box></inner-box>');
plain.attachShadow({ mode: 'closed' }).innerHTML = button('Plain');
</script>";

#[tokio::test]
async fn frames_and_shadow_roots_are_read_and_worked() {
    let site = Site::start().await;
    let button =
        |name: &str| format!("<button onclick='this.append(\" pressed\")'>{name}</button>");
    site.put("deep.html", &button("Deep")).await;
    site.put(
        "frame.html",
        "<input aria-label=Framed><iframe src=deep.html height=60 sandbox=allow-scripts></iframe>",
    )
    .await;
    let other_site = site.url("frame.html").replace("localhost", "127.0.0.1");
    let html = format!(
        "{SHADOWS}<div style=height:1500px></div>
        <iframe title=Outer src={other_site} width=600 style='border:9px solid;padding:20px'></iframe><p>After"
    );
    let page = site.open(&html).await;
    assert_has(
        &page,
        &["- iframe \"Outer\"", "\n  - textbox \"Framed\"", "\n    - button \"Deep\""],
    );
    assert!(page.find("Deep") < page.find("After"), "{page}");

    for name in ["slotted", "Closed", "Inner", "Plain", "Deep"] {
        assert_has(&site.click(&page, name).await, &[&format!("button \"{name} pressed\"")]);
    }
    let field = ref_of(&page, "Framed");
    assert_has(&site.ok("type", json!({ "ref": field, "text": "hi" })).await, &["]: hi"]);
    let in_frame = json!({ "ref": field, "script": "e => location.hostname + e.value" });
    assert_eq!(site.ok("evaluate", in_frame).await, "127.0.0.1hi");
    site.screenshot("frames", json!({})).await;
    site.screenshot("framed-button", json!({ "ref": ref_of(&page, "Deep") })).await;

    // Chromium keeps a file and a server's frame in different processes.
    site.put("local.html", &format!("<iframe src={other_site}></iframe>")).await;
    let local = site.ok("navigate", json!({ "url": "local.html" })).await;
    assert_has(&local, &[&format!("-> {other_site}"), "navigate to its URL"]);
    assert!(!local.contains("still loading"), "{local}");
}

#[tokio::test]
async fn a_page_of_100_000_nodes_is_read_a_page_at_a_time() {
    let site = Site::start().await;
    let rows: String =
        (0..25_000).map(|n| format!("<li>Row {n} <a href=#{n}>open</a></li>")).collect();
    let first =
        site.open(&format!("<ul>{rows}</ul><button onclick=this.append(1)>Last</button>")).await;
    let count = first.rsplit_once("Page 1 of ").expect(&first).1.split('.').next().unwrap();
    let count: usize = count.parse().unwrap();

    let mut rows_seen = first.matches("text: Row").count();
    let mut last = first;
    for page in 2..=count {
        last = site.ok("snapshot", json!({ "page": page })).await;
        rows_seen += last.matches("text: Row").count();
    }
    assert_eq!(rows_seen, 25_000);
    assert_has(&site.error("snapshot", json!({ "page": count + 1 })).await, &["ask for 1 to"]);
    let clicked = site.click(&last, "Last").await;
    assert!(clicked.contains("\"Last1\"") && clicked.len() < 200, "{clicked}");
    site.screenshot("large", json!({})).await;
}

#[tokio::test]
async fn a_screenshot_shows_the_window_the_page_or_an_element() {
    let site = Site::start().await;
    let html = "<body style=margin:0><div style='height:1500px;background:linear-gradient(white,teal)'>Top</div>
                <div role=note style='width:200px;height:100px;background:gold'>Bottom</div>";
    let page = site.open(html).await;
    let whole = site.screenshot("whole", json!({ "full_page": true })).await;
    assert_eq!(png_size(&whole).1, 1600);
    let note = site.screenshot("element", json!({ "ref": ref_of(&page, "note") })).await;
    assert_eq!(png_size(&note), (200, 100));

    // The picture changes with the text, so there is a font.
    site.evaluate("document.querySelector('[role=note]').textContent = 'Other'").await;
    assert!(site.screenshot("element-2", json!({ "ref": ref_of(&page, "note") })).await != note);
    assert_eq!(
        png_size(&site.screenshot("phone", json!({ "width": 390, "height": 800 })).await),
        (390, 800)
    );
    assert_eq!(site.evaluate("innerWidth").await, "390");
    site.error("screenshot", json!({ "width": 1_000_000 })).await;
}

#[tokio::test]
async fn a_script_gives_its_value_and_the_console_its_messages() {
    let site = Site::start().await;
    let html = "<title>T</title><img src=absent.png><script>console.log('%s %d', 'a', 1, { b: 2 }); null.x</script>";
    assert_has(&site.open(html).await, &["2 new error(s) in browser_console"]);
    let console = site.ok("console", json!({})).await;
    assert_has(&console, &["log: a 1 {b: 2}", "error: Uncaught TypeError", "404", "absent.png"]);
    assert_eq!(site.ok("console", json!({})).await, "[no messages]");

    let cases = [
        ("document.title", "T"),
        ("const n = 6; n * 7", "42"),
        ("const n = 7; return [n]", "[7]"),
        ("() => ({ a: 1n, s: new Set([1]) })", r#"{"a":"1","s":[1]}"#),
        ("{ a: 1 }", r#"{"a":1}"#),
        ("function () { return null }", "null"),
        ("await (await fetch('/items')).json()", r#"["apple","pear"]"#),
        ("Promise.resolve(true)", "true"),
        ("const o = {}; o.o = o; o", r#"{"o":"[circular]"}"#),
        ("undefined", "undefined"),
        ("'a\\ud800'", "a\u{fffd}"),
        ("navigator.onLine", "true"),
    ];
    for (script, expected) in cases {
        assert_eq!(site.evaluate(script).await, expected, "{script}");
    }
    assert_has(&site.error("evaluate", json!({ "script": "absent()" })).await, &["ReferenceError"]);
    assert_has(&site.evaluate("Array(1e6).fill('word')").await, &["The value was cut"]);

    site.put("a b#.html", "<h1>From a file</h1>").await;
    assert_has(&site.ok("navigate", json!({ "url": "a b#.html" })).await, &["From a file"]);
    let bare_address = json!({ "url": format!("localhost:{}/account", site.port) });
    assert_has(&site.ok("navigate", bare_address).await, &["Welcome"]);
    for url in [
        "",
        "javascript:alert(1)",
        "chrome://crash",
        "/absent.html",
        "absent.html",
        "dist/index.html",
    ] {
        assert_has(&site.error("navigate", json!({ "url": url })).await, &["is not a URL"]);
    }
}
