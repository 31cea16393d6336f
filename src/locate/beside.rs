//! What lies around a model: a recipe for it, or a description that would otherwise be passed over in silence.

use indexmap::IndexMap;
use serde::de::IgnoredAny;

use super::{Entry, Found, Locator, Wanted, is_yaml, several};
use crate::bundle::{self, Files, Format, yaml};
use crate::error::{Context, Result, bail};
use crate::recipe::{self, Dialect, Sourced};
use crate::{import, limits};

/// How many of a folder's files are looked into. A model may lie among anything.
const MOST_NEIGHBOURS: usize = 100;

impl Locator {
    pub(super) fn open_model(self, mut files: Files, name: &str, format: Format) -> Result<Found> {
        files.follow_link(name);
        let mut warnings = passed_over(&files, name);
        let mut configs = configs_for(&files, name, &mut warnings);
        if self.recipe == Wanted::No {
            let advice =
                "to feed it joints and get their targets, load that file, or pass --recipe (the option `recipe`)";
            warnings.extend(configs.iter().map(|(config, _)| {
                format!("it is loaded bare, though {} is a config for it; {advice}", files.describe(config))
            }));
            return Ok(Found { files, entry: Entry::Model(name.into(), format), warnings });
        }

        if configs.iter().any(|(_, dialect)| *dialect == Dialect::Spinal) {
            configs.retain(|(_, dialect)| *dialect == Dialect::Spinal);
        }
        let sourced = match &configs[..] {
            [(config, dialect)] => {
                files.allow(&bundle::join(config, ".."));
                let mut sourced = dialect.read(&mut files, config)?;
                sourced.recipe.model = name.into();
                Some(sourced)
            }
            [] if format == Format::Onnx => {
                let metadata = import::metadata(files.read(name, limits::FILE_BYTES)?);
                recipe::has_recipe(&metadata)
                    .then(|| Sourced::from_metadata(&metadata, name))
                    .transpose()
                    .at(files.describe(name))?
            }
            [] => None,
            _ => {
                return Err(several(
                    &files,
                    "configs for its model",
                    &configs.iter().map(|config| &config.0).collect::<Vec<_>>(),
                ));
            }
        };
        let entry = match sourced {
            Some(sourced) => Entry::Recipe(sourced.into()),
            None if self.recipe == Wanted::IfAny => Entry::Model(name.into(), format),
            None => bail!(
                NotFound,
                "{} has no config beside it, and no observation terms in its metadata; write a recipe with `spinal init`{}",
                files.describe(name),
                warnings.iter().map(|warning| format!(". Also, {warning}")).collect::<String>()
            ),
        };
        Ok(Found { files, entry, warnings })
    }
}

/// The configs, in the places that their dialects keep them, that are for a model or for its twin in another format.
fn configs_for(files: &Files, model: &str, warnings: &mut Vec<String>) -> Vec<(String, Dialect)> {
    let (mut around, folder) = (files.unconfined(), bundle::join(model, ".."));
    let in_gym = bundle::ancestors(&folder).flat_map(|root| {
        ["deploy/deploy_mujoco/configs", "deploy/deploy_real/configs"].map(|configs| bundle::join(&root, configs))
    });
    let listed = [folder.clone()].into_iter().chain(in_gym).flat_map(|folder| around.files_in(&folder));
    let mut names: Vec<String> = listed.filter(|name| is_yaml(name)).take(MOST_NEIGHBOURS).collect();
    let unitree = bundle::join(&folder, "../params/deploy.yaml");
    if around.exists(&unitree) && !around.is_same(&bundle::join(&unitree, ".."), &folder) {
        match around.read(&unitree, limits::DESCRIPTION_BYTES).map(|data| Dialect::of(&data)) {
            Ok(Some(_)) => names.push(unitree),
            Ok(None) => warnings
                .push(format!("{} was passed over: it has no joint_ids_map; copy it again", files.describe(&unitree))),
            Err(error) => warnings.push(format!("a config was passed over: {error}")),
        }
    }

    let mut configs = Vec::new();
    for name in names {
        let Some(dialect) = around.read(&name, limits::DESCRIPTION_BYTES).ok().and_then(|data| Dialect::of(&data))
        else {
            continue;
        };
        match dialect.read(&mut around, &name) {
            Ok(sourced) if around.are_twins(&sourced.recipe.model, model) => configs.push((name, dialect)),
            Ok(_) => {}
            Err(error) => warnings.push(format!("a config was passed over: {error}")),
        }
    }
    configs
}

/// A warning for each file beside a model that may be its description, under whatever name.
fn passed_over(files: &Files, model: &str) -> Vec<String> {
    let own_name = model.rsplit('/').next().unwrap_or(model);
    let is_candidate = |name: &str| {
        let is_text = [".txt", ".json"].iter().any(|end| name.ends_with(end)) || !name.contains('.');
        // macOS leaves a file of attributes beside each that it copies.
        !name.starts_with("._")
            && (is_text || name.to_lowercase().contains(".yaml") || name.to_lowercase().contains(".yml"))
    };
    let warning = |(name, data): (String, Result<bytes::Bytes>)| {
        let cause = match data {
            Ok(data) if yaml::count_main_keys(&data) > usize::from(!is_yaml(&name)) => {
                let is_for_it = yaml::text(&data).contains(own_name) || yaml::count_main_keys(&data) < 2;
                is_for_it
                    .then(|| "it is a description; load it, under a plain UTF-8 name that ends in .yaml".to_owned())?
            }
            _ if !is_yaml(&name) => return None,
            Ok(data) if Dialect::of(&data).is_some() => return None,
            Ok(data) => match yaml::parse::<Option<IndexMap<String, IgnoredAny>>>(&data) {
                Ok(Some(keys)) if !keys.is_empty() => return None,
                Ok(_) => "it is empty; copy it again".into(),
                Err(error) => error.to_string(),
            },
            Err(error) => error.to_string(),
        };
        Some(format!("it is loaded bare, with no feedback, labels or rate from {name}, which was passed over: {cause}"))
    };
    files.peek_beside(model, is_candidate, MOST_NEIGHBOURS).into_iter().filter_map(warning).collect()
}
