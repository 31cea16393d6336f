//! Compares outputs with what they should be.

use std::fmt;

use crate::error::{Result, ensure};
use crate::instance::{Instance, element_label};
use crate::tensor::{DType, Scalar, with_scalar};

/// A float matches when `|got - want| <= atol + rtol * |want|`. Integers and booleans match exactly.
///
/// Both numbers default to 1e-4; to 2e-3 for an output that is computed in float16, to 2e-2 in bfloat16, and
/// to 5e-3 with [`WeightType::Int16`](crate::WeightType::Int16).
///
/// ```
/// # use spinal::*;
/// let pipeline = Pipeline::load("tests/data/tiny")?;
/// let within_a_thousandth = Tolerance { rtol: Some(0.0), atol: Some(1e-3) };
/// assert!(pipeline.verify(None, within_a_thousandth)?.passed());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tolerance {
    /// The relative tolerance.
    pub rtol: Option<f64>,
    /// The absolute tolerance.
    pub atol: Option<f64>,
}

impl Tolerance {
    pub(super) fn check(self) -> Result<()> {
        for bound in [self.rtol, self.atol].into_iter().flatten() {
            ensure!(
                bound.is_finite() && bound >= 0.0,
                InvalidArgument,
                "a tolerance must be finite and not negative, unlike {bound}"
            );
        }
        Ok(())
    }

    fn admits(self, dtype: DType, got: f64, want: f64) -> bool {
        let default = match dtype {
            DType::F16 => 2e-3,
            DType::I16 => 5e-3,
            DType::BF16 => 2e-2,
            _ => 1e-4,
        };
        if !want.is_finite() {
            return got == want || (got.is_nan() && want.is_nan());
        }
        (got - want).abs() <= self.atol.unwrap_or(default) + self.rtol.unwrap_or(default) * want.abs()
    }
}

/// The first value that differed.
///
/// ```
/// # use spinal::*;
/// // Rounded weights do not give the trace exactly.
/// let pipeline = LoadOptions::new().weights(WeightType::Int16).load("tests/data/quadruped")?;
/// let report = pipeline.verify(None, Tolerance { rtol: Some(0.0), atol: Some(0.0) })?;
/// let mismatch = report.mismatch.unwrap();
/// assert_eq!((mismatch.tick, mismatch.port.as_str()), (0, "policy/joint_targets"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Mismatch {
    /// The tick, counted from 0.
    pub tick: u64,
    /// The output's name.
    pub port: String,
    /// The element, counted row by row.
    pub element: usize,
    /// What the pipeline gave.
    pub got: f64,
    /// What it should have given.
    pub want: f64,
    text: String,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The outcome of a replay.
///
/// ```
/// # use spinal::*;
/// let pipeline = Pipeline::load("tests/data/quadruped")?;
/// let report = pipeline.verify(None, Tolerance::default())?; // It replays the trace beside the pipeline.
/// assert!(report.passed() && report.ticks > 0 && report.max_error < 1e-4);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Verification {
    /// How many ticks were compared.
    pub ticks: u64,
    /// How many values were compared.
    pub values: u64,
    /// The largest difference between finite values.
    pub max_error: f64,
    /// The value that ended the replay.
    pub mismatch: Option<Mismatch>,
    /// Why a tick ended the replay, if one failed where it should not have, or the reverse.
    pub failure: Option<String>,
    /// What could not be checked.
    pub notes: Vec<String>,
}

impl Verification {
    /// Whether every tick went as it should, and every value matched.
    pub fn passed(&self) -> bool {
        self.mismatch.is_none() && self.failure.is_none()
    }

    /// Compares an instance's outputs with those that are `expected`. With no tolerance, every bit counts.
    pub(super) fn compare<'a>(
        &mut self,
        instance: &mut Instance,
        tick: u64,
        tolerance: impl Into<Option<Tolerance>>,
        expected: impl Fn(usize) -> Option<&'a [u8]>,
    ) {
        self.ticks += 1;
        let tolerance = tolerance.into();
        if instance.fetch_outputs().is_err() {
            self.failure = Some(instance.message().to_owned());
            return;
        }
        for (output, port) in instance.pipeline().outputs().iter().enumerate() {
            let (dtype, actual) = (port.dtype, instance.output(output).unwrap_or_default());
            let precision = instance.pipeline().precision(output);
            let pairs =
                actual.chunks_exact(dtype.size()).zip(expected(output).unwrap_or_default().chunks_exact(dtype.size()));
            for (element, (got_bytes, want_bytes)) in pairs.enumerate() {
                let (got, want) = (dtype.get(got_bytes, 0), dtype.get(want_bytes, 0));
                self.values += 1;
                if (got - want).is_finite() {
                    self.max_error = self.max_error.max((got - want).abs());
                }
                let is_close = |tolerance: Tolerance| dtype.is_float() && tolerance.admits(precision, got, want);
                if got_bytes != want_bytes && !tolerance.is_some_and(is_close) {
                    let text = format!(
                        "tick {tick}, output '{}', element {element} at {}: got {}, want {}",
                        port.name,
                        element_label(port, element),
                        exactly(dtype, got_bytes),
                        exactly(dtype, want_bytes)
                    );
                    self.mismatch = Some(Mismatch { tick, port: port.name.clone(), element, got, want, text });
                    return;
                }
            }
        }
    }
}

/// One element, with as many digits as tell it from its neighbours.
fn exactly(dtype: DType, bytes: &[u8]) -> String {
    match dtype {
        DType::F64 => format!("{:?}", dtype.get(bytes, 0)),
        _ if dtype.is_float() => format!("{:?}", dtype.get(bytes, 0) as f32),
        _ => with_scalar!(dtype, T => T::read(bytes).to_i128().to_string()),
    }
}
