//! The guards on one input, on its way in. `kernels/screening.cuh` does the same on a GPU, number for number.

use super::fault::{Breach, Cause};
use super::guards::{Action, Guard, InputGuards, Real, Rotation};
use crate::tensor::{DType, Scalar, with_scalar};

/// Clamps an input in place, and returns how many values it changed. `last` holds the last good ones, if any.
pub(super) fn screen(
    guards: &InputGuards,
    dtype: DType,
    values: &mut [u8],
    last: Option<&[u8]>,
) -> Result<u64, Breach> {
    let mut clamps = 0;
    if guards.non_finite != Action::Off && !dtype.all_finite(values) {
        clamps += replace_non_finite(dtype, values, last, Cause::NonFiniteInput, guards.non_finite)?;
    }
    if let Some(limits) = &guards.limits {
        clamps += with_scalar!(dtype, T => limit::<T>(limits, values))?;
    }
    if let Some(rotation) = guards.rotation.as_ref().filter(|_| guards.unit_length.is_some() || guards.tilt.is_some()) {
        for start in rotation.starts(values.len() / dtype.size()) {
            clamps += screen_rotation(guards, rotation, start, dtype, values, last)?;
        }
    }
    Ok(clamps)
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
    let (size, mut count) = (dtype.size(), 0);
    for (element, value) in values.chunks_exact_mut(size).enumerate().filter(|(_, value)| !dtype.all_finite(value)) {
        match last.map(|last| &last[element * size..][..size]) {
            Some(last) if action == Action::Clamp && dtype.all_finite(last) => value.copy_from_slice(last),
            _ => return Err(Breach::new(cause, action).element(element, dtype.get(value, 0))),
        }
        count += 1;
    }
    Ok(count)
}

fn limit<T: Scalar>(limits: &Guard<Vec<[Real; 2]>>, values: &mut [u8]) -> Result<u64, Breach> {
    let mut count = 0;
    let pairs = values.chunks_exact_mut(size_of::<T>()).zip(limits.bound.iter().cycle());
    for (element, (bytes, &[Real(low), Real(high)])) in pairs.enumerate() {
        // NaN passes: it has a guard of its own.
        let value = T::read(bytes).to_f64();
        if value < low || value > high {
            if limits.action != Action::Clamp {
                return Err(Breach::new(Cause::InputLimit, limits.action).element(element, value));
            }
            bytes.copy_from_slice(bytemuck::bytes_of(&T::from_f64(value.max(low).min(high))));
            count += 1;
        }
    }
    Ok(count)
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
    let components @ [x, y, z, w] = read(values);
    let square = x * x + y * y + z * z + w * w;
    let length = square.sqrt();
    let cosine = if rotation.components.len() == 4 { 1.0 - 2.0 * (x * x + y * y) / square } else { -z / length };

    let not_unit = guards.unit_length.filter(|guard| length.is_nan() || (length - 1.0).abs() > guard.bound.0);
    let tilted = guards.tilt.filter(|guard| cosine.is_nan() || cosine < guard.bound.0);
    let can_normalise = |guard: &Guard<Real>| guard.action == Action::Clamp && length > 0.0 && length.is_finite();
    let fall_back = |breach: Breach, action: Action| {
        let last = last.map(read).filter(|last| action == Action::Clamp && last.iter().all(|it| it.is_finite()));
        last.ok_or(breach)
    };
    let mended = match (not_unit, tilted) {
        (None, None) => return Ok(0),
        (Some(guard), _) if !can_normalise(&guard) => {
            fall_back(Breach::new(Cause::NotUnitLength, guard.action).element(start, length), guard.action)?
        }
        (_, Some(guard)) => {
            fall_back(Breach::new(Cause::Tilt, guard.action).element(start, 0.0).tilt(cosine), guard.action)?
        }
        (Some(_), None) => components.map(|component| component / length),
    };
    elements().zip(mended).for_each(|(element, value)| dtype.put(values, element, value));
    Ok(rotation.components.len() as u64)
}
