//! Generates the messages, the client and the server from the `.proto` file. protox parses the file,
//! so no `protoc` has to be installed.

use std::error::Error;
use std::path::PathBuf;

const FILE: &str = "cagekit/v1/sandboxes.proto";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);

    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_imports(true).include_source_info(true).open_file(FILE)?;
    let descriptors = compiler.file_descriptor_set();
    std::fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;

    let services = descriptors.file.iter().flat_map(|file| &file.service);
    let methods = services.flat_map(|service| &service.method);
    let names: Vec<&str> = methods.map(|method| method.name()).collect();
    std::fs::write(out.join("methods.rs"), format!("&{names:?}"))?;

    tonic_prost_build::configure()
        .btree_map(".")
        // The bytes of streams are shared, and not copied.
        .bytes(".cagekit.v1.Chunk")
        .bytes(".cagekit.v1.CommandEvent")
        .bytes(".cagekit.v1.RunRequest")
        .bytes(".cagekit.v1.SpawnRequest")
        .bytes(".cagekit.v1.TreePiece")
        .bytes(".cagekit.v1.TunnelRequest")
        .bytes(".cagekit.v1.WriteFileRequest")
        .compile_fds(descriptors)?;
    Ok(())
}
