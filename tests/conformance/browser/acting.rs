//! Working a page: forms, single-page apps, uploads, downloads, dialogs and tabs.

use cagekit::json;

use super::{Site, ref_of};
use crate::support::*;

const LOGIN: &str = "<title>Sign in</title><h1>Sign in</h1>
<form method=post action=/login>
  <p><label for=u>User</label> <input id=u name=user value=old></p>
  <p><label>Password <input type=password name=password></label></p>
  <p><label>Plan <select name=plan><option>Free<option value=pro>Professional</select></label></p>
  <p><label><input type=checkbox name=remember> Remember me</label></p>
  <input type=hidden name=childNodes><button>Enter</button>
</form>";

#[tokio::test]
async fn a_login_form_is_filled_and_sent() {
    let site = Site::start().await;
    let page = site.open(LOGIN).await;
    assert_has(
        &page,
        &["Title: Sign in", "- heading \"Sign in\" [level=1]", "textbox \"User\" [ref="],
    );

    let user = json!({ "ref": ref_of(&page, "\"User\""), "text": "Ada" });
    assert_has(&site.ok("type", user).await, &["Typed into textbox \"User\"", "]: Ada\n"]);
    let plan = ref_of(&page, "combobox \"Plan\"");
    let unknown = site.error("select", json!({ "ref": plan, "values": ["Gold"] })).await;
    assert_has(&unknown, &["\"Free\", \"Professional\""]);
    let chosen = site.ok("select", json!({ "ref": plan, "value": "Professional" })).await;
    assert_has(&chosen, &["option \"Professional\" [selected]"]);
    assert_has(&site.click(&page, "checkbox").await, &["checkbox \"Remember me\" [checked]"]);
    let password = json!({ "ref": ref_of(&page, "\"Password\""), "text": "open sesame!" });
    let typed = site.ok("type", password).await;
    assert!(typed.contains("************") && !typed.contains("sesame"), "{typed}");
    assert_eq!(png_size(&site.screenshot("login", json!({})).await), (1280, 720));

    assert_has(&site.click(&page, "button \"Enter\"").await, &["/account", "Welcome, Ada-pro-on"]);
    let stale = site.error("click", json!({ "ref": ref_of(&page, "button") })).await;
    assert_has(&stale, &["is stale", "browser_snapshot"]);

    let again = site.ok("back", json!({})).await;
    let wrong = json!({ "ref": ref_of(&again, "\"Password\""), "text": "no", "submit": true });
    assert_has(&site.ok("type", wrong).await, &["HTTP status: 401", "alert", "Wrong password"]);
}

const APP: &str = "<nav><a href=/ >Home</a> <a href=/shop id=shop>Shop</a></nav>
<p>One<p>Two<p>Three<main id=view>Starting</main>
<script>
const show = () => {
  view.textContent = location.pathname == '/shop' ? 'Loading' : 'Ready';
  if (location.pathname == '/shop') setTimeout(async () => {
    const items = await (await fetch('/items')).json();
    view.innerHTML = items.map(item => `<li>${item} <button>Remove ${item}</button>`).join('');
  }, 200);
};
shop.onclick = event => { event.preventDefault(); history.pushState(0, '', '/shop'); show() };
view.onclick = event => event.target.closest('li').remove();
onpopstate = show;
setTimeout(show, 300);
</script>";

#[tokio::test]
async fn an_action_in_a_single_page_app_waits_and_says_what_changed() {
    let site = Site::start().await;
    let page = site.open(APP).await;
    assert_has(&page, &["Ready", "-> /shop"]);
    let shop = site.click(&page, "\"Shop\"").await;
    assert_has(&shop, &[&format!("URL: {}", site.url("shop")), "button \"Remove pear\""]);
    assert!(!shop.contains("Loading") && !shop.contains("Three"), "{shop}");
    site.screenshot("app", json!({})).await;

    let removed = site.click(&shop, "Remove apple").await;
    assert!(removed.contains("Gone:") && !removed.contains("pear"), "{removed}");
    let stale = site.error("click", json!({ "ref": ref_of(&shop, "Remove apple") })).await;
    assert_has(&stale, &["is stale"]);
    assert_has(&site.click(&page, "One").await, &["unchanged"]);
    assert_has(&site.ok("back", json!({})).await, &["Ready"]);

    site.evaluate("setTimeout(() => view.textContent = 'Much later', 1500)").await;
    assert_has(
        &site.ok("wait", json!({ "text": "much LATER", "seconds": 60 })).await,
        &["Much later"],
    );
    let never = site.error("wait", json!({ "text_gone": "One", "seconds": 0.3 })).await;
    assert_has(&never, &["did not happen"]);
}

