//! Torch's mutable tensors, over the graph's immutable values: a write shows through every view of its storage.

use std::cell::RefCell;
use std::rc::Rc;

use crate::error::Result;
use crate::graph::Value;

struct Storage {
    value: Value,
    writes: usize,
}

#[derive(Clone)]
pub(super) struct Tensor {
    storage: Rc<RefCell<Storage>>,
    /// Where each element lies in the flattened storage. Absent for the tensor that made the storage.
    positions: Option<Value>,
    /// What it held when its storage had been written `writes` times.
    value: Value,
    writes: usize,
}

impl Tensor {
    pub fn new(value: Value) -> Self {
        let storage = Rc::new(RefCell::new(Storage { value: value.clone(), writes: 0 }));
        Self { storage, positions: None, value, writes: 0 }
    }

    /// A view's own positions come from taking the same view of these.
    pub fn positions(&self) -> Result<Value> {
        match &self.positions {
            Some(positions) => Ok(positions.clone()),
            None => self.value.graph.positions(self.value.len(), 1)?.reshape(self.value.shape()),
        }
    }

    /// Another tensor in the same storage, which now holds `value`.
    pub fn view(&self, value: Value, positions: Value) -> Self {
        Self { storage: self.storage.clone(), positions: Some(positions), value, writes: self.storage.borrow().writes }
    }

    pub fn was_written(&self) -> bool {
        self.storage.borrow().writes > 0
    }

    pub fn read(&mut self) -> Result<Value> {
        let storage = self.storage.borrow();
        if self.writes != storage.writes {
            self.value = match &self.positions {
                Some(positions) => storage.value.flatten()?.take(0, positions)?,
                None => storage.value.clone(),
            };
            self.writes = storage.writes;
        }
        Ok(self.value.clone())
    }

    pub fn write(&mut self, value: &Value) -> Result<()> {
        let storage = &mut *self.storage.borrow_mut();
        self.value = value.cast(self.value.dtype)?.broadcast_to(self.value.shape())?;
        storage.value = match &self.positions {
            Some(positions) => {
                let tuples = positions.unsqueeze(positions.rank())?;
                storage.value.flatten()?.scatter(0, &tuples, &self.value, None)?.reshape(storage.value.shape())?
            }
            None => self.value.clone(),
        };
        storage.writes += 1;
        self.writes = storage.writes;
        Ok(())
    }
}
