//! Looks for the one policy in a tree of folders.

use super::{Found, Locator, Wanted, is_yaml, open_yaml, several};
use crate::bundle::{Files, Format, yaml};
use crate::error::{Result, bail};
use crate::recipe::{self, Dialect};
use crate::{import, limits};

/// The names that the dialects give their files. One that cannot be read is a policy still, whose error must show.
const CONFIG_NAMES: [&str; 3] = ["deploy.yaml", "config.yaml", "recipe.yaml"];

struct Policy {
    file: String,
    dialect: Option<Dialect>,
    /// Those that it is for, as far as is known.
    models: Vec<String>,
}

impl Locator {
    /// If there is no policy, reading `lone_yaml` says what is wrong with that.
    pub(super) fn search(self, files: Files, lone_yaml: Option<&str>) -> Result<Found> {
        let (names, mut around) = (files.all_below()?, files.unconfined());
        let models: Vec<(&String, Format)> =
            names.iter().filter_map(|name| Some((name, Format::of_file(name)?))).collect();
        let mut policies: Vec<Policy> =
            names.iter().filter(|name| is_yaml(name)).filter_map(|name| policy(&mut around, name)).collect();

        // A recipe of Spinal's own replaces the config that it was written from.
        let own = policies.iter().filter(|policy| policy.dialect == Some(Dialect::Spinal));
        let covered: Vec<String> = own.flat_map(|policy| policy.models.clone()).collect();
        let is_among = |models: &[String], model: &str| models.iter().any(|other| around.are_twins(other, model));
        policies.retain(|policy| {
            policy.dialect == Some(Dialect::Spinal) || !policy.models.iter().any(|model| is_among(&covered, model))
        });
        // A project has configs for all its robots, and people copy only their own robot's model.
        let has_model = |policy: &Policy| policy.models.iter().all(|model| around.exists(model));
        if policies.iter().any(has_model) {
            policies.retain(has_model);
        }

        let claimed: Vec<String> = policies.iter().flat_map(|policy| policy.models.clone()).collect();
        let has_recipe = |name: &str| {
            around.read(name, limits::FILE_BYTES).is_ok_and(|data| recipe::has_recipe(&import::metadata(data)))
        };
        let unclaimed = models.iter().filter(|(name, format)| *format == Format::Onnx && !is_among(&claimed, name));
        let with_metadata: Vec<&String> = unclaimed.map(|(name, _)| *name).filter(|name| has_recipe(name)).collect();

        // Checkpoints end in .pt too, and exporters write a model in both formats.
        let best = models.iter().map(|(_, format)| format.preference()).min();
        let bare: Vec<_> = models.iter().filter(|(_, format)| Some(format.preference()) == best).collect();
        match (&policies[..], &with_metadata[..], &bare[..], lone_yaml) {
            // A description names its files from its own folder.
            ([Policy { file, dialect: None, .. }], [], ..) => match files.folder() {
                Some(folder) => self.locate(&folder.join(file)),
                None => open_yaml(files, file),
            },
            ([policy], [], ..) => open_yaml(files, &policy.file),
            ([], [name], ..) => Self { recipe: Wanted::Yes, ..self }.open_model(files, name, Format::Onnx),
            ([], [], [(name, format)], _) => self.open_model(files, name, format.clone()),
            ([], [], _, Some(name)) => open_yaml(files, name),
            ([], [], [], None) => {
                bail!(Io, "{} holds no description, no config and no model; give a policy's folder", files.place())
            }
            ([], [], ..) => {
                Err(several(&files, "models and no description", &bare.iter().map(|model| model.0).collect::<Vec<_>>()))
            }
            _ => {
                let all: Vec<&String> = policies.iter().map(|policy| &policy.file).chain(with_metadata).collect();
                Err(several(&files, "policies", &all))
            }
        }
    }
}

fn policy(files: &mut Files, name: &str) -> Option<Policy> {
    let data = files.read(name, limits::DESCRIPTION_BYTES).unwrap_or_default();
    let dialect = Dialect::of(&data).filter(|_| yaml::count_main_keys(&data) == 0);
    let is_lost_config = data.trim_ascii().is_empty() && CONFIG_NAMES.contains(&name.rsplit('/').next()?);
    let models = dialect.and_then(|dialect| dialect.read(files, name).ok()).map(|sourced| sourced.recipe.model);
    let policy = Policy { file: name.into(), dialect, models: models.into_iter().collect() };
    (dialect.is_some() || yaml::count_main_keys(&data) == 2 || is_lost_config).then_some(policy)
}
