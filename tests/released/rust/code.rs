//! Cells of code, and the packages that they import.

use std::time::Duration;

use cagekit::{CodeError, CodeOutput, Language, Manager, RunCode, json};

use crate::support::{error_code, shell, start};

#[tokio::test]
async fn cells_share_their_state_and_report_errors() {
    let sandbox = start().await;
    let first: RunCode = sandbox.run_code("import sys; x = 6");
    assert_eq!(first.await.unwrap().value, None);
    let code = "print('out'); print('err', file=sys.stderr); x * 7";
    let cell: CodeOutput = sandbox.run_code(code).await.unwrap();
    assert!(cell.success());
    assert_eq!(cell.value.as_deref(), Some("42"));
    assert_eq!((cell.stdout.as_str(), cell.stderr.as_str()), ("out\n", "err\n"));
    assert!(!cell.truncated && !cell.timed_out && !cell.state_lost);
    assert!(cell.images.is_empty() && cell.denials.is_empty());
    assert_eq!((cell.error, cell.limit), (None, None));
    assert!(cell.duration > Duration::ZERO);

    let failed = sandbox.run_code(String::from("raise ValueError('wrong')")).await.unwrap();
    assert!(!failed.success());
    let error: CodeError = failed.error.unwrap();
    assert_eq!((error.name.as_str(), error.message.as_str()), ("ValueError", "wrong"));
    assert!(error.traceback.contains("ValueError"));
}

#[tokio::test]
async fn a_cell_has_bounds() {
    let sandbox = start().await;
    assert!(sandbox.run_code("print('x' * 5000)").max_output("1KiB").await.unwrap().truncated);
    assert!(sandbox.run_code("import os; os._exit(1)").await.unwrap().state_lost);
    let sleep = sandbox.run_code("import time; time.sleep(1000)");
    assert!(sleep.timeout("200ms").await.unwrap().timed_out);
}

#[tokio::test]
async fn a_cell_may_be_in_another_language() {
    let sandbox = start().await;
    let node = sandbox.run_code("[1, 2].length").language(Language::Node).await.unwrap();
    assert_eq!(node.value.as_deref(), Some("2"));
    let bash = sandbox.run_code("echo $((6 * 7))").language("bash").await.unwrap();
    assert_eq!(bash.stdout, "42\n");
    assert_eq!(error_code(sandbox.run_code("1").language("no-such").await), "InvalidArgument");
}

#[tokio::test]
async fn a_figure_comes_back_as_an_image() {
    let sandbox = start().await;
    let cell = sandbox.run_code("import matplotlib.pyplot as plt; plt.plot([1, 2])").await.unwrap();
    let images: Vec<Vec<u8>> = cell.images;
    assert_eq!(images.len(), 1);
    assert!(images[0].starts_with(b"\x89PNG"));
}

#[test]
fn languages_and_managers_have_names() {
    let languages =
        [(Language::Python, "python"), (Language::Node, "node"), (Language::Bash, "bash")];
    for (language, name) in languages {
        assert_eq!(name.parse::<Language>().unwrap(), language);
        assert_eq!(language.to_string(), name);
        assert_eq!(json!(language), name);
    }
    assert_eq!("javascript".parse::<Language>().unwrap(), Language::Node);
    assert_eq!("js".parse::<Language>().unwrap(), Language::Node);
    for (manager, name) in [(Manager::Pip, "pip"), (Manager::Npm, "npm")] {
        assert_eq!(name.parse::<Manager>().unwrap(), manager);
        assert_eq!(manager.to_string(), name);
        assert_eq!(json!(manager), name);
    }
    assert_eq!((Language::default(), Manager::default()), (Language::Python, Manager::Pip));
}

#[tokio::test]
async fn pip_installs_a_package() {
    let builder = cagekit::builder()
        .file("source/tiny.py", "answer = 42")
        .file("source/tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        .file("source/tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        .file("source/tiny-1.dist-info/RECORD", "")
        .env("PIP_NO_INDEX", "1")
        .env("PIP_FIND_LINKS", "/workspace");
    let sandbox = builder.start().await.unwrap();
    shell(&sandbox, "cd source && python3 -m zipfile -c ../tiny-1-py3-none-any.whl *").await;
    let import = async || sandbox.run_code("import tiny; tiny.answer").await.unwrap();
    assert_eq!(import().await.error.unwrap().name, "ModuleNotFoundError");
    assert!(sandbox.install(["tiny"], Manager::Pip).await.unwrap().success());
    assert_eq!(import().await.value.as_deref(), Some("42"));
    assert_eq!(error_code(sandbox.install(["--version"], Manager::Pip).await), "InvalidArgument");
}

#[tokio::test]
async fn npm_installs_a_package() {
    let builder = cagekit::builder()
        .file("package/package.json", r#"{"name": "tiny", "version": "1.0.0"}"#)
        .file("package/index.js", "exports.answer = 42")
        .env("NPM_CONFIG_OFFLINE", "true");
    let sandbox = builder.start().await.unwrap();
    shell(&sandbox, "tar czf tiny.tgz package").await;
    let packages = vec![String::from("./tiny.tgz")];
    assert!(sandbox.install(packages, Manager::Npm).await.unwrap().success());
    let cell = sandbox.run_code("require('tiny').answer").language("node").await.unwrap();
    assert_eq!(cell.value.as_deref(), Some("42"));
}
