//! Cells as in a notebook: contexts, rich results, figures, magics and imports.

use cagekit::Language::{Bash, Node, Python};
use cagekit::{CodeOutput, MimeData, json};

use super::run_cell;
use crate::support::*;

/// Lists each result's MIME types, such as `text/html text/plain`.
fn types_of(output: &CodeOutput) -> Vec<String> {
    let types = |result: &cagekit::RichResult| result.keys().cloned().collect::<Vec<_>>().join(" ");
    output.results.iter().map(types).collect()
}

#[tokio::test]
async fn each_context_has_its_own_variables_and_runs_beside_the_others() {
    let sandbox = sandbox().await;
    let value = async |code: &str, context: &str| {
        let output = sandbox.run_code(code).context(context).await.unwrap();
        assert!(!output.state_lost);
        output.value.or(output.error.map(|error| error.name)).unwrap_or_default()
    };
    run_cell(&sandbox, Python, "x = 1").await;
    assert_eq!(value("x", "other").await, "NameError");
    assert_eq!(value("x = 2; x", "other").await, "2");
    assert_eq!(value("x", "default").await, "1");

    sh(&sandbox, "mkfifo pipe").await;
    let both = tokio::join!(
        value("open('pipe').read()", "a"),
        value("open('pipe', 'w').write('hi')", "b")
    );
    assert_eq!(both, ("'hi'".to_owned(), "2".to_owned()));

    let stuck = sandbox.run_code("open('began', 'w'); open('pipe')").context("other").into_future();
    let close = async {
        eventually("the cell begins", async || sandbox.files().stat("began").await.is_ok()).await;
        sandbox.close_context("other").await.unwrap();
    };
    assert!(tokio::join!(stuck, close).0.unwrap().state_lost);
    assert_eq!(value("x", "other").await, "NameError");
    assert_eq!(
        call_ok(&sandbox, "code_run", json!({ "code": "x = 3; x", "context": "a" })).await,
        "3"
    );
    assert_eq!(value("x", "default").await, "1");
}

#[tokio::test]
async fn contexts_are_limited_in_number_and_name() {
    let sandbox = sandbox().await;
    let run = async |name: &str| sandbox.run_code(":").language(Bash).context(name).await;
    for number in 0..32 {
        run(&number.to_string()).await.unwrap();
    }
    assert_eq!(run("one more").await.unwrap_err().code(), "Exhausted");
    assert_eq!(run("").await.unwrap_err().code(), "InvalidArgument");
    run("default").await.unwrap();
    sandbox.close_context("0").await.unwrap();
    run("one more").await.unwrap();
}

const RICH_CLASS: &str = "
class Rich:
    def __repr__(self): return 'rich'
    def _repr_html_(self): return '<b>é</b>'
    def _repr_markdown_(self): return '**b**', {}
    def _repr_svg_(self): return '<svg/>'
    def _repr_json_(self): return {'a': [1, float('nan')]}
    def _repr_png_(self): return None
    def _repr_latex_(self): raise ValueError('broken')";

#[tokio::test]
async fn results_come_from_display_and_from_the_last_value() {
    let sandbox = sandbox().await;
    run_cell(&sandbox, Python, RICH_CLASS).await;
    let output = run_cell(&sandbox, Python, "display(1, Rich); Rich()").await;
    assert_eq!(
        types_of(&output),
        [
            "text/plain",
            "text/plain",
            "application/json image/svg+xml text/html text/markdown text/plain"
        ]
    );
    assert_eq!(output.results[2]["text/html"], MimeData::Text("<b>é</b>".into()));
    assert_eq!(output.results[2]["application/json"], MimeData::Json(json!({ "a": [1, null] })));
    assert_has(&output.stderr, &["_repr_latex_ failed"]);

    let classes = "from IPython.display import HTML, JSON, Markdown, display\n\
                   display(HTML('<i>x</i>')); print('between'); display(JSON([1])); Markdown('# h')";
    assert_eq!(run_cell(&sandbox, Python, classes).await.results.len(), 3);
    let shown = call_ok(&sandbox, "code_run", json!({ "code": classes })).await;
    assert_eq!(shown, "<i>x</i>\nbetween\n[1]\n# h");

    assert!(run_cell(&sandbox, Python, "1;").await.results.is_empty());
    let failed = sandbox.run_code("display('kept'); 1 / 0").await.unwrap();
    assert!(failed.error.is_some() && failed.results.len() == 1);

    let node = "display({ 'text/html': '<p>', 'application/json': [1] }, { raw: true });
                ({ [Symbol.for('Jupyter.display')]: () => ({ 'text/markdown': '# h' }) })";
    assert_eq!(
        types_of(&run_cell(&sandbox, Node, node).await),
        ["application/json text/html", "text/markdown text/plain"]
    );
}

#[tokio::test]
async fn results_are_bounded_and_never_half_there() {
    let sandbox = sandbox().await;
    let floods = [
        ("for i in range(5000): display(i)", 1000),
        ("display({'text/plain': 'x', 'text/html': 'x' * 40_000_000}, raw=True)", 1),
        ("display({'text/plain': 'x', 'application/json': [0] * 400_000}, raw=True)", 1),
        ("display({'text/plain': 'x', '__proto__': 'x'}, raw=True)", 1),
    ];
    for (code, count) in floods {
        let output = run_cell(&sandbox, Python, &format!("{code}\n1 + 1;")).await;
        assert!(output.truncated && output.value.is_some(), "{code}");
        assert_eq!(types_of(&output), vec!["text/plain"; count]);
    }
    let damaged = json!({ "code": "display({'image/png': b'no'}, raw=True)" });
    let result = sandbox.call_tool("code_run", damaged).await.unwrap();
    assert!(result.images.is_empty() && result.text.contains("cannot be shown"), "{}", result.text);
}

