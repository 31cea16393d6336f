//! Finds what a path means: a description or a bare model.

use std::path::Path;

use super::{Files, Format, yaml};
use crate::error::{Result, bail, error};
use crate::limits;

/// The file that loading starts from, by its name in the bundle.
pub(crate) enum Entry {
    Description(String),
    Model(String, Format),
}

/// A folder, a YAML file or a model.
pub(crate) fn locate(path: &Path, allow_outside: bool) -> Result<(Files, Entry)> {
    let shown = path.display();
    let metadata = path.metadata().map_err(|cause| {
        error!(Io, "cannot open {shown}: {cause}; give an exported folder, its YAML file or a model")
    })?;
    if metadata.is_dir() {
        return locate_in(Files::in_folder(path, allow_outside));
    }
    let Some(name) = path.file_name().and_then(|name| name.to_str()) else {
        bail!(InvalidArgument, "the name of {shown} is not UTF-8; rename it");
    };
    let mut files = Files::in_folder(path.parent().unwrap_or(Path::new("")), allow_outside);
    files.follow_link(name);
    match Format::of_file(name) {
        _ if is_yaml(name) => Ok((files, Entry::Description(name.into()))),
        Some(format) => Ok((files, Entry::Model(name.into(), format))),
        None => {
            bail!(InvalidArgument, "{shown} is not a folder, a .yaml or .yml description, or an .onnx or .pt2 model")
        }
    }
}

/// The one description among some files; failing that, the one model.
pub(crate) fn locate_in(mut files: Files) -> Result<(Files, Entry)> {
    let names: Vec<String> = files.names()?.into_iter().filter(|name| !name.starts_with('.')).collect();
    let place = files.folder().map_or("the files given".into(), |folder| folder.display().to_string());
    let yaml_files: Vec<&String> = names.iter().filter(|name| is_yaml(name)).collect();
    yaml_files.iter().for_each(|name| files.follow_link(name));

    // A damaged description still counts: falling back to its model would silently drop its wiring.
    let folder_name = files.folder().and_then(|folder| Some(folder.canonicalize().ok()?.file_name()?.to_owned()));
    let likeness = |name: &str| {
        let keys = files.read(name, limits::DESCRIPTION_BYTES).map_or(0, |data| yaml::count_main_keys(&data));
        let has_folders_name = Path::new(name).file_stem() == folder_name.as_deref();
        (keys, has_folders_name)
    };
    let ranked: Vec<_> = yaml_files.iter().map(|name| (likeness(name), name.as_str())).collect();
    let best = ranked.iter().map(|(likeness, _)| *likeness).max().filter(|best| *best > (0, false));
    let descriptions: Vec<&str> = ranked.iter().filter(|entry| Some(entry.0) == best).map(|entry| entry.1).collect();
    let models: Vec<(&String, Format)> = names.iter().filter_map(|name| Some((name, Format::of_file(name)?))).collect();
    let runnable: Vec<_> = models.iter().filter(|(_, format)| matches!(format, Format::Onnx | Format::Pt2)).collect();

    let entry = match (&descriptions[..], &runnable[..], &yaml_files[..]) {
        ([name], ..) => Entry::Description(name.to_string()),
        ([_, _, ..], ..) => {
            bail!(
                InvalidArgument,
                "{place} holds several descriptions ({}); name the one to load",
                descriptions.join(", ")
            )
        }
        (_, [(name, format)], _) => {
            files.follow_link(name);
            Entry::Model(name.to_string(), format.clone())
        }
        // Reading it says what is wrong with it.
        (.., [name]) => Entry::Description(name.to_string()),
        (_, [], _) => bail!(Io, "{place} holds no LEAPP description and no model; give the folder that LEAPP exported"),
        _ => bail!(InvalidArgument, "{place} holds several models and no description; name the model to load"),
    };
    Ok((files, entry))
}

fn is_yaml(name: &str) -> bool {
    Path::new(name).extension().is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"))
}
