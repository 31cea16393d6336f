//! A PT2 archive's program and weights. Only JSON and raw tensor bytes are read from it: its pickles are never opened.

use std::collections::HashMap;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::schema::{ExportedProgram, Payloads, TensorMeta};
use crate::error::{Result, bail, ensure, error};
use crate::import::archive::{Archive, damaged};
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
pub(super) fn read(mut archive: Archive) -> Result<(ExportedProgram, HashMap<String, Stored>)> {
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

impl Archive {
    /// The name of its program. Torch writes other things as zip files too, and those are refused here.
    fn model_name(&self) -> Result<String> {
        let has = |path: &str| self.has(path);
        let models = self.paths().filter_map(|path| path.strip_prefix("models/")?.strip_suffix(".json"));
        let model = match models.collect::<Vec<_>>()[..] {
            [only] => only,
            [_, _, ..] if has("models/model.json") => "model",
            [_, _, ..] => bail!(Unsupported, "it holds several programs; save one with torch.export.save"),
            [] if has("data.pkl") => {
                bail!(
                    Unsupported,
                    "it is a pickled checkpoint from torch.save, which holds weights but no program; save the module with \
                     torch.jit.save, or {AGAIN}"
                )
            }
            [] if has("serialized_exported_program.json") => "",
            [] if self.paths().any(|path| path.starts_with("data/aotinductor/")) => {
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
}
