//! Products of vectors and matrices.

use super::Lowering::One;
use super::elementwise::scaled;
use super::movement::rolled;
use super::views::moved;
use super::{Call, Table};
use crate::error::Result;
use crate::graph::Value;
use crate::graph::ops::{self, fits};

pub(super) const TABLE: Table = &[
    ("linear", One(|call| call.input()?.linear(call.tensor("weight")?, call.optional("bias")?))),
    ("matmul mm bmm mv dot vdot linalg_matmul", One(|call| call.operand(0)?.matmul(&call.operand(1)?))),
    ("addmm addmv baddbmm", One(add_product)),
    ("outer ger", One(|call| call.operand(0)?.unsqueeze(1)?.mul(&call.operand(1)?))),
    ("inner", One(inner)),
    ("tensordot", One(|call| contract(call, &call.ints("dims_self")?, &call.ints("dims_other")?))),
    ("einsum", One(einsum)),
    ("bilinear", One(bilinear)),
    ("linalg_vecdot", One(vector_dot)),
    ("linalg_cross", One(|call| cross(call, call.int("dim", -1)?))),
    (
        "cross",
        One(|call| {
            let first_of_three = call.input()?.shape().iter().position(|&len| len == 3);
            cross(call, call.int("dim", first_of_three.unwrap_or(0) as i64)?)
        }),
    ),
];

fn add_product(call: &Call) -> Result<Value> {
    let (term, product) = (call.operand(0)?, scaled(call, &call.operand(1)?.matmul(&call.operand(2)?)?, "alpha")?);
    // With a beta of zero, not even NaN gets through.
    if call.float("beta", 1.0)? == 0.0 { Ok(product) } else { product.add(&scaled(call, &term, "beta")?) }
}

fn inner(call: &Call) -> Result<Value> {
    let axes: &[i64] = if call.input()?.rank() == 0 || call.tensor(1)?.rank() == 0 { &[] } else { &[-1] };
    contract(call, axes, axes)
}

fn contract(call: &Call, left_axes: &[i64], right_axes: &[i64]) -> Result<Value> {
    // Each side as a matrix with the contracted axes as its rows, and the shape of its other axes.
    let matrix = |x: Value, axes: &[i64]| -> Result<(Value, Vec<usize>)> {
        let axes = axes.iter().map(|&axis| x.axis(axis)).collect::<Result<Vec<_>>>()?;
        fits!(axes.len() <= x.rank(), "{x} does not have {} axes to contract", axes.len());
        let x = moved(&x, &axes, &(0..axes.len()).collect::<Vec<_>>())?;
        let (contracted, kept) = x.shape().split_at(axes.len());
        Ok((x.reshape(&[contracted.iter().product(), kept.iter().product()])?, kept.to_vec()))
    };
    let ((left, rows), (right, columns)) =
        (matrix(call.operand(0)?, left_axes)?, matrix(call.operand(1)?, right_axes)?);
    left.transposed()?.matmul(&right)?.reshape(&[rows, columns].concat())
}

fn einsum(call: &Call) -> Result<Value> {
    call.ignore(&["path"]);
    let operands = call.tensors("tensors")?.iter().map(|x| x.cast(call.dtype)).collect::<Result<Vec<_>>>()?;
    ops::einsum(call.text("equation", "")?, &operands)
}

fn bilinear(call: &Call) -> Result<Value> {
    let operands = [call.operand("input1")?, call.operand("weight")?, call.operand("input2")?];
    ops::einsum("...i,oij,...j->...o", &operands)?.add_optional(call.optional("bias")?)
}

fn vector_dot(call: &Call) -> Result<Value> {
    let products = call.operand(0)?.mul(&call.operand(1)?)?;
    let axis = [products.axis(call.int("dim", -1)?)?];
    products.sum(&axis)?.squeeze(&axis)
}

fn cross(call: &Call, axis: i64) -> Result<Value> {
    let (x, y) = (call.operand(0)?, call.operand(1)?);
    let turned = |vectors: &Value, by: i64| {
        let axis = vectors.axis(axis)?;
        fits!(vectors.shape()[axis] == 3, "axis {axis} of {vectors} does not have 3 elements");
        rolled(vectors, axis, -by)
    };
    turned(&x, 1)?.mul(&turned(&y, 2)?)?.sub(&turned(&x, 2)?.mul(&turned(&y, 1)?)?)
}
