//! Takes torch's zip archives apart, and puts them together again.
#![allow(dead_code, reason = "each test program uses a part")]

use std::io::{Cursor, Read, Write};
use std::path::Path;

use zip::write::SimpleFileOptions;

/// An archive's files, by their paths below its folder.
#[derive(Clone)]
pub struct Archive(pub Vec<(String, Vec<u8>)>);

impl Archive {
    pub fn read(path: &Path) -> Self {
        let mut zip = zip::ZipArchive::new(std::fs::File::open(path).unwrap()).unwrap();
        let count = zip.len();
        let file = |position| {
            let (mut file, mut data) = (zip.by_index(position).unwrap(), Vec::new());
            file.read_to_end(&mut data).unwrap();
            (file.name().unwrap().split_once('/').unwrap().1.into(), data)
        };
        Self((0..count).map(file).collect())
    }

    pub fn file(&mut self, path: &str) -> &mut Vec<u8> {
        &mut self.0.iter_mut().find(|file| file.0 == path).unwrap().1
    }

    /// Uncompressed, as torch writes it.
    pub fn bytes(&self) -> Vec<u8> {
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (path, data) in &self.0 {
            let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
            zip.start_file(format!("policy/{path}"), options).unwrap();
            zip.write_all(data).unwrap();
        }
        zip.finish().unwrap().into_inner()
    }
}
