//! Mounts a git repository, changes a file, runs its tests and prints the diff.
//!
//! By default the example creates a small repository of its own. With `--repo PATH` it uses yours,
//! and appends a line to that repository's `README.md`, which it does not take out again.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

const TEST: &str = "\
import unittest
from calc import add

class Add(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)
";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let scratch = tempfile::tempdir()?;
    let mut arguments = std::env::args_os().skip_while(|argument| argument != "--repo");
    let (repository, change) = if arguments.next().is_some() {
        let path = PathBuf::from(arguments.next().ok_or("--repo needs a path")?);
        (path, "echo 'Tested in a sandbox.' >> README.md")
    } else {
        make_repository(scratch.path())?;
        (scratch.path().to_owned(), "sed -i 's/a - b/a + b/' calc.py")
    };
    let sandbox = cagekit::builder().workspace(&repository).hide([".env"]).start().await?;

    let tests =
        if repository.join("Makefile").exists() { "make test" } else { "python3 -B -m unittest" };
    // The last two commands show the protections: `.env` is hidden, and git's hooks cannot be
    // written.
    let hook = "echo 'echo hello' > .git/hooks/from-the-sandbox";
    for command in [change, tests, "git diff", "wc -c .env", hook] {
        let output = sandbox.run(command).await?;
        println!("$ {command}\n{}{}", output.stdout_text(), output.stderr_text());
    }
    Ok(sandbox.close().await?)
}

fn make_repository(folder: &Path) -> Result<(), Box<dyn Error>> {
    std::fs::write(folder.join("calc.py"), "def add(a, b):\n    return a - b\n")?;
    std::fs::write(folder.join("test_calc.py"), TEST)?;
    std::fs::write(folder.join(".env"), "TOKEN=not-for-the-sandbox\n")?;
    let script = "git init -q && git add *.py && \
        git -c user.name=Example -c user.email=example@example.com commit -qm 'Add calc'";

    let mut shell = Command::new("sh");
    shell.args(["-c", script]).env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(folder);
    if shell.status()?.success() { Ok(()) } else { Err("git could not make a repository".into()) }
}
