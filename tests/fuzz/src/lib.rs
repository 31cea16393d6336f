//! What the fuzz targets share.

use std::io::{Cursor, Write};

use spinal::{Engine, Instance, LoadOptions, Tensor};

/// Divides an input into files. Archives store lengths and checksums, which would stop most mutations at the door,
/// so targets take their files loose and pack them afresh.
const SEPARATOR: &[u8] = b"\n--next--\n";

/// Names and contents, in turn.
pub fn loose_files(mut data: &[u8]) -> Vec<(&str, &[u8])> {
    let mut parts = Vec::new();
    while let Some(end) = data.windows(SEPARATOR.len()).position(|bytes| bytes == SEPARATOR) {
        parts.push(&data[..end]);
        data = &data[end + SEPARATOR.len()..];
    }
    parts.push(data);
    parts.chunks_exact(2).filter_map(|pair| Some((str::from_utf8(pair[0]).ok()?, pair[1]))).collect()
}

/// Loose files as a zip archive.
pub fn zipped(data: &[u8]) -> Option<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in loose_files(data) {
        let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        if name.len() > 200 || archive.start_file(name, stored).is_err() {
            return None;
        }
        archive.write_all(contents).unwrap();
    }
    Some(archive.finish().unwrap().into_inner())
}

pub fn load_and_tick(files: &[(&str, &[u8])]) {
    load_and_tick_with(LoadOptions::new(), files);
}

/// Loads some files, and runs a tick on ones if they load.
pub fn load_and_tick_with(options: LoadOptions, files: &[(&str, &[u8])]) {
    let Ok(pipeline) = options.engine(Engine::Native).loop_budget(10_000).load_from_memory(files) else { return };
    let mut instance = Instance::new(&pipeline).unwrap();
    for (index, port) in pipeline.inputs().iter().enumerate() {
        let ones = vec![1u8; port.element_count()];
        if let Ok(tensor) = Tensor::new(&ones, &port.shape) {
            instance.write_tensor(index, &tensor, true).unwrap();
        }
    }
    let _ = instance.step();
}
