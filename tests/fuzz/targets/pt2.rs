//! The files of a PT2 archive.
#![no_main]

use std::io::{Cursor, Write};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in spinal_fuzz::loose_files(data) {
        let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        if name.len() > 200 || archive.start_file(name, stored).is_err() {
            return;
        }
        archive.write_all(contents).unwrap();
    }
    spinal_fuzz::load_and_tick(&[("m.pt2", archive.finish().unwrap().get_ref())]);
});