#[tokio::test]
async fn matplotlib_pil_and_pandas_look_as_in_jupyter() {
    let sandbox = sandbox().await;
    let imports =
        "%matplotlib inline\nimport matplotlib.pyplot as plt, pandas\nfrom PIL import Image";
    run_cell(&sandbox, Python, imports).await;
    let cases = [
        ("plt.plot([1]); plt.show(); plt.close()", 1),
        ("plt.plot([1]); plt.show(); plt.plot([2]); plt.show()", 2),
        ("plt.figure()", 0),
        ("Image.new('RGB', (4, 3))", 1),
        ("Image.new('RGB', (4, 3)).show()", 1),
        ("figure, axes = plt.subplots(); figure", 1),
        ("plt.plot([1]); plt.savefig('saved.png'); plt.close()", 0),
        ("plt.plot([1]); 1 / 0", 1),
        ("1", 0),
    ];
    for (code, count) in cases {
        let output = sandbox.run_code(code).await.unwrap();
        assert_eq!(output.error.is_some(), code.contains("1 / 0"), "{code}: {:?}", output.error);
        assert_eq!((output.images.len(), output.stderr.as_str()), (count, ""), "{code}");
    }

    let table = "pandas.DataFrame({f'long_column_{n}': [n] for n in range(15)})";
    let output = run_cell(&sandbox, Python, table).await;
    assert_has(output.results[0]["text/html"].as_text().unwrap(), &["<table", "long_column_7"]);
    assert_has(&output.value.unwrap(), &["long_column_7"]);
}

#[tokio::test]
async fn shell_escapes_and_magics_work_and_valid_python_is_left_alone() {
    let sandbox = start(builder().file("d/f", "")).await;
    let cases = [
        ("!ls", "d\n"),
        (
            "for name in ['d']:\n    !ls {name} $name | awk '{print $1}' | head -n 2 | tail -n 1",
            "f\n",
        ),
        ("!echo \"it's\" \\\n  long\nprint(7 % 4, 1 != 2)", "it's long\n3 True\n"),
        ("names = !ls d\nprint(names)", "['f']\n"),
        ("text = '''\n!ls\n%pip'''\n!true\nprint(text)", "\n!ls\n%pip\n"),
        ("%env GREETING=hi\n!echo $GREETING ${GREETING}", "hi hi\n"),
        ("%%writefile s.py\nmade = 5", "Wrote s.py\n"),
        ("%run s.py\nprint(made)", "5\n"),
        ("import asyncio\ntask = asyncio.create_task(asyncio.sleep(0, 5))\nawait task", ""),
        ("print(_)", "5\n"),
        ("%%bash\necho $((6 * 7))", "42\n"),
    ];
    for (code, expected) in cases {
        assert_eq!(run_cell(&sandbox, Python, code).await.stdout, expected, "{code}");
    }
    let timed =
        run_cell(&sandbox, Python, "%%time\nimport asyncio\nawait asyncio.sleep(0, 3)").await;
    assert!(timed.value.as_deref() == Some("3") && timed.stdout.contains("Wall time"), "{timed:?}");
    assert_eq!(run_cell(&sandbox, Python, "!exit 3").await.stderr, "[exit code 3]\n");

    let failures = [
        ("%nothing", "UsageError", "%pip"),
        ("%%bash\nexit 3", "CalledProcessError", "status 3"),
        ("!true\ndef (", "SyntaxError", "line 2"),
        ("!true\n1 / 0", "ZeroDivisionError", "line 2"),
    ];
    for (code, name, detail) in failures {
        let error = sandbox.run_code(code).await.unwrap().error.unwrap();
        assert!(error.name == name && error.traceback.contains(detail), "{code}: {error:?}");
        assert!(!error.traceback.contains("<cagekit"), "{error:?}");
    }
}

#[tokio::test]
async fn a_node_cell_can_import() {
    let module = "export default 6; export const seven = 7";
    let sandbox = start(builder().file("m.mjs", module)).await;
    let cases = [
        ("import six, { seven as s } from './m.mjs'\nsix * s", "42"),
        ("import six from './m.mjs'; six + s", "13"),
        (
            "import * as path from 'node:path';\nimport {\n  EOL,\n} from 'os'\npath.sep + EOL",
            "'/\\n'",
        ),
        ("(await import('./m.mjs')).seven", "7"),
        ("const later = () => import('node:os'); typeof (await later()).cpus", "'function'"),
        ("export const text = `import('x')`; text // import y from 'z'", "\"import('x')\""),
    ];
    for (code, expected) in cases {
        assert_eq!(run_cell(&sandbox, Node, code).await.value.unwrap(), expected, "{code}");
    }
    let unawaited = run_cell(&sandbox, Node, "(async () => { throw new Error('bad') })(); 1").await;
    assert_has(&unawaited.stderr, &["Uncaught Error: bad"]);
    let failures =
        [("import { eight } from './m.mjs'", "no export named"), ("import 'absent'", "absent")];
    for (code, expected) in failures {
        let error = sandbox.run_code(code).language(Node).await.unwrap().error.unwrap();
        assert_has(&error.message, &[expected]);
    }
}
