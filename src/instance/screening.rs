//! The guards on one input, on its way in. `kernels/screening.cuh` does the same on a GPU, number for number.

use super::fault::{Breach, Cause};
use super::guards::{Action, Guard, InputGuards, Real, Rotation};
use crate::tensor::{DType, Scalar, with_scalar};

/// Clamps an input in place, and returns how many values it changed. `last` holds the last good ones, if any.
///
/// A value that one guard refuses is not judged by the next. The others are, so that a skip hides no fault.
pub(super) fn screen(
    guards: &InputGuards,
    dtype: DType,
    values: &mut [u8],
    last: Option<&[u8]>,
) -> Result<u64, Breach> {
    let (mut clamps, mut gravest) = (0, None);
    let mut note = |result: Result<u64, Breach>| match result {
        Ok(count) => clamps += count,
        Err(breach) => breach.keep_gravest(&mut gravest),
    };
    if guards.non_finite != Action::Off && !dtype.all_finite(values) {
        note(replace_non_finite(dtype, values, last, Cause::NonFiniteInput, guards.non_finite));
    }
    if let Some(limits) = &guards.limits {
        note(with_scalar!(dtype, T => limit::<T>(guards, limits, values)));
    }
    if let Some(rotation) = guards.rotation.as_ref().filter(|_| guards.unit_length.is_some() || guards.tilt.is_some()) {
        for start in rotation.starts(values.len() / dtype.size()) {
            note(screen_rotation(guards, rotation, start, dtype, values, last));
        }
    }
    gravest.map_or(Ok(clamps), Err)
}

fn is_refused_as_non_finite(guards: &InputGuards, value: f64) -> bool {
    guards.non_finite != Action::Off && !value.is_finite()
}

fn is_outside(limits: &Guard<Vec<[Real; 2]>>, element: usize, value: f64) -> bool {
    let [Real(low), Real(high)] = limits.bound[element % limits.bound.len()];
    value < low || value > high
}

#[cold]
pub(super) fn first_non_finite(dtype: DType, values: &[u8], cause: Cause, action: Action) -> Breach {
    let element = dtype.non_finite(values).next().unwrap_or_default();
    Breach::new(cause, action).element(element, dtype.get(values, element))
}

/// Replaces non-finite values with the last good ones and counts them, if the action and the past allow it.
#[cold]
pub(super) fn replace_non_finite(
    dtype: DType,
    values: &mut [u8],
    last: Option<&[u8]>,
    cause: Cause,
    action: Action,
) -> Result<u64, Breach> {
    let (size, mut count, mut first) = (dtype.size(), 0, None);
    for (element, value) in values.chunks_exact_mut(size).enumerate().filter(|(_, value)| !dtype.all_finite(value)) {
        match last.map(|last| &last[element * size..][..size]) {
            Some(last) if action == Action::Clamp && dtype.all_finite(last) => value.copy_from_slice(last),
            _ => Breach::new(cause, action).element(element, dtype.get(value, 0)).keep_gravest(&mut first),
        }
        count += 1;
    }
    first.map_or(Ok(count), Err)
}

fn limit<T: Scalar>(guards: &InputGuards, limits: &Guard<Vec<[Real; 2]>>, values: &mut [u8]) -> Result<u64, Breach> {
    let mut count = 0;
    let pairs = values.chunks_exact_mut(size_of::<T>()).zip(limits.bound.iter().cycle());
    for (element, (bytes, &[Real(low), Real(high)])) in pairs.enumerate() {
        // NaN passes: it has a guard of its own.
        let value = T::read(bytes).to_f64();
        if (value < low || value > high) && !is_refused_as_non_finite(guards, value) {
            if limits.action != Action::Clamp {
                return Err(Breach::new(Cause::InputLimit, limits.action).element(element, value));
            }
            bytes.copy_from_slice(bytemuck::bytes_of(&T::from_f64(value.max(low).min(high))));
            count += 1;
        }
    }
    Ok(count)
}

/// A rotation's length and the cosine of its tilt, each with the guard that it breaks, if any.
struct Attitude {
    length: f64,
    not_unit: Option<Action>,
    cosine: f64,
    tilted: Option<Action>,
}

impl Attitude {
    fn of(guards: &InputGuards, rotation: &Rotation, [x, y, z, w]: [f64; 4]) -> Self {
        let square = x * x + y * y + z * z + w * w;
        let length = square.sqrt();
        let cosine = if rotation.components.len() == 4 { 1.0 - 2.0 * (x * x + y * y) / square } else { -z / length };
        let not_unit = guards.unit_length.filter(|guard| length.is_nan() || (length - 1.0).abs() > guard.bound.0);
        let tilted = guards.tilt.filter(|guard| cosine.is_nan() || cosine < guard.bound.0);
        Self { length, not_unit: not_unit.map(|guard| guard.action), cosine, tilted: tilted.map(|guard| guard.action) }
    }

    fn passes(&self) -> bool {
        self.length.is_finite() && self.not_unit.is_none() && self.tilted.is_none()
    }
}

fn screen_rotation(
    guards: &InputGuards,
    rotation: &Rotation,
    start: usize,
    dtype: DType,
    values: &mut [u8],
    last: Option<&[u8]>,
) -> Result<u64, Breach> {
    let elements = || rotation.components.iter().map(|place| start + place * rotation.stride);
    let read = |bytes: &[u8]| {
        let mut components = [0.0; 4];
        components.iter_mut().zip(elements()).for_each(|(component, at)| *component = dtype.get(bytes, at));
        components
    };
    let components = read(values);
    let Attitude { length, not_unit, cosine, tilted } = Attitude::of(guards, rotation, components);
    let is_refused = |(element, value): (usize, f64)| {
        is_refused_as_non_finite(guards, value)
            || guards.limits.as_ref().is_some_and(|limits| is_outside(limits, element, value))
    };
    if (not_unit, tilted) == (None, None) || elements().zip(components).any(is_refused) {
        return Ok(0);
    }
    // The last rotation may have passed under other guards.
    let fall_back = |breach: Breach, action: Action| {
        let last = last.map(read).filter(|&last| Attitude::of(guards, rotation, last).passes());
        last.filter(|_| action == Action::Clamp).ok_or(breach)
    };
    let mended = match (not_unit, tilted) {
        (Some(action), _) if !(action == Action::Clamp && length > 0.0 && length.is_finite()) => {
            fall_back(Breach::new(Cause::NotUnitLength, action).element(start, length), action)?
        }
        (_, Some(action)) => fall_back(Breach::new(Cause::Tilt, action).element(start, 0.0).tilt(cosine), action)?,
        (_, None) => components.map(|component| component / length),
    };
    elements().zip(mended).for_each(|(element, value)| dtype.put(values, element, value));
    Ok(rotation.components.len() as u64)
}
