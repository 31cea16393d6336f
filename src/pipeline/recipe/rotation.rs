//! Rotation matrices, from quaternions in the order w, x, y, z.

use super::{Steps, vector};
use crate::error::Result;
use crate::graph::{Binary, Unary, Value, ops};

/// The entries of a quaternion's matrix that are asked for by row and column, each times a sign.
fn entries(quaternion: &Value, wanted: &[(usize, usize)], sign: f64) -> Result<Value> {
    // Each entry is 0 or 1, plus or minus twice two products of components.
    let products = |&(row, column): &(usize, usize)| {
        let (next, last) = ((row + 1) % 3, (row + 2) % 3);
        match (column + 3 - row) % 3 {
            0 => [(next + 1, next + 1, -2.0), (last + 1, last + 1, -2.0)],
            1 => [(row + 1, column + 1, 2.0), (0, last + 1, -2.0)],
            _ => [(row + 1, column + 1, 2.0), (0, next + 1, 2.0)],
        }
    };
    let all: Vec<(usize, usize, f64)> = (0..2).flat_map(|nth| wanted.iter().map(move |at| products(at)[nth])).collect();
    let components: Vec<usize> =
        all.iter().map(|product| product.0).chain(all.iter().map(|product| product.1)).collect();
    let factors = quaternion.flatten()?.take_known(0, components.into_iter())?.split(0, &[all.len(); 2])?;
    let weights: Vec<f64> = all.iter().map(|product| product.2 * sign).collect();
    let halves = factors[0].mul(&factors[1])?.scaled(&weights)?.split(0, &[wanted.len(); 2])?;
    let diagonal: Vec<f64> = wanted.iter().map(|(row, column)| if row == column { sign } else { 0.0 }).collect();
    halves[0].add(&halves[1])?.shifted(&diagonal)
}

/// The direction of gravity in the body's frame.
pub(super) fn gravity(quaternion: &Value) -> Result<Value> {
    entries(quaternion, &[(2, 0), (2, 1), (2, 2)], -1.0)
}

pub(super) fn matrix(quaternion: &Value) -> Result<Value> {
    entries(quaternion, &(0..9).map(|nth| (nth / 3, nth % 3)).collect::<Vec<_>>(), 1.0)?.reshape(&[3, 3])
}

/// The angle about the vertical that turns the heading of `from` into that of `to`.
pub(super) fn yaw_between(from: &Value, to: &Value) -> Result<Value> {
    let forwards = ops::stack(&[to.at(1, 0)?, from.at(1, 0)?], 1)?;
    let yaws = forwards.at(0, 1)?.binary(Binary::Atan2, &forwards.at(0, 0)?)?;
    yaws.at(0, 0)?.sub(&yaws.at(0, 1)?)
}

/// The matrix that turns by an angle about the vertical.
pub(super) fn about_vertical(angle: &Value) -> Result<Value> {
    let (cos, sin) = (angle.unary(Unary::Cos)?, angle.unary(Unary::Sin)?);
    let parts = [ops::stack(&[cos, sin.unary(Unary::Neg)?, sin], 0)?, vector(&angle.graph, &[0.0, 1.0])?];
    ops::concat(&parts, 0)?.take_known(0, [0, 1, 3, 2, 0, 3, 3, 3, 4].into_iter())?.reshape(&[3, 3])
}
