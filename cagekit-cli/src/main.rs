//! The `cagekit` command.

#![forbid(unsafe_code)]

fn main() {
    cagekit_cli::main(std::env::args_os().skip(1))
}
