//! Editing and searching files. `encodings` covers other encodings and line ends, and `properties`
//! compares random edits with a model.

mod encodings;
mod properties;

use cagekit::json;

use crate::support::*;

#[tokio::test]
async fn an_edit_is_exact_and_keeps_line_ends_encoding_and_mode() {
    let sandbox = sandbox().await;
    let files = sandbox.files();
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let cases: [(&[u8], &[u8]); 5] = [
        (b"a\nb\nc", "é\nB\nc".as_bytes()),
        (b"a\r\nb\r\nc\r\n", "é\r\nB\r\nc\r\n".as_bytes()),
        (b"\xef\xbb\xbfa\nb\n", "\u{feff}é\nB\n".as_bytes()),
        (b"\xef\xbb\xbfa\nb\n\xff", b"\xef\xbb\xbf\xc3\xa9\nB\n\xff"),
        (&utf16("\u{feff}a\r\nb"), &utf16("\u{feff}é\r\nB")),
    ];
    for (before, after) in cases {
        files
            .write_with("file", before, cagekit::WriteOptions::default().mode(0o751))
            .await
            .unwrap();
        files.edit("file", "a\nb", "é\nB").await.unwrap();
        assert_eq!(files.read("file").await.unwrap(), after);
        assert_eq!(files.stat("file").await.unwrap().mode, 0o751);
    }

    files.write("file", "aaa x x").await.unwrap();
    for (old, expected) in
        [("y", "does not have"), ("x", "in 2 places"), ("aa", "in 2 places"), ("", "empty")]
    {
        let result = sandbox
            .call_tool("file_edit", json!({ "path": "file", "old": old, "new": "" }))
            .await
            .unwrap();
        assert!(result.is_error && result.text.contains(expected), "{}", result.text);
    }

    let (replaced_all, replaced_one) =
        tokio::join!(files.edit_all("file", "x", "$0"), files.edit("file", "aaa", "b"));
    assert_eq!(replaced_all.unwrap(), 2);
    replaced_one.unwrap();
    assert_eq!(files.read_text("file").await.unwrap(), "b $0 $0");
}

#[tokio::test]
async fn a_search_finds_lines_and_names_within_bounds() {
    let sandbox = sandbox().await;
    let script = "mkdir -p src/deep node_modules; printf 'one\\r\\nTwo 2\\r\\n' | tee src/deep/a.py node_modules/b.py > c.txt; \
                  printf 'Two\\0' > binary; mkfifo fifo; ln -s . loop; ln -s /dev/zero zero; seq 5000 > many";
    sh(&sandbox, script).await;
    let files = sandbox.files();
    let matching_lines = async |search: cagekit::Search<'_>| {
        let matches = search.await.unwrap().matches.into_iter();
        matches.map(|hit| format!("{}:{}:{}", hit.path, hit.line, hit.text)).collect::<Vec<_>>()
    };
    assert_eq!(
        matching_lines(files.search(r"^two \d$").ignore_case(true)).await,
        ["c.txt:2:Two 2", "src/deep/a.py:2:Two 2"]
    );
    assert_eq!(matching_lines(files.search("").glob("*.py")).await, ["src/deep/a.py:0:"]);
    assert_eq!(matching_lines(files.search("").glob("src/*.py")).await, [""; 0]);
    assert_eq!(
        matching_lines(files.search("one").path("node_modules")).await,
        ["node_modules/b.py:1:one"]
    );
    assert_eq!(matching_lines(files.search("^4999$").path("many")).await, ["many:4999:4999"]);

    let capped = files.search("1").max_matches(7).await.unwrap();
    assert!(capped.truncated && capped.matches.len() == 7);
    let result = sandbox.call_tool("file_search", json!({ "pattern": r"\d" })).await.unwrap();
    assert!(
        result.text.ends_with("the path.]") && result.text.contains("many:1: 1\n"),
        "{}",
        result.text
    );
    assert_eq!(files.search("(").await.unwrap_err().code(), "InvalidArgument");

    for special in ["fifo", "zero"] {
        assert_eq!(files.search("x").path(special).await.unwrap_err().code(), "EINVAL");
        assert_eq!(files.edit(special, "a", "b").await.unwrap_err().code(), "EINVAL");
    }
}
