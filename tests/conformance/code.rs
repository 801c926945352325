//! `run_code` and `install`: interpreters that keep their state from one cell to the next.

mod notebook;
mod state;

use cagekit::{CodeOutput, Language, SandboxHandle, json};

use crate::support::*;

/// Runs a cell that must succeed without losing the interpreter's state.
async fn run_cell(sandbox: &SandboxHandle, language: Language, code: &str) -> CodeOutput {
    let output = sandbox.run_code(code).language(language).await.unwrap();
    assert!(output.success() && !output.state_lost, "{code}: {output:?}");
    output
}

/// Code that shows whether an interpreter has kept its state.
struct StateSample {
    language: Language,
    /// Sets a variable to 42.
    set: &'static str,
    /// Prints that variable.
    print: &'static str,
}

const STATE_SAMPLES: [StateSample; 3] = [
    StateSample { language: Language::Python, set: "kept = 42", print: "print(kept)" },
    StateSample { language: Language::Node, set: "const kept = 42", print: "console.log(kept)" },
    StateSample { language: Language::Bash, set: "declare kept=42", print: "echo $kept" },
];

#[tokio::test]
async fn python_gives_output_values_errors_and_its_childrens_output() {
    let sandbox = sandbox().await;
    let code = "import os, sys\ndef f(x): return 6 * x\nprint('é'); os.system('echo child; echo e >&2')\nf(7)";
    let output = run_cell(&sandbox, Language::Python, code).await;
    assert_eq!(output.stdout, "é\nchild\n");
    assert_eq!(output.stderr, "e\n");
    assert_eq!(output.value.as_deref(), Some("42"));

    let error = sandbox.run_code("x = 1\nf(None) + 1").await.unwrap().error.unwrap();
    assert!(error.name == "TypeError" && error.message.contains("NoneType"), "{error:?}");
    assert!(
        error.traceback.contains("def f(x)") && !error.traceback.contains("evaluate"),
        "{error:?}"
    );
    assert_eq!(sandbox.run_code("def (").await.unwrap().error.unwrap().name, "SyntaxError");

    let pool =
        "import asyncio, multiprocessing as m\nawait asyncio.sleep(0)\nm.Pool(2).map(f, [x, 2])";
    if has(SharedMemory) {
        assert_eq!(run_cell(&sandbox, Language::Python, pool).await.value.unwrap(), "[6, 12]");
    } else {
        // A pool's locks are semaphores, which need `/dev/shm`.
        let error = sandbox.run_code(pool).await.unwrap().error.unwrap();
        assert!(
            error.name == "PermissionError" && error.traceback.contains("SemLock"),
            "{error:?}"
        );
        assert_eq!(
            run_cell(&sandbox, Language::Python, "[f(x), f(2)]").await.value.unwrap(),
            "[6, 12]"
        );
    }
    assert_eq!(
        run_cell(&sandbox, Language::Python, "'x' * 99999").await.value.unwrap().len(),
        100_001
    );
}

#[tokio::test]
async fn node_and_bash_give_output_values_and_errors() {
    let sandbox = sandbox().await;
    let code = "const f = x => ({ n: 6 * x }); console.log('é'); \
                require('child_process').execSync('echo child', { stdio: 'inherit' }); f(await Promise.resolve(7))";
    for _ in 0..2 {
        let output = run_cell(&sandbox, Language::Node, code).await;
        assert_eq!(output.stdout, "é\nchild\n");
        assert_eq!(output.value.as_deref(), Some("{ n: 42 }"));
    }

    let error =
        sandbox.run_code("f(1).no.such").language("javascript").await.unwrap().error.unwrap();
    assert!(error.name == "TypeError" && error.traceback.contains("such"), "{error:?}");

    run_cell(&sandbox, Language::Bash, "cd /tmp; f() { echo é $PWD; }").await;
    let output = sandbox.run_code("f; sh -c 'echo e >&2; exit 3'").language("bash").await.unwrap();
    assert_eq!(output.stdout, "é /tmp\n");
    assert_eq!(output.stderr, "e\n");
    assert_eq!(output.error.unwrap().message, "3");
    assert_eq!(
        sandbox.run_code("rm -rf /").language("bash").await.unwrap_err().code(),
        "PolicyDenied"
    );
    assert_eq!(
        sandbox.run_code("1").language("cobol").await.unwrap_err().code(),
        "InvalidArgument"
    );
}

