//! The zip file. Only JSON and raw tensor bytes are read from it: its pickles are never opened.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{self, Cursor, Read};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use zip::read::{ArchiveOffset, Config};
use zip::{CompressionMethod, ZipArchive, ZipReadOptions};

use super::schema::{ExportedProgram, Payloads, TensorMeta};
use crate::error::{Error, Result, bail, ensure, error};
use crate::import::refusal;
use crate::limits;

/// What torch 2.9 and later write. Its minor versions only add fields.
const SCHEMA_MAJOR: u32 = 8;
const AGAIN: &str = "export it again under torch 2.9 or later with export_with=\"pt2\", or with export_with=\"onnx\"";

/// A tensor that the archive stores. Several may be parts of one file.
pub(super) struct Stored {
    pub file: String,
    pub data: Bytes,
    pub meta: TensorMeta,
}

/// The program, and its tensors by their names in the module.
pub(super) fn read(data: Bytes) -> Result<(ExportedProgram, HashMap<String, Stored>)> {
    let mut archive = Archive::open(data)?;
    let model = archive.model_name()?;
    let program: ExportedProgram = archive.json(&format!("models/{model}.json"))?;
    let major = program.schema_version.major;
    ensure!(
        major == SCHEMA_MAJOR,
        Unsupported,
        "its schema version is {major}, and Spinal reads {SCHEMA_MAJOR}, which torch 2.9 to 2.16 write; \
         export it with one of those, or with export_with=\"onnx\""
    );

    let (mut tensors, mut files) = (HashMap::new(), HashMap::<String, Bytes>::new());
    for kind in ["weights", "constants"] {
        let payloads: Payloads = archive.json(&format!("data/{kind}/{model}_{kind}_config.json"))?;
        for (name, payload) in payloads.config {
            let Some(meta) = payload.tensor_meta.filter(|_| !payload.use_pickle) else {
                bail!(
                    Unsupported,
                    "'{name}' is stored as a pickle, which Spinal never opens; make it a plain tensor, \
                     or export with export_with=\"onnx\""
                );
            };
            let file = format!("data/{kind}/{}", payload.path_name);
            if !files.contains_key(&file) {
                files.insert(file.clone(), archive.file(&file, limits::FILE_BYTES)?);
            }
            tensors.insert(name, Stored { data: files[&file].clone(), file, meta });
        }
    }
    Ok((program, tensors))
}

struct Archive {
    data: Bytes,
    zip: ZipArchive<Cursor<Bytes>>,
    /// The files' positions, by their paths below the one folder that holds them all.
    paths: HashMap<String, usize>,
    /// How many more bytes may be read out of it.
    budget: u64,
}

fn damaged(cause: impl Display) -> Error {
    error!(InvalidFile, "it is cut off, damaged or not a PT2 archive ({cause}); copy or export it again")
}

impl Archive {
    fn open(data: Bytes) -> Result<Self> {
        if data.get(4..6) == Some(b"ET") {
            return Err(refusal("ExecuTorch"));
        }
        // Left to search for the archive's start, the reader can be misled by what the weights hold.
        let config = Config { archive_offset: ArchiveOffset::Known(0) };
        let zip = ZipArchive::with_config(config, Cursor::new(data.clone())).map_err(damaged)?;
        let below_root = |name| {
            let name = String::from_utf8_lossy(name);
            name.split_once('/').map_or(&*name, |(_, rest)| rest).to_owned()
        };
        let paths = zip.file_names_raw().map(below_root).zip(0..).collect();
        Ok(Self { budget: (2 * data.len() + limits::INFLATED_BYTES) as u64, data, zip, paths })
    }

    /// The name of its program. Torch writes other things as zip files too, and those are refused here.
    fn model_name(&self) -> Result<String> {
        let has = |path: &str| self.paths.contains_key(path);
        let models = self.paths.keys().filter_map(|path| path.strip_prefix("models/")?.strip_suffix(".json"));
        let model = match models.collect::<Vec<_>>()[..] {
            [only] => only,
            [_, _, ..] if has("models/model.json") => "model",
            [_, _, ..] => bail!(Unsupported, "it holds several programs; save one with torch.export.save"),
            [] if has("constants.pkl") => return Err(refusal("TorchScript")),
            [] if has("data.pkl") => {
                bail!(Unsupported, "it is a pickled checkpoint from torch.save, which Spinal never opens; {AGAIN}")
            }
            [] if has("serialized_exported_program.json") => "",
            [] if self.paths.keys().any(|path| path.starts_with("data/aotinductor/")) => {
                return Err(refusal("AOTInductor"));
            }
            [] => return Err(damaged("it holds no program")),
        };
        ensure!(
            !model.is_empty() && !has(&format!("data/weights/{model}.pt")),
            Unsupported,
            "it is from torch 2.8 or older and its weights are a pickle, which Spinal never opens; {AGAIN}"
        );
        Ok(model.into())
    }

    fn json<T: DeserializeOwned>(&mut self, path: &str) -> Result<T> {
        // The parser bounds nesting by itself.
        serde_json::from_slice(&self.file(path, limits::PROGRAM_BYTES)?).map_err(|cause| {
            error!(
                InvalidFile,
                "{path} is damaged or from a torch that is too new ({cause}); \
                 export it again under torch 2.9 to 2.16, or with export_with=\"onnx\""
            )
        })
    }

    /// A file's bytes, checked against its CRC. They are not copied unless they are compressed.
    fn file(&mut self, path: &str, most_bytes: usize) -> Result<Bytes> {
        let failed = |cause: &dyn Display| damaged(format_args!("{path}: {cause}"));
        let &position = self.paths.get(path).ok_or_else(|| failed(&"missing"))?;
        // Torch can be told to leave its checksums zero.
        let is_unchecked = self.zip.by_index_raw(position).map_err(|cause| failed(&cause))?.crc32() == 0;
        let options = ZipReadOptions::new().ignore_crc32(is_unchecked);
        let file = self.zip.by_index_with_options(position, options).map_err(|cause| failed(&cause))?;
        let (size, most) = (file.size(), self.budget.min(most_bytes as u64));
        ensure!(
            size <= most,
            LimitExceeded,
            "{path} expands past the limit of {} MiB; use the archive as torch saved it, or a smaller model",
            most >> 20
        );
        self.budget -= size;

        let start = file.data_start().filter(|_| file.compression() == CompressionMethod::Stored);
        // One byte more reaches the end, where the checksum is compared.
        let (mut reader, mut inflated) = (file.take(size + 1), Vec::new());
        let read = match start {
            Some(_) => io::copy(&mut reader, &mut io::sink()),
            None => io::copy(&mut reader, &mut inflated),
        };
        if read.map_err(|cause| failed(&cause))? != size {
            return Err(failed(&"its size is wrong"));
        }
        Ok(start.map_or_else(|| inflated.into(), |start| self.data.slice(start as usize..(start + size) as usize)))
    }
}
