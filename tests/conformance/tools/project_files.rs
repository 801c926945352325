//! The file tools in a real project: line numbers, several edits, context lines, ignore files and
//! images.

use cagekit::json;

use crate::support::*;

#[tokio::test]
async fn lines_are_numbered_on_request() {
    let sandbox =
        start(builder().file("a", "one\n\ttwo\nthree").file("long", "\n".repeat(40_000))).await;
    let all = call_ok(&sandbox, "file_read", json!({ "path": "a", "line_numbers": true })).await;
    assert_eq!(all, "1\tone\n2\t\ttwo\n3\tthree");
    let part = json!({ "path": "a", "line_numbers": true, "start_line": 2, "end_line": 2 });
    assert!(call_ok(&sandbox, "file_read", part).await.starts_with("2\t\ttwo\n[Cut"));
    call_error(&sandbox, "file_read", json!({ "path": "a", "start_line": 3, "end_line": 2 })).await;

    let page =
        call_ok(&sandbox, "file_read", json!({ "path": "long", "line_numbers": true })).await;
    let (lines, note) = page.rsplit_once("\t\n").unwrap();
    let last: u32 = lines.rsplit('\n').next().unwrap().parse().unwrap();
    assert!(note.ends_with(&format!("start_line={}.]", last + 1)), "{note}");
}

#[tokio::test]
async fn several_edits_are_made_in_order_and_all_or_none() {
    let sandbox = start(builder().file("a", "x = 1\r\n    y = x\r\nz = x\r\n")).await;
    let rename = json!({ "old": "x", "new": "w", "replace_all": true });
    let failing = json!({ "path": "a", "edits": [rename, { "old": "y = w\nq", "new": "" }] });
    let refusal = call_error(&sandbox, "file_edit", failing).await;
    assert_has(&refusal, &["no edit was made", "edit 2", "line 2 has its start"]);
    let ambiguous =
        call_error(&sandbox, "file_edit", json!({ "path": "a", "old": "x", "new": "" }));
    assert_has(&ambiguous.await, &["3 places (lines 1, 2, 3)"]);
    assert_eq!(sandbox.files().read_text("a").await.unwrap(), "x = 1\r\n    y = x\r\nz = x\r\n");

    let edits = json!({ "path": "a", "edits": [rename, { "old": "y = w\nz", "new": "y = 2\nv" }] });
    assert_has(&call_ok(&sandbox, "file_edit", edits).await, &["Made 4", "lines 1, 2, 3; line 2"]);
    assert_eq!(sandbox.files().read_text("a").await.unwrap(), "w = 1\r\n    y = 2\r\nv = w\r\n");

    let both = json!({ "path": "a", "old": "w", "new": "u", "edits": [rename] });
    assert_has(&call_error(&sandbox, "file_edit", both).await, &["both"]);
    let half = call_error(&sandbox, "file_edit", json!({ "path": "a", "old": "w" })).await;
    assert_has(&half, &["`new` is missing"]);
}

#[tokio::test]
async fn a_search_shows_context_or_only_paths() {
    let sandbox =
        start(builder().file("a", "1\n2\nhit\n4\nhit\n6\n7\n8\nhit\n").file("b", "hit")).await;
    assert_eq!(
        call_ok(&sandbox, "file_search", json!({ "pattern": "hit", "context": 1 })).await,
        "a-2- 2\na:3: hit\na-4- 4\na:5: hit\na-6- 6\n--\na-8- 8\na:9: hit\n--\nb:1: hit\n"
    );
    for (glob, expected) in [("!a", "b\n"), ("a*, c*", "a\n")] {
        let arguments = json!({ "pattern": "hit", "files_only": true, "glob": glob });
        assert_eq!(call_ok(&sandbox, "file_search", arguments).await, expected);
    }
    let paths = json!({ "pattern": "hit", "files_only": true });
    assert_eq!(call_ok(&sandbox, "file_search", paths).await, "a\nb\n");
}

const MAKE_PROJECT: &str = r"git init -q . && git init -q vendor/nested
    mkdir -p build/deep src/generated docs
    printf '/build/\n*.log\n!keep.log\nsrc/generated\n' > .gitignore
    printf '*.tmp\r\n!again.log\r\n' > src/.gitignore
    echo private >> .git/info/exclude
    for file in build/deep/a src/main.c src/a.log src/keep.log src/again.log src/b.tmp docs/c.tmp \
        src/generated/d private vendor/nested/e.log .git/needle; do
        echo needle > $file
    done";

