//! The pipelines that a robot's file names: its policies and its feeds.

use crate::bundle::{self, Files};
use crate::error::{Context, Result, ensure, error};
use crate::locate::{Entry, Locator, Wanted};
use crate::pipeline::{Device, LoadOptions, Pipeline, load};
use crate::robot::{self, NamedGuards, nanoseconds};
use crate::scheduling::RealTimeOptions;

pub(crate) struct Part {
    /// How messages name it, such as `mode 'walk'`.
    pub place: String,
    /// As the robot's file gives it.
    pub path: String,
    pub pipeline: Pipeline,
    /// Whether a trace beside it would be of the same wiring.
    pub is_as_exported: bool,
}

/// A slow pipeline, which a loop of the robot runs on a thread of its own.
pub(crate) struct Feed {
    pub name: String,
    pub part: Part,
    pub period_ns: i64,
    pub latency_ns: i64,
    pub max_age_ns: i64,
    pub real_time: RealTimeOptions,
    /// Each of its outputs that a policy takes, with the robot's input that carries it.
    pub links: Vec<(usize, usize)>,
}

/// Where the robot's file lies, and how it is being loaded.
pub(super) struct Home<'a> {
    pub options: &'a LoadOptions,
    pub files: &'a Files,
    pub name: &'a str,
}

/// Refuses a rate that no loop could have.
pub(super) fn checked_rate(rate: f64) -> Result<f64> {
    ensure!(
        (1e-3..=1e6).contains(&rate),
        InvalidFile,
        "the rate is {rate}; give ticks a second, from 0.001 to a million"
    );
    Ok(rate)
}

impl Home<'_> {
    /// The file is the operator's own, so it may name a policy anywhere.
    fn load(&self, options: &LoadOptions, path: &str, recipe: Wanted) -> Result<Pipeline> {
        let locator = Locator { recipe, ..options.locator() };
        load::load(options, || {
            let found = match self.files.folder() {
                Some(folder) => locator.locate(&folder.join(self.name).with_file_name("").join(path)),
                None => locator.locate_among(self.files, &bundle::join(&bundle::join(self.name, ".."), path)),
            }?;
            ensure!(!matches!(found.entry, Entry::Robot(_)), InvalidFile, "'{path}' is a robot; name one policy");
            Ok(found)
        })
    }

    pub fn policy(&self, mode: &str, path: &str) -> Result<Part> {
        let place = format!("mode '{mode}'");
        let mut options = self.options.clone();
        for tap in &self.options.taps {
            options.taps.extend(tap.strip_prefix(mode).and_then(|rest| rest.strip_prefix('/')).map(String::from));
        }
        let pipeline = self.load(&options, path, Wanted::IfAny).at(&place)?;
        Ok(Part { place, path: path.into(), pipeline, is_as_exported: true })
    }

    pub fn feed(&self, name: &str, given: &robot::Feed) -> Result<Feed> {
        let place = format!("feed '{name}'");
        let load = || {
            let mut options = self.options.clone().device(given.cuda_device.map_or(Device::Cpu, Device::Cuda));
            (options.threads, options.taps) = Default::default();
            options = options.threads(given.threads.unwrap_or(1));
            options.feedback.extend(given.feedback.iter().flatten().map(|(from, to)| (from.clone(), to.clone())));
            let mut pipeline = self.load(&options, &given.pipeline, Wanted::No)?;

            let rate = given.rate.or(pipeline.frequency());
            let rate =
                checked_rate(rate.ok_or_else(|| error!(InvalidFile, "its pipeline states no rate; add `rate`"))?)?;
            let file = format!("{}: {place}", self.files.describe(self.name));
            let guards = given.guards.clone().map(|section| NamedGuards { place: file, joints: Vec::new(), section });
            (pipeline.loading().frequency, pipeline.loading().guards) = (Some(rate), guards);

            let (period_ns, latency_ns) =
                ((1e9 / rate).round() as i64, nanoseconds("latency", given.latency.unwrap_or(0.0))?);
            ensure!(latency_ns <= period_ns, InvalidFile, "its latency is longer than its period; shorten it");
            let max_age_ns = given.max_age.map_or(Ok(3 * period_ns + latency_ns), |age| nanoseconds("max_age", age))?;
            let cpus = given.cpus.clone().unwrap_or_default();
            let real_time = RealTimeOptions { priority: given.priority, cpus, ..RealTimeOptions::default() };
            real_time.check()?;

            let (path, is_as_exported) = (given.pipeline.clone(), options.feedback.is_empty());
            let part = Part { place: place.clone(), path, pipeline, is_as_exported };
            Ok(Feed { name: name.into(), part, period_ns, latency_ns, max_age_ns, real_time, links: Vec::new() })
        };
        load().at(&place)
    }
}
