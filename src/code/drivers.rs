//! The command line that starts each language's driver, and what the driver is sent first.
//!
//! The drivers travel over the request pipe. On the command line, `ps` would print them to a
//! model, and a cell's `pkill -f word` would end its own interpreter for having that word.

use super::install::PIP_SCRIPT;
use super::language::Language;

/// The shell moves the protocol to descriptors 7, 8 and 9, and gives the code an empty input.
const SHELL: [&str; 4] = ["/bin/sh", "-c", r#"exec "$@" 7<&0 8>&1 9>&2 </dev/null"#, "sh"];

/// Reads the driver, whose length is the argument, and runs it with builtins of its own. The
/// workspace leaves the path first, so that no file there is imported in place of a standard module.
const PYTHON_LOADER: &str = "import sys
sys.path[:] = filter(None, sys.path)
from os import read
n, s = int(sys.argv.pop()), b''
while len(s) < n: s += read(7, n - len(s)) or sys.exit()
exec(compile(s, '<cagekit>', 'exec'), {'__builtins__': dict(vars(__builtins__)), '__name__': 'cagekit'})";

/// Does the same for Node. Only code from the command line can `import()`, so it lends that.
const NODE_LOADER: &str = "{
const b = Buffer.alloc(Number(process.argv.pop()));
for (let n = 0; n < b.length; ) n += require('fs').readSync(7, b.subarray(n)) || process.exit();
new Function(`${b}; return serveCells`)()((name, options) => import(name, options));
}";

/// Does the same for bash. The driver is ASCII, so its length in characters is that in bytes.
const BASH_LOADER: &str =
    r#"read -r -u 7 -N "$1" __cagekit_driver; shift; eval "$__cagekit_driver""#;

const PYTHON_MODULES: [[&str; 2]; 3] = [
    ["cagekit_display", include_str!("python/cagekit_display.py")],
    ["cagekit_magics", include_str!("python/cagekit_magics.py")],
    ["cagekit_pip", PIP_SCRIPT],
];

/// How to start a driver.
pub(super) struct Driver {
    pub(super) argv: Vec<String>,
    /// What to send ahead of the first cell.
    pub(super) preamble: String,
}

pub(super) fn driver_for(language: Language) -> Driver {
    let (command, source): (&[&str], &str) = match language {
        Language::Python => {
            (&["python3", "-u", "-c", PYTHON_LOADER], include_str!("python/driver.py"))
        }
        // The flag lets the driver use the JavaScript parser that is built into Node.
        Language::Node => {
            (&["node", "--expose-internals", "-e", NODE_LOADER], include_str!("driver.js"))
        }
        Language::Bash => (&["bash", "-c", BASH_LOADER, "bash"], include_str!("driver.bash")),
    };
    let mut argv: Vec<String> = SHELL.iter().chain(command).map(ToString::to_string).collect();
    argv.push(source.len().to_string());

    let mut preamble = source.to_owned();
    if language == Language::Python {
        let modules = PYTHON_MODULES.as_flattened().join("\0");
        preamble += &format!("modules {}\n{modules}", modules.len());
    }
    Driver { argv, preamble }
}
