//! A bundle's files, in a folder or in memory.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::error::{Result, bail, ensure, error};

pub(crate) enum Files {
    /// Every file that is read lies under one of `roots`, unless there are none.
    Folder {
        path: PathBuf,
        roots: Vec<PathBuf>,
    },
    Memory(BTreeMap<String, Bytes>),
}

impl Files {
    pub fn in_folder(path: &Path, allow_outside: bool) -> Self {
        let roots = if allow_outside { None } else { Some(path.join(".").canonicalize().unwrap_or(path.into())) };
        Self::Folder { path: path.into(), roots: roots.into_iter().collect() }
    }

    pub fn in_memory(files: &[(&str, &[u8])]) -> Self {
        Self::Memory(files.iter().map(|(name, data)| (normalize(name), Bytes::copy_from_slice(data))).collect())
    }

    /// Lets the bundle reach the folder where `name` really is. Model caches and linked installs keep a bundle
    /// as a folder of links, and its other files then lie beside that one.
    pub fn follow_link(&mut self, name: &str) {
        if let Self::Folder { path, roots } = self
            && !roots.is_empty()
            && let Ok(real) = path.join(name).canonicalize()
        {
            roots.extend(real.parent().map(Path::to_owned));
        }
    }

    pub fn folder(&self) -> Option<&Path> {
        match self {
            Self::Folder { path, .. } => Some(path),
            Self::Memory(_) => None,
        }
    }

    /// How messages name a file.
    pub fn describe(&self, name: &str) -> String {
        self.folder().map_or(normalize(name), |folder| folder.join(normalize(name)).display().to_string())
    }

    pub fn names(&self) -> Result<Vec<String>> {
        match self {
            Self::Memory(files) => Ok(files.keys().cloned().collect()),
            Self::Folder { path, .. } => {
                let entries =
                    fs::read_dir(path.join(".")).map_err(|cause| error!(Io, "{}: {cause}", path.display()))?;
                let files = entries.flatten().filter(|entry| entry.path().is_file());
                let mut names: Vec<String> = files.filter_map(|entry| entry.file_name().into_string().ok()).collect();
                names.sort();
                Ok(names)
            }
        }
    }

    pub fn exists(&self, name: &str) -> bool {
        match self {
            Self::Folder { path, .. } => path.join(normalize(name)).exists(),
            Self::Memory(files) => files.contains_key(&normalize(name)),
        }
    }

    pub fn read(&self, name: &str, most_bytes: usize) -> Result<Bytes> {
        let shown = self.describe(name);
        let check_size = |bytes: u64| {
            let limit = most_bytes >> 20;
            ensure!(
                bytes <= most_bytes as u64,
                LimitExceeded,
                "{shown} is past the limit of {limit} MiB for such a file"
            );
            Ok(())
        };
        match self {
            Self::Memory(files) => {
                let Some(data) = files.get(&normalize(name)) else {
                    bail!(Io, "{shown} is not among the files given; pass every file of the bundle");
                };
                check_size(data.len() as u64).map(|()| data.clone())
            }
            Self::Folder { path, roots } => {
                let failed = |cause: std::io::Error| match cause.kind() {
                    std::io::ErrorKind::NotFound => error!(Io, "{shown} is missing; copy the whole exported folder"),
                    _ => error!(Io, "cannot read {shown}: {cause}"),
                };
                let real = path.join(normalize(name)).canonicalize().map_err(failed)?;
                ensure!(
                    roots.is_empty() || roots.iter().any(|root| real.starts_with(root)),
                    InvalidFile,
                    "{shown} lies outside the bundle's folder; move it inside, or set the option `allow_outside_paths`"
                );
                let metadata = real.metadata().map_err(failed)?;
                ensure!(metadata.is_file(), Io, "{shown} is not a regular file");
                check_size(metadata.len())?;
                Ok(fs::read(real).map_err(failed)?.into())
            }
        }
    }
}

/// A path as any system may have written it, with forward slashes and no `.` parts.
pub(super) fn normalize(name: &str) -> String {
    let parts: Vec<&str> = name.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect();
    format!("{}{}", if name.starts_with('/') { "/" } else { "" }, parts.join("/"))
}