#[tokio::test]
async fn files_are_uploaded_and_downloaded() {
    let site = Site::start().await;
    site.sandbox.files().write("~/my notes.txt", "the content").await.unwrap();
    let form = "<form method=post action=/upload enctype=multipart/form-data>
        <input type=file name=a aria-label=Plain> <input type=file name=b id=b hidden>
        <button type=button onclick=b.click()>Styled</button> <button>Send</button></form>
        <a href=/report>Report</a>";
    let page = site.open(form).await;
    let plain = ref_of(&page, "Plain");
    assert_has(
        &site.error("upload", json!({ "ref": plain, "paths": ["absent"] })).await,
        &["absent"],
    );
    let two = json!({ "ref": plain, "paths": ["server.py", "server.py"] });
    assert_has(&site.error("upload", two).await, &["takes one file"]);
    let given = site.ok("upload", json!({ "ref": plain, "paths": ["~/my notes.txt"] })).await;
    assert_has(&given, &["]: my notes.txt"]);

    assert_has(&site.click(&page, "Styled").await, &["browser_upload"]);
    site.ok("upload", json!({ "path": "/workspace/server.py" })).await;
    assert_has(&site.click(&page, "Report").await, &["Downloaded \"~/Downloads/report.csv\""]);
    assert_eq!(site.sandbox.files().read_text("~/Downloads/report.csv").await.unwrap(), "a,b\n");
    assert_has(&site.click(&page, "Send").await, &["my notes.txt", "the content", "serve_forever"]);
    assert_has(&site.ok("navigate", json!({ "url": site.url("report") })).await, &["Downloaded"]);
}

#[tokio::test]
async fn a_dialog_waits_for_the_models_answer() {
    let site = Site::start().await;
    let page = site
        .open(
            "<button onclick=\"alert('Saved')\">Alert</button>
            <button onclick=\"out.append(confirm('Delete?'))\">Confirm</button>
            <button onclick=\"out.append(prompt('Name?', 'x'))\">Prompt</button><p id=out>Got </p>",
        )
        .await;
    assert_has(&site.click(&page, "Alert").await, &["alert, which was closed: \"Saved\""]);
    assert_has(&site.click(&page, "Confirm").await, &["confirm dialog is open: \"Delete?\""]);
    assert_has(&site.error("snapshot", json!({})).await, &["Nothing was done", "browser_dialog"]);
    assert_has(&site.ok("dialog", json!({ "accept": false })).await, &["Got false"]);
    site.click(&page, "Prompt").await;
    assert_has(
        &site.ok("dialog", json!({ "accept": true, "text": "Ada" })).await,
        &["Got falseAda"],
    );
    assert_has(&site.error("dialog", json!({ "accept": true })).await, &["no dialog"]);

    site.click(&page, "Confirm").await;
    assert_has(&site.open("<p>Next").await, &["Next", "dialog was cancelled"]);
    let asks_on_load = site.open("<script>document.write(confirm('Old enough?'))</script>").await;
    assert_has(&asks_on_load, &["Old enough?"]);
    assert_has(&site.ok("dialog", json!({ "accept": true })).await, &["text: true"]);
}

#[tokio::test]
async fn a_new_tab_is_followed_and_can_be_left() {
    let site = Site::start().await;
    site.put("other.html", "<title>Other</title><button onclick=window.close()>Done</button>")
        .await;
    let page = site
        .open("<title>First</title><a href=other.html target=_blank>Link</a> <button onclick=\"window.open('other.html')\">Open</button>")
        .await;
    assert_has(&site.click(&page, "Link").await, &["Title: Other", "opened tab 2"]);
    let tabs = site.ok("tabs", json!({})).await;
    assert_has(&tabs, &["Tab 1: \"First\"", "Tab 2 (current): \"Other\""]);
    assert_has(&site.error("tabs", json!({ "tab": 9 })).await, &["no tab 9", "Tab 1"]);
    assert_has(
        &site.ok("tabs", json!({ "action": "close" })).await,
        &["Tab 1 (current)", "\"Link\""],
    );

    let popup = site.click(&page, "Open").await;
    let closed =
        site.sandbox.call_tool("browser_click", json!({ "ref": ref_of(&popup, "Done") })).await;
    assert_has(&closed.unwrap().text, &["has closed", "Tab 1 is now the current one"]);
    let new = site.ok("tabs", json!({ "action": "new", "url": site.url("other.html") })).await;
    assert_has(&new, &["Title: Other", "This is tab 4"]);
    assert_has(&site.ok("tabs", json!({ "tab": 1 })).await, &["Title: First"]);
}

