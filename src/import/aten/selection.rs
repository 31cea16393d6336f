//! `x[mask]` for a mask that the inputs decide, which has no fixed size and so is no tensor of the graph.
//!
//! LEAPP records `y[mask] = number` as `y.index_put([positions[mask].reshape(-1)], number)`. That much has a fixed
//! size, and is lowered here.

use super::Call;
use crate::error::{Result, ensure};
use crate::graph::{Binary, Value};
use crate::tensor::DType;

#[derive(Clone)]
pub(crate) struct Selection {
    /// Every element that could be selected, as a vector.
    candidates: Value,
    is_selected: Value,
    /// Its one varying length is the number of these that are true.
    counted: Value,
}

impl Selection {
    /// What a call of `index` selects, if it is such a case.
    pub fn of(call: &Call) -> Result<Option<Self>> {
        let Some(mask) = call.lone_mask()?.filter(|mask| !mask.is_constant()) else { return Ok(None) };
        let x = call.input()?;
        Ok(Some(Self {
            candidates: x.flatten()?,
            is_selected: mask.broadcast_to(x.shape())?.flatten()?,
            counted: mask,
        }))
    }

    pub fn flattened(&self) -> Self {
        Self { counted: self.is_selected.clone(), ..self.clone() }
    }

    pub fn varying_length(&self) -> Result<Value> {
        self.counted.flatten()?.cast(DType::I64)?.sum(&[0])?.reshape(&[])
    }

    /// `vector` with `number` at each position that is selected.
    pub fn fill(&self, vector: &Value, number: &Value) -> Result<Value> {
        let positions = self.candidates.constant::<i64>()?.filter(|_| vector.rank() == 1 && number.len() == 1);
        ensure!(positions.is_some(), Unsupported, "how many elements it writes depends on the inputs");
        let is_written = if positions.into_iter().flatten().eq(0..vector.len() as i64) {
            self.is_selected.clone()
        } else {
            let none = vector.graph.filled(DType::Bool, vector.shape(), 0)?;
            none.scatter(0, &self.candidates.unsqueeze(1)?, &self.is_selected, Some(Binary::Max))?
        };
        is_written.select(&number.reshape(&[])?.cast(vector.dtype)?, vector)
    }
}
