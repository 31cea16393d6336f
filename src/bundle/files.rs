//! A bundle's files, in a folder or in memory.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::paths::{join, normalize};
use crate::error::{Context, Result, bail, ensure, error};
use crate::limits;
use crate::sorting;

#[derive(Clone)]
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
        let mut copies = BTreeMap::new();
        copies.extend(files.iter().map(|(name, data)| (normalize(name), Bytes::copy_from_slice(data))));
        Self::Memory(copies)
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

    /// Lets it reach a folder, which may lie above its own.
    pub fn allow(&mut self, folder: &str) {
        if let Self::Folder { path, roots } = self
            && !roots.is_empty()
        {
            roots.extend(path.join(folder).join(".").canonicalize());
        }
    }

    /// The same files, for looking around: a file that is read then is one that Spinal chose, and no file named.
    pub fn unconfined(&self) -> Self {
        self.folder().map_or_else(|| self.clone(), |folder| Self::in_folder(folder, true))
    }

    /// Those in memory that lie below a folder, by their names within it.
    pub fn below(&self, folder: &str) -> Result<Self> {
        let Self::Memory(files) = self else { bail!(Internal, "the files are not in memory") };
        let start = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let mut within = BTreeMap::new();
        within.extend(
            files.iter().filter_map(|(name, data)| Some((name.strip_prefix(&start)?.to_owned(), data.clone()))),
        );
        ensure!(
            !within.is_empty(),
            Io,
            "{folder} is not among the files given; pass each of its files under that folder"
        );
        Ok(Self::Memory(within))
    }

    /// How messages name them all.
    pub fn place(&self) -> String {
        self.folder().map_or("the files given".into(), |folder| folder.display().to_string())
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
                sorting::sort(&mut names);
                Ok(names)
            }
        }
    }

    /// The files in one folder, which may not exist.
    pub fn files_in(&self, folder: &str) -> Vec<String> {
        match self {
            Self::Memory(files) => files.keys().filter(|name| join(name, "..") == folder).cloned().collect(),
            Self::Folder { path, .. } => {
                let names = Self::in_folder(&path.join(folder), true).names().unwrap_or_default();
                names.iter().map(|name| join(folder, name)).collect()
            }
        }
    }

    /// Every file in the folder and below it, but for those that are hidden. A link to a folder is not followed.
    pub fn all_below(&self) -> Result<Vec<String>> {
        let Self::Folder { path, .. } = self else { return self.names() };
        let (mut names, mut pending, mut seen) = (Vec::new(), vec![String::new()], 0);
        while let Some(folder) = pending.pop() {
            for entry in fs::read_dir(path.join(&folder).join(".")).into_iter().flatten().flatten() {
                seen += 1;
                ensure!(
                    seen <= limits::SEARCHED_ENTRIES,
                    LimitExceeded,
                    "{} holds over {} files; give the policy's own folder",
                    self.place(),
                    limits::SEARCHED_ENTRIES
                );
                if let Some(name) = entry.file_name().to_str().filter(|name| !name.starts_with('.')) {
                    let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
                    if is_folder { &mut pending } else { &mut names }.push(join(&folder, name));
                }
            }
        }
        sorting::sort(&mut names);
        Ok(names)
    }

    /// The names and contents of some small files beside one. Those whose names are hidden or not UTF-8 count too.
    pub fn peek_beside(
        &self,
        name: &str,
        is_wanted: impl Fn(&str) -> bool,
        most: usize,
    ) -> Vec<(String, Result<Bytes>)> {
        let folder = join(name, "..");
        let Self::Folder { path, .. } = self else {
            let names = self.files_in(&folder).into_iter().filter(|name| is_wanted(name)).take(most);
            return names.map(|name| (name.clone(), self.read(&name, limits::DESCRIPTION_BYTES))).collect();
        };
        let entries = fs::read_dir(path.join(folder).join(".")).into_iter().flatten().flatten();
        let named = entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()));
        let mut wanted: Vec<_> = named.filter(|(name, path)| is_wanted(name) && !path.is_dir()).collect();
        sorting::sort(&mut wanted);
        let read =
            |(name, path): (String, PathBuf)| (name.clone(), read_file(&path, &name, &[], limits::DESCRIPTION_BYTES));
        wanted.into_iter().take(most).map(read).collect()
    }

    /// Whether two names lead to one file or folder.
    pub fn is_same(&self, first: &str, second: &str) -> bool {
        let real = |name: &str| self.folder()?.join(".").join(name).canonicalize().ok();
        first == second || real(first).is_some_and(|first| Some(first) == real(second))
    }

    /// Whether two files lie in one folder, and differ at most in their endings.
    pub fn are_twins(&self, first: &str, second: &str) -> bool {
        Path::new(first).file_stem() == Path::new(second).file_stem()
            && self.is_same(&join(first, ".."), &join(second, ".."))
    }

    pub fn exists(&self, name: &str) -> bool {
        match self {
            Self::Folder { path, .. } => path.join(normalize(name)).exists(),
            Self::Memory(files) => files.contains_key(&normalize(name)),
        }
    }

    pub fn read(&self, name: &str, most_bytes: usize) -> Result<Bytes> {
        let shown = self.describe(name);
        match self {
            Self::Folder { path, roots } => read_file(&path.join(normalize(name)), &shown, roots, most_bytes),
            Self::Memory(files) => {
                let Some(data) = files.get(&normalize(name)) else {
                    bail!(Io, "{shown} is not among the files given; pass every file of the bundle");
                };
                check_size(data.len() as u64, &shown, most_bytes)?;
                refuse_lfs_pointer(data).at(shown).map(|()| data.clone())
            }
        }
    }
}

fn read_file(path: &Path, shown: &str, roots: &[PathBuf], most_bytes: usize) -> Result<Bytes> {
    let failed = |cause: std::io::Error| match cause.kind() {
        std::io::ErrorKind::NotFound => error!(Io, "{shown} is missing; copy the whole exported folder"),
        _ => error!(Io, "cannot read {shown}: {cause}"),
    };
    let real = path.canonicalize().map_err(failed)?;
    ensure!(
        roots.is_empty() || roots.iter().any(|root| real.starts_with(root)),
        InvalidFile,
        "{shown} lies outside the bundle's folder; move it inside, or set the option `allow_outside_paths`"
    );
    let metadata = real.metadata().map_err(failed)?;
    ensure!(metadata.is_file(), Io, "{shown} is not a regular file");
    check_size(metadata.len(), shown, most_bytes)?;
    let data = fs::read(real).map_err(failed)?;
    refuse_lfs_pointer(&data).at(shown).map(|()| data.into())
}

fn check_size(bytes: u64, shown: &str, most_bytes: usize) -> Result<()> {
    let limit = most_bytes >> 20;
    ensure!(bytes <= most_bytes as u64, LimitExceeded, "{shown} is past the limit of {limit} MiB for such a file");
    Ok(())
}

/// Git leaves these in place of large files, until it is told to fetch them.
pub(crate) fn refuse_lfs_pointer(data: &[u8]) -> Result<()> {
    ensure!(
        !data.starts_with(b"version https://git-lfs"),
        InvalidFile,
        "it is a Git LFS pointer, and not the file itself; run `git lfs pull`"
    );
    Ok(())
}
