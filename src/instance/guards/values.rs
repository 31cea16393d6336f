//! The caller's numbers and names, laid out over a port's elements.

use super::settings::Real;
use crate::bundle::Port;
use crate::error::{Result, bail, ensure};
use crate::instance::mapping::orders;
use crate::instance::ports::{Rows, element_label};

/// Numbers for the elements of a port.
///
/// ```
/// # use spinal::*;
/// let pipeline = Pipeline::load("tests/data/probe/plain")?; // Output 0 has a hip, a knee and an ankle.
/// let mut robot = Instance::new(&pipeline)?;
/// let pose = Values::Named(&["ankle", "knee", "hip"], &[0.25, 0.5, -1.0]);
/// robot.set_guards(Guards::new(&pipeline).safe_values(0, Some(pose))?)?;
///
/// let mut targets = [0f32; 3];
/// robot.trip();
/// robot.read(0, &mut targets)?;
/// assert_eq!(targets, [-1.0, 0.5, 0.25]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Values<'a> {
    /// One number for all of them.
    All(f64),
    /// In the port's order: one for each element, or one for each place along the last axis.
    Each(&'a [f64]),
    /// One for each of the robot's names, which are matched as in a [`Mapping`](crate::Mapping).
    Named(&'a [&'a str], &'a [f64]),
}

impl Values<'_> {
    /// One number for each of the port's elements.
    pub(super) fn spread(self, port: &Port) -> Result<Vec<Real>> {
        let count = port.element_count();
        let spread: Vec<f64> = match self {
            Self::All(value) => vec![value; count],
            Self::Each(values) => {
                let (given, row) = (values.len(), port.shape.last().copied().unwrap_or(1));
                ensure!(
                    given == count || given == row,
                    TensorMismatch,
                    "shape {:?} does not take {given} values",
                    port.shape
                );
                values.iter().copied().cycle().take(count).collect()
            }
            Self::Named(names, values) => {
                ensure!(
                    names.len() == values.len(),
                    InvalidArgument,
                    "{} names for {} values",
                    names.len(),
                    values.len()
                );
                let order = orders(port, names)?.swap_remove(0);
                let stride: usize = port.shape[order.axis + 1..].iter().product();
                (0..count).map(|element| values[order.positions[element / stride % order.positions.len()]]).collect()
            }
        };
        ensure!(!spread.iter().any(|value| value.is_nan()), InvalidArgument, "one of the values is NaN");
        Ok(spread.into_iter().map(Real).collect())
    }

    /// The same, for numbers that will leave through the port.
    pub(super) fn spread_finite(self, port: &Port) -> Result<Vec<Real>> {
        let values = self.spread(port)?;
        for &Real(value) in &values {
            let mut bytes = [0; 8];
            port.dtype.put(&mut bytes, 0, value);
            let stored = port.dtype.get(&bytes, 0);
            let fits = stored.is_finite() && (port.dtype.is_float() || stored == value);
            ensure!(fits, InvalidArgument, "{value} is not a finite {}", port.dtype);
        }
        Ok(values)
    }
}

/// Each element's lowest and highest value, rounded inwards to the port's type.
pub(super) fn limits(port: &Port, lowest: Values<'_>, highest: Values<'_>) -> Result<Vec<[Real; 2]>> {
    let narrow = |(element, (Real(low), Real(high))): (usize, (Real, Real))| {
        let bounds = [port.dtype.round_inwards(low, false), port.dtype.round_inwards(high, true)];
        ensure!(
            bounds[0] <= bounds[1] && low != f64::INFINITY && high != f64::NEG_INFINITY,
            InvalidArgument,
            "{}: no finite {} lies between the limits {low} and {high}",
            element_label(port, element),
            port.dtype
        );
        Ok(bounds.map(Real))
    };
    lowest.spread(port)?.into_iter().zip(highest.spread(port)?).enumerate().map(narrow).collect()
}

/// The most pairs of limits that an input has. A GPU keeps room for them, and a recording holds them in each snapshot.
pub(crate) const MOST_INPUT_LIMITS: usize = 4096;

/// [`limits`], for as few of the last axes as it takes before they repeat.
pub(super) fn repeating_limits(port: &Port, lowest: Values<'_>, highest: Values<'_>) -> Result<Vec<[Real; 2]>> {
    let all = limits(port, lowest, highest)?;
    let mut spans =
        (0..=port.shape.len()).rev().map(|axis| port.shape[axis..].iter().product::<usize>().min(all.len()));
    let span = spans.find(|&span| all[span..] == all[..all.len() - span]).unwrap_or(all.len());
    ensure!(
        span <= MOST_INPUT_LIMITS,
        LimitExceeded,
        "its limits differ over {span} elements, and {MOST_INPUT_LIMITS} is the most; give one for all, or for each \
         place along the last axis"
    );
    Ok(all[..span].to_vec())
}

/// For each of an output's elements, the element of an input that has its name. Every row of a chunk gets the same.
/// Where neither port has names, they go in order.
pub(super) fn matching_elements(output: &Port, input: &Port) -> Result<Vec<usize>> {
    let named_axis = |port: &Port| port.axes.iter().rposition(|axis| !axis.names.is_empty());
    let (name, rows) = (&input.name, Rows::of(output));
    ensure!(
        Rows::of(input).is_none(),
        InvalidArgument,
        "input '{name}' holds several instants; choose one that does not"
    );
    let row = rows.map_or_else(|| output.clone(), |rows| rows.one_of(output));
    let around =
        |port: &Port, axis: usize| [&port.shape[..axis], &port.shape[axis + 1..]].map(|it| it.iter().product());
    let unlike = || format!("input '{name}' has shape {:?}, which does not match {:?}", input.shape, row.shape);
    let in_row: Vec<usize> = match (named_axis(&row), named_axis(input)) {
        (None, None) => {
            ensure!(row.element_count() == input.element_count(), TensorMismatch, "{}", unlike());
            (0..row.element_count()).collect()
        }
        (Some(_), Some(axis)) => {
            let order = orders(&row, &input.axes[axis].names)?.swap_remove(0);
            let ([outer, inner], length): ([usize; 2], _) = (around(input, axis), input.shape[axis]);
            ensure!(
                around(&row, order.axis) == [outer, inner] && order.length == length,
                TensorMismatch,
                "{}",
                unlike()
            );
            let starts = (0..outer).flat_map(|line| order.positions.iter().map(move |at| (line * length + at) * inner));
            starts.flat_map(|start| start..start + inner).collect()
        }
        _ => bail!(NotFound, "of it and input '{name}', only one names its elements; name both, or give a pose"),
    };
    let (count, stride) = rows.map_or((1, 1), |rows| (rows.count, rows.stride));
    Ok((0..output.element_count()).map(|at| in_row[at / (stride * count) * stride + at % stride]).collect())
}
