//! Python numbers that come from tensors, and the assertions that export adds about them.

use super::Lowering::{One, Several};
use super::{Call, Table};
use crate::error::{Result, ensure};
use crate::graph::Value;
use crate::tensor::{Bool, DType};

pub(super) const TABLE: Table = &[
    ("item _local_scalar_dense", One(|call| call.input()?.reshape(&[]))),
    ("sym_size", One(|call| count(call, call.input()?.shape()[call.input()?.axis(call.int("dim", 0)?)?]))),
    ("sym_numel", One(|call| count(call, call.input()?.len()))),
    ("torch.sym_int torch.sym_float math.trunc _operator.pos", One(|call| call.value(0, call.dtype))),
    ("_assert_scalar _assert_async", Several(assert)),
    (
        "_assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size",
        Several(|call| {
            call.ignore(&["a", "size", "stride", "min", "max"]);
            Ok(Vec::new())
        }),
    ),
];

fn count(call: &Call, count: usize) -> Result<Value> {
    call.graph.literal(DType::I64, &[], &[count as u64])
}

/// Only what is known at load is checked. In a tick, an index out of range fails by itself.
fn assert(call: &Call) -> Result<Vec<Value>> {
    let (known, message) = (call.value(0, DType::Bool)?.constant()?, call.text("assert_msg", "no message")?);
    let fails = known.is_some_and(|known| known.contains(&Bool(0)));
    ensure!(!fails, InvalidFile, "its assertion fails ({message}); use the shapes that it was exported for");
    Ok(Vec::new())
}
