//! What `spinal init` writes.

use std::path::{Path, PathBuf};

use super::{LoadOptions, Pipeline, load};
use crate::error::{Context, Result, bail, ensure, error};
use crate::locate::{Entry, Locator, Wanted};
use crate::recipe::{self, Joints, Recipe, Source, Term};

pub(super) fn draft(options: &LoadOptions, path: &Path, destination: Option<&Path>) -> Result<(PathBuf, String)> {
    let locate = || Locator { recipe: Wanted::IfAny, ..options.locator() }.locate(path);
    let found = locate()?;
    let folder = found.files.folder().unwrap_or(Path::new("")).to_owned();
    let mut recipe = match &found.entry {
        Entry::Description(name) => {
            crate::bundle::Description::read(&found.files, name)?;
            bail!(
                InvalidArgument,
                "{} is a LEAPP description, which needs no recipe; load it as it is",
                found.files.describe(name)
            )
        }
        Entry::Robot(name) => {
            bail!(InvalidArgument, "{} is a robot; name one of its policies", found.files.describe(name))
        }
        Entry::Recipe(sourced) => sourced.recipe.clone(),
        Entry::Model(name, _) => {
            let (name, bare) =
                (name.clone(), LoadOptions { joint_names: Vec::new(), feedback: Vec::new(), ..options.clone() });
            template(&load::load(&bare, locate)?, name)?
        }
    };
    recipe.name_joints(&options.joint_names).at(path.display())?;
    recipe.feedback.extend(options.feedback.iter().cloned());
    recipe.observations.retain(|term| recipe.feedback.values().all(|input| term.into.as_ref() != Some(input)));

    let model = folder.join(&recipe.model);
    let real = |file: &Path| {
        let folder = file.parent().unwrap_or(Path::new("")).join(".");
        folder
            .canonicalize()
            .map_err(|cause| error!(Io, "cannot open {}: {cause}; create or copy that folder", folder.display()))
    };
    let destination = destination.map_or_else(|| model.with_file_name("recipe.yaml"), Path::to_owned);
    let (model, home) = (real(&model)?.join(model.file_name().unwrap_or_default()), real(&destination)?);
    Ok((destination, recipe.to_yaml(&model.strip_prefix(home).unwrap_or(&model).to_string_lossy())))
}

/// A recipe that passes each of a bare model's inputs through, and takes its action as the joints' targets.
fn template(bare: &Pipeline, model: String) -> Result<Recipe> {
    let outline = &bare.0.outline;
    let action = bare.outputs().iter().find(|port| port.name == "actions").unwrap_or(&bare.outputs()[0]);
    let names = action.axes.last().map_or(&[][..], |axis| &axis.names);
    let joints = if names.len() == action.element_count() {
        Joints::Names(names.into())
    } else {
        Joints::Count(action.element_count())
    };
    let fed = bare.inputs().iter().filter(|port| outline.unwired.iter().all(|(_, input)| *input != port.name));
    let term = |port: &crate::Port| Term {
        size: Some(port.element_count()),
        into: Some(port.name.clone()).filter(|_| bare.inputs().len() > 1),
        ..Term::new(&format!("raw_{}", port.name), Some(Source::Input))
    };
    let [kp, kd] = recipe::joint_gains(&outline.nodes[0].metadata)
        .map(|gains| gains.filter(|gains| gains.0.len() == joints.len()));
    let mut recipe = Recipe::new(model, joints);
    (recipe.kp, recipe.kd, recipe.feedback) = (kp, kd, outline.unwired.iter().cloned().collect());
    recipe.observations = fed.map(term).collect();
    ensure!(
        !recipe.observations.is_empty(),
        Unsupported,
        "the model has no input for an observation, so it needs no recipe"
    );
    Ok(recipe)
}