#[tokio::test]
async fn figures_come_as_png() {
    let sandbox = sandbox().await;
    let code = "import matplotlib.pyplot as plt\nplt.plot([1, 2]); plt.figure(); plt.plot([3]); plt.show()";
    let result = sandbox.call_tool("code_run", json!({ "code": code })).await.unwrap();
    assert!(!result.is_error && result.text.contains("2 figure"), "{}", result.text);
    let is_png = |png: &Vec<u8>| png.starts_with(b"\x89PNG") && png.ends_with(b"IEND\xaeB`\x82");
    assert!(result.images.iter().all(is_png));
    assert_eq!(result.images.len(), 2);
    assert_eq!(run_cell(&sandbox, Language::Python, "1").await.images.len(), 0);
}

#[tokio::test]
async fn a_timeout_keeps_the_state_where_it_can_and_says_when_it_cannot() {
    let sandbox = sandbox().await;
    let endless_cells_by_language = [
        &["while True: pass", "import time; time.sleep(2000)"],
        &["while (true) {}", "await new Promise(() => {})"],
        &["while :; do :; done", "sleep 2000"],
    ];
    for (sample, endless_cells) in STATE_SAMPLES.into_iter().zip(endless_cells_by_language) {
        let StateSample { language, set, print } = sample;
        run_cell(&sandbox, language, set).await;
        for code in endless_cells {
            let output = sandbox.run_code(*code).language(language).timeout("1s").await.unwrap();
            assert!(output.timed_out && !output.state_lost, "{code}: {output:?}");
            assert_eq!(run_cell(&sandbox, language, print).await.stdout, "42\n");
        }
    }

    let ignores_interrupt =
        "import signal; signal.signal(2, signal.SIG_IGN); print('so far')\nwhile True: pass";
    let output = sandbox.run_code(ignores_interrupt).timeout("1s").await.unwrap();
    assert!(output.timed_out && output.state_lost && output.stdout == "so far\n", "{output:?}");
    assert_eq!(
        run_cell(&sandbox, Language::Python, "'kept' in dir()").await.value.unwrap(),
        "False"
    );

    let cancelled =
        sandbox.run_code("open('began', 'w'); import time; time.sleep(2000)").into_future();
    let began = eventually("the cell begins", async || sandbox.files().stat("began").await.is_ok());
    tokio::select! { output = cancelled => panic!("{output:?}"), () = began => {} }
    assert!(sandbox.run_code("1").await.unwrap().state_lost);
}

#[tokio::test]
async fn no_output_input_or_exit_confuses_the_protocol() {
    let sandbox = start(builder().max_output("64KiB")).await;
    // The first cell of each language prints more than `max_output`.
    let disruptive_cells_by_language = [
        &[
            "import os, sys; os.write(1, bytes(range(256)) * 4000); print(sys._getframe(3).f_locals)",
            "assert sys.stdin.read() == ''",
            "if os.fork(): os.wait()",
            "os.system('(sleep 0.1; echo late) &')",
        ],
        &[
            "process.stdout.write(Buffer.alloc(1e6, 0x1e)); 0",
            "require('fs').readFileSync(0, 'utf8')",
            "setTimeout(() => { throw new Error('late') }); Promise.reject(1); 0",
            "globalThis.Buffer = null",
        ],
        &[
            "set; head -c 1000000 /dev/urandom",
            "cat; read line || true",
            "set -x; true; set +x",
            "continue 2>/dev/null || true",
        ],
    ];
    let exits = ["os._exit(7)", "process.exit(7)", "exit 7"];
    for (index, sample) in STATE_SAMPLES.into_iter().enumerate() {
        let StateSample { language, set, print } = sample;
        let disruptive_cells = disruptive_cells_by_language[index];
        let exit = exits[index];
        run_cell(&sandbox, language, set).await;
        assert!(run_cell(&sandbox, language, disruptive_cells[0]).await.truncated);
        for code in &disruptive_cells[1..] {
            run_cell(&sandbox, language, code).await;
            assert!(
                run_cell(&sandbox, language, print).await.stdout.contains("42\n"),
                "after {code}"
            );
        }
        let output = sandbox.run_code(exit).language(language).await.unwrap();
        assert!(
            output.state_lost && output.error.as_ref().unwrap().message.ends_with('7'),
            "{output:?}"
        );
        run_cell(&sandbox, language, set).await;
    }

    let output = sandbox.run_code("import os; os.close(1); raise SystemExit(3)").await.unwrap();
    assert!(!output.state_lost && output.error.unwrap().name == "SystemExit");
}

