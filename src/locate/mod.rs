//! Finds what a path means: a description, a recipe, a bare model or a robot.

mod beside;
mod search;

use std::path::Path;

use crate::bundle::{Files, Format, yaml};
use crate::error::{Result, bail, error};
use crate::limits;
use crate::recipe::{Dialect, Sourced};
use crate::robot::RobotFile;

/// The file that loading starts from, by its name among the files.
pub(crate) enum Entry {
    Description(String),
    Model(String, Format),
    Recipe(Box<Sourced>),
    Robot(String),
}

pub(crate) struct Found {
    pub files: Files,
    pub entry: Entry,
    /// Of the files that were passed over.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy)]
pub(crate) struct Locator {
    pub allow_outside: bool,
    pub recipe: Wanted,
}

/// Whether a model gets the recipe that is found for it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wanted {
    No,
    IfAny,
    Yes,
}

impl Locator {
    /// A folder, a YAML file or a model.
    pub fn locate(self, path: &Path) -> Result<Found> {
        let shown = path.display();
        let metadata = path.metadata().map_err(|cause| {
            error!(Io, "cannot open {shown}: {cause}; give a policy's folder, its YAML file or a model")
        })?;
        if metadata.is_dir() {
            return self.locate_in(Files::in_folder(path, self.allow_outside));
        }
        let Some(name) = path.file_name().and_then(|name| name.to_str()) else {
            bail!(InvalidArgument, "the name of {shown} is not UTF-8; rename it");
        };
        self.open(Files::in_folder(path.parent().unwrap_or(Path::new("")), self.allow_outside), name)
    }

    /// [`Locator::locate`], for a file or a folder among those in memory.
    pub fn locate_among(self, files: &Files, name: &str) -> Result<Found> {
        if files.exists(name) { self.open(files.clone(), name) } else { self.locate_in(files.below(name)?) }
    }

    fn open(self, files: Files, name: &str) -> Result<Found> {
        let shown = files.describe(name);
        match Format::of_file(name) {
            _ if is_yaml(name) => open_yaml(files, name),
            Some(format) => self.open_model(files, name, format),
            None => {
                bail!(InvalidArgument, "{shown} is not a folder, a .yaml or .yml file, or an .onnx, .pt or .pt2 model")
            }
        }
    }

    /// The one description or recipe among some files; failing that, the one ONNX or PT2 model; then the one robot;
    /// and last the one policy of any kind in them or below them. In memory, the one robot comes first.
    pub fn locate_in(self, mut files: Files) -> Result<Found> {
        let names: Vec<String> = files.names()?.into_iter().filter(|name| !name.starts_with('.')).collect();
        let yaml_files: Vec<&String> = names.iter().filter(|name| is_yaml(name)).collect();
        yaml_files.iter().for_each(|name| files.follow_link(name));

        // A damaged description still counts: falling back to its model would silently drop its wiring.
        let folder_name = files.folder().and_then(|folder| Some(folder.canonicalize().ok()?.file_name()?.to_owned()));
        let likeness = |name: &str| {
            let data = files.read(name, limits::DESCRIPTION_BYTES).unwrap_or_default();
            let has_folders_name = Path::new(name).file_stem() == folder_name.as_deref();
            (yaml::count_main_keys(&data), Dialect::of(&data) == Some(Dialect::Spinal), has_folders_name)
        };
        let ranked: Vec<_> = yaml_files.iter().map(|name| (likeness(name), name.as_str())).collect();
        let best = ranked.iter().map(|(likeness, _)| *likeness).max().filter(|best| *best > (0, false, false));
        let descriptions: Vec<&str> =
            ranked.iter().filter(|entry| Some(entry.0) == best).map(|entry| entry.1).collect();
        let models = names.iter().filter_map(|name| Some((name, Format::of_file(name)?)));
        let models: Vec<_> = models.filter(|(_, format)| matches!(format, Format::Onnx | Format::Pt2)).collect();

        let is_robot =
            |name: &&&String| files.read(name, limits::DESCRIPTION_BYTES).is_ok_and(|data| RobotFile::is_one(&data));
        let robots: Vec<&String> = yaml_files.iter().filter(is_robot).copied().collect();
        match (&descriptions[..], &models[..]) {
            // Files in memory come with no path to choose by, and a robot's policies are among them.
            _ if robots.len() == 1 && files.folder().is_none() => open_yaml(files, robots[0]),
            ([name], _) => open_yaml(files, name),
            ([_, _, ..], _) => Err(several(&files, "descriptions", &descriptions)),
            (_, [(name, format)]) => self.open_model(files, name, format.clone()),
            _ if robots.len() > 1 => Err(several(&files, "robots", &robots)),
            _ if robots.len() == 1 => open_yaml(files, robots[0]),
            _ => self.search(files, yaml_files.first().filter(|_| yaml_files.len() == 1).map(|name| name.as_str())),
        }
    }
}

fn open_yaml(mut files: Files, name: &str) -> Result<Found> {
    files.follow_link(name);
    let data = files.read(name, limits::DESCRIPTION_BYTES)?;
    let entry = match Dialect::of(&data).filter(|_| yaml::count_main_keys(&data) == 0) {
        _ if yaml::count_main_keys(&data) == 0 && RobotFile::is_one(&data) => Entry::Robot(name.into()),
        Some(dialect) => Entry::Recipe(dialect.read(&mut files, name)?.into()),
        None => Entry::Description(name.into()),
    };
    Ok(Found { files, entry, warnings: Vec::new() })
}

fn several(files: &Files, what: &str, names: &[impl AsRef<str>]) -> crate::Error {
    let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    error!(InvalidArgument, "{} holds several {what} ({}); name the one to load", files.place(), names.join(", "))
}

fn is_yaml(name: &str) -> bool {
    Path::new(name).extension().is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"))
}