#[tokio::test]
async fn a_list_and_a_search_leave_out_what_git_ignores() {
    let sandbox = sandbox().await;
    sh(&sandbox, MAKE_PROJECT).await;
    let search = async |mut arguments: cagekit::Value| {
        arguments["pattern"] = "needle".into();
        arguments["files_only"] = true.into();
        call_ok(&sandbox, "file_search", arguments).await
    };

    // Git itself is the reference. It does not enter a nested repository.
    let by_git =
        sh(&sandbox, "git ls-files --others --exclude-standard | grep -v 'ignore$\\|/$'").await;
    assert_eq!(by_git, "docs/c.tmp\nsrc/again.log\nsrc/keep.log\nsrc/main.c");
    assert_eq!(search(json!({})).await, format!("{by_git}\nvendor/nested/e.log\n"));
    assert_eq!(search(json!({ "path": "./src/" })).await.lines().count(), 3);
    let absolute = format!("{}/src", sandbox.workdir());
    assert_eq!(search(json!({ "path": absolute })).await.lines().count(), 3);

    assert_eq!(search(json!({ "path": "build" })).await, "build/deep/a\n");
    assert_eq!(search(json!({ "path": "src/a.log" })).await, "src/a.log\n");
    assert_eq!(search(json!({ "include_ignored": true })).await.lines().count(), 11);
    assert_has(&search(json!({ "glob": "d" })).await, &["[no match]", "include_ignored"]);

    let listed = call_ok(&sandbox, "file_list", json!({ "recursive": true })).await;
    assert_has(&listed, &["src/main.c", ".gitignore", "[7 ignored entries are left out"]);
    assert!(!listed.contains("build") && !listed.contains(".git/"), "{listed}");
    let all = json!({ "recursive": true, "include_ignored": true });
    assert_has(&call_ok(&sandbox, "file_list", all).await, &["build/deep/a", ".git/HEAD"]);
    assert_has(&call_ok(&sandbox, "file_list", json!({})).await, &["build/", ".git/"]);
}

#[tokio::test]
async fn a_hostile_ignore_file_hides_nothing_and_hangs_nothing() {
    let sandbox = sandbox().await;
    let script = "mkdir a b c; mkfifo a/.gitignore; ln -s /dev/zero b/.gitignore
        yes '*a*a*a*a*a*b' | head -c 9000000 > c/.gitignore; echo '[' > .gitignore
        for folder in a b c; do echo needle > $folder/file; done";
    sh(&sandbox, script).await;
    let found =
        call_ok(&sandbox, "file_search", json!({ "pattern": "needle", "glob": "file" })).await;
    assert_eq!(found, "a/file:1: needle\nb/file:1: needle\nc/file:1: needle\n");
}

const MAKE_COSTLY_RULES: &str = "
import os, random
random.seed(1)
word = lambda length: ''.join(random.choices('ab', k=length))
for folder, rule in [('a', '*a????????????*b??????????[c]%s'), ('b', '*a??*b?%s[c]')]:
    os.mkdir(folder)
    count = 1700 if folder == 'a' else 250
    open(folder + '/.gitignore', 'w').write(''.join(rule % word(6) + '\\n' for _ in range(count)))
    for _ in range(20): open(folder + '/' + word(250), 'w')";

#[tokio::test]
async fn costly_ignore_rules_leave_the_hosts_memory_flat() {
    if rerun_role().is_none() {
        let test = "tools::project_files::costly_ignore_rules_leave_the_hosts_memory_flat";
        return assert_passes(rerun(test, "host", &[]));
    }
    let sandbox = sandbox().await;
    python(&sandbox, MAKE_COSTLY_RULES).await;
    let before = peak_memory_mib();
    let listed = call_ok(&sandbox, "file_list", json!({ "recursive": true })).await;
    assert_eq!(listed.lines().count(), 44);
    assert!(peak_memory_mib() < before + 100, "{before} MiB, then {}", peak_memory_mib());
}

const MAKE_IMAGES: &str = "
from PIL import Image
for name in ['a.png', 'a.jpg', 'a.gif', 'a.webp']:
    Image.new('RGB', (40, 30), 'red').save(name)
Image.new('L', (4000, 100)).save('wide.png')
Image.new('1', (20000, 20000)).save('bomb.png')
exif = Image.Exif()
exif[274] = 6
Image.new('RGB', (40, 30)).save('turned.jpg', exif=exif)
open('cut.png', 'wb').write(open('a.png', 'rb').read()[:60])";

#[tokio::test]
async fn an_image_is_shown_and_other_text_is_decoded_or_explained() {
    let sandbox = sandbox().await;
    python(&sandbox, MAKE_IMAGES).await;
    let sizes = [
        ("a.png", (40, 30)),
        ("a.jpg", (40, 30)),
        ("a.gif", (40, 30)),
        ("a.webp", (40, 30)),
        ("turned.jpg", (30, 40)),
        ("wide.png", (2000, 50)),
    ];
    for (path, size) in sizes {
        let result = sandbox.call_tool("file_read", json!({ "path": path })).await.unwrap();
        assert!(!result.is_error && result.images.len() == 1, "{path}: {}", result.text);
        assert_eq!(png_size(&result.images[0]), size);
    }
    for (path, cause) in [("cut.png", "cannot be shown"), ("bomb.png", "over 128 MiB")] {
        assert_has(&call_error(&sandbox, "file_read", json!({ "path": path })).await, &[cause]);
    }

    let texts: [(&[u8], &str); 3] = [
        (b"GIF89a is a format", "GIF89a is a format"),
        (b"\xff\xfec\0a\0f\0\xe9\0", "café"),
        (b"caf\xe9", "`encoding`"),
    ];
    for (content, expected) in texts {
        sandbox.files().write("text", content).await.unwrap();
        assert_has(&call_ok(&sandbox, "file_read", json!({ "path": "text" })).await, &[expected]);
    }
}