/// Python that builds a wheel and an npm package in the home folder, so that no index is needed.
const BUILD_PACKAGES: &str = r#"
import os, zipfile
os.chdir(os.environ['HOME'])
with zipfile.ZipFile('tiny-1-py3-none-any.whl', 'w') as wheel:
    wheel.writestr('tiny.py', 'answer = 42')
    wheel.writestr('tiny-1.dist-info/METADATA', 'Metadata-Version: 2.1\nName: tiny\nVersion: 1\n')
    wheel.writestr('tiny-1.dist-info/WHEEL', 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n')
    wheel.writestr('tiny-1.dist-info/RECORD', '')
os.mkdir('package')
with open('package/package.json', 'w') as file: file.write('{"name": "tiny", "version": "1.0.0"}')
with open('package/index.js', 'w') as file: file.write('exports.answer = 42')
os.system('tar czf tiny.tgz package')"#;

#[tokio::test]
async fn an_installed_package_can_be_imported_in_the_next_call() {
    let sandbox =
        start(builder().env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", "/home/agent")).await;
    run_cell(&sandbox, Language::Python, BUILD_PACKAGES).await;
    let error = sandbox.run_code("import tiny").await.unwrap().error.unwrap();
    assert_eq!(error.name, "ModuleNotFoundError");

    let error = sandbox.run_code("require('tiny')").language("node").await.unwrap().error.unwrap();
    assert!(error.message.contains("Cannot find module 'tiny'"), "{error:?}");

    let output = sandbox.install(["tiny"], cagekit::Manager::Pip).await.unwrap();
    assert!(output.success(), "{output:?}");
    assert_eq!(
        run_cell(&sandbox, Language::Python, "import tiny; tiny.answer").await.value.unwrap(),
        "42"
    );
    assert_eq!(python(&sandbox, "import tiny; print(tiny.answer)").await, "42");
    for magic in ["%pip", "!pip"] {
        let code = format!(
            "{magic} uninstall -qy tiny\n{magic} install -q tiny\n!ls ~/.local/lib/*/*/tiny.py"
        );
        let output = sandbox.run_code(code).context(magic).await.unwrap();
        assert!(
            output.success() && output.stdout.ends_with("tiny.py\n") && output.stderr.is_empty(),
            "{output:?}"
        );
    }
    assert_eq!(
        sandbox.run_code("%pip install absent").await.unwrap().error.unwrap().name,
        "CalledProcessError"
    );

    assert!(!sandbox.run_code("import 'tiny'").language("node").await.unwrap().success());

    let arguments = json!({ "packages": ["~/tiny.tgz"], "manager": "npm" });
    let result = sandbox.call_tool("package_install", arguments).await.unwrap();
    assert!(!result.is_error, "{}", result.text);
    assert_eq!(
        run_cell(&sandbox, Language::Node, "require('tiny').answer").await.value.unwrap(),
        "42"
    );

    let imported =
        run_cell(&sandbox, Language::Node, "import { answer } from 'tiny'; answer").await;
    assert_eq!(imported.value.unwrap(), "42");

    let error = sandbox.install(["--index-url=x"], cagekit::Manager::Pip).await.unwrap_err();
    assert_eq!(error.code(), "InvalidArgument");
    let output = sandbox.install(["x; touch ran"], cagekit::Manager::Pip).await.unwrap();
    // No shell sees the text. pip gets all of it, and reads what follows the semicolon as an
    // environment marker.
    assert!(!output.success() && output.stderr_text().contains("touch ran"), "{output:?}");
    assert_eq!(sandbox.files().stat("ran").await.unwrap_err().code(), "ENOENT");
}
