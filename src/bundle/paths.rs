//! The names of a bundle's files: paths from its folder, with forward slashes.

/// How many folders up a dialect's other files are looked for.
const MOST_LEVELS: usize = 6;

/// A path as any system may have written it, with forward slashes and no `.` parts.
pub(super) fn normalize(name: &str) -> String {
    let parts: Vec<&str> = name.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect();
    format!("{}{}", if name.starts_with('/') { "/" } else { "" }, parts.join("/"))
}

/// Where `path` leads from `start`. A `..` takes back the part before it, so it also leads from a file to its folder.
pub(crate) fn join(start: &str, path: &str) -> String {
    let whole =
        normalize(&if path.starts_with('/') || start.is_empty() { path.into() } else { format!("{start}/{path}") });
    let mut parts: Vec<&str> = Vec::new();
    for part in whole.split('/') {
        if part != ".." || parts.pop_if(|last| !matches!(*last, ".." | "")).is_none() {
            parts.push(part);
        }
    }
    parts.join("/")
}

/// A folder, and then those above it.
pub(crate) fn ancestors(folder: &str) -> impl Iterator<Item = String> + use<> {
    std::iter::successors(Some(folder.to_owned()), |folder| Some(join(folder, ".."))).take(MOST_LEVELS)
}
