//! Compresses the committed PTX, which would otherwise be a fifteenth of the library.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use flate2::Compression;
use flate2::read::DeflateEncoder;

const PTX: &str = "src/backend/cuda/ptx";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={PTX}");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    for entry in std::fs::read_dir(PTX)? {
        let entry = entry?;
        let mut deflated = DeflateEncoder::new(File::open(entry.path())?, Compression::best());
        io::copy(&mut deflated, &mut File::create(out.join(entry.file_name()).with_extension("ptx.z"))?)?;
    }
    Ok(())
}
