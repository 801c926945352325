//! When the browser starts, and what the model is told when it cannot.

use cagekit::{Builder, json};

use crate::support::*;

async fn first_error(builder: Builder) -> String {
    let sandbox = start(builder.tools(["browser"])).await;
    call_error(&sandbox, "browser_navigate", json!({ "url": "about:blank" })).await
}

#[tokio::test]
async fn what_is_missing_is_named_with_its_cure() {
    let no_browser = builder().env("CHROME_BIN", "absent");
    assert_has(&first_error(no_browser).await, &["no Chromium", "chromium-headless-shell"]);
    let no_fonts = builder()
        .file("fonts.conf", "<fontconfig/>")
        .env("FONTCONFIG_FILE", "/workspace/fonts.conf");
    assert_has(&first_error(no_fonts).await, &["no fonts", "fonts-dejavu-core"]);
    assert_has(&first_error(builder().processes(64)).await, &["`processes` of 160", "raise"]);
    assert_has(&first_error(builder().memory("128MiB")).await, &["`memory` of 512MiB", "raise"]);
}

#[tokio::test]
async fn the_lowest_limits_that_are_accepted_are_enough() {
    let sandbox = start(builder().tools(["browser"]).processes(160).memory("512MiB")).await;
    let page =
        call_ok(&sandbox, "browser_navigate", json!({ "url": "data:text/html,<p>Small" })).await;
    assert_has(&page, &["Small"]);
    call_ok(&sandbox, "browser_screenshot", json!({})).await;
}

#[tokio::test]
async fn it_starts_at_the_first_call_and_only_if_the_policy_names_it() {
    let refusal = call_error(&sandbox().await, "browser_snapshot", json!({})).await;
    assert_has(&refusal, &["does not allow"]);

    let sandbox = start(builder().profile("browser").network([""; 0])).await;
    let idle = sandbox.usage().await.unwrap().processes;
    call_error(&sandbox, "browser_click", json!({ "wrong": 1 })).await;
    assert_eq!(sandbox.usage().await.unwrap().processes, idle);
    assert_has(&call_ok(&sandbox, "browser_snapshot", json!({})).await, &["about:blank"]);
    assert!(sandbox.usage().await.unwrap().processes > idle);
}