const CONTROLS: &str = "<style>#menu:not(:hover) a { display: none } .tall { height: 3000px }</style>
<div id=menu>Menu <a href=#x>Hidden link</a></div>
<input aria-label=Keys onkeydown='log.append(event.ctrlKey ? `^${event.key}` : event.key)'>
<input type=date aria-label=Day><div contenteditable aria-label=Editor onkeyup='spot.append(`up`)'>old</div>
<p>Words and more words <span id=inner>Inner</span></p><canvas id=board></canvas><p id=spot></p>
<script>inner.addEventListener('click', () => inner.append('!'));
board.onclick = event => spot.append(`${event.offsetX},${event.offsetY}`)</script>
<button disabled>Off</button><span ondblclick='log.append(2)' style=cursor:pointer>Twice</span>
<div style=position:relative><button>Under</button><div style='position:absolute;inset:0'>Banner</div></div>
<p id=log>Log:</p><div class=tall></div><button onclick='log.append(scrollY > 0)'>Far</button>
<script>new IntersectionObserver(([e]) => e.isIntersecting && log.append('seen'))
  .observe(document.querySelector('.tall + button'))</script>";

#[tokio::test]
async fn the_mouse_and_the_keyboard_act_as_a_persons_do() {
    let site = Site::start().await;
    let page = site.open(CONTROLS).await;
    assert!(!page.contains("Hidden link"), "{page}");
    assert_has(&site.ok("hover", json!({ "ref": ref_of(&page, "Menu") })).await, &["Hidden link"]);

    site.ok("type", json!({ "ref": ref_of(&page, "Keys"), "text": "a B" })).await;
    assert_has(
        &site.ok("press", json!({ "key": "Control+a" })).await,
        &["Log:a B^a", "focus is on textbox \"Keys\""],
    );
    site.ok("press", json!({ "key": "Backspace" })).await;
    assert_eq!(site.evaluate("document.querySelector('input').value").await, "\"\"");
    assert_has(&site.error("press", json!({ "key": "Hyper+x" })).await, &["is not a key"]);

    let day = ref_of(&page, "Day");
    assert_has(&site.error("type", json!({ "ref": day, "text": "soon" })).await, &["2030-12-31"]);
    assert_has(
        &site.ok("type", json!({ "ref": day, "text": "2030-01-02" })).await,
        &["]: 2030-01-02"],
    );
    let editor = json!({ "ref": ref_of(&page, "Editor"), "text": "naïve 日本" });
    assert_has(&site.ok("type", editor).await, &["]: naïve 日本", "]: up"]);

    let aimed = json!({ "ref": ref_of(&page, "Words"), "text": "Inner" });
    assert_has(&site.ok("click", aimed).await, &["Inner!"]);
    let pixel = json!({ "ref": ref_of(&page, "canvas"), "x": 7, "y": 9 });
    assert_has(&site.ok("click", pixel).await, &["7,9"]);

    let twice = json!({ "ref": ref_of(&page, "Twice"), "double_click": true });
    assert_has(&site.ok("click", twice).await, &["Backspace2"]);
    assert_has(
        &site.error("click", json!({ "ref": ref_of(&page, "Off") })).await,
        &["is disabled"],
    );
    let covered = site.error("click", json!({ "ref": ref_of(&page, "Under") })).await;
    assert_has(&covered, &["is covered by generic \"Banner\""]);
    assert_has(&site.error("click", json!({ "ref": "#log" })).await, &["is not a ref"]);

    assert_has(&site.ok("scroll", json!({})).await, &["Scrolled to 648 of"]);
    assert_has(&site.ok("scroll", json!({ "direction": "bottom" })).await, &["seen"]);
    site.ok("scroll", json!({ "direction": "top" })).await;
    assert_has(&site.click(&page, "Far").await, &["true"]);
}
