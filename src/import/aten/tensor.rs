//! Torch's mutable tensors, over the graph's immutable values: a write shows through every view of its storage.

use std::cell::RefCell;
use std::rc::Rc;

use super::Layout;
use crate::error::Result;
use crate::graph::Value;
use crate::sorting;

struct Storage {
    value: Value,
    writes: usize,
}

/// A clone is the same tensor, as a second name for it is in Python.
#[derive(Clone)]
pub(crate) struct Tensor(Rc<RefCell<View>>);

#[derive(Clone)]
struct View {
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
        Self(Rc::new(RefCell::new(View { storage, positions: None, value, writes: 0 })))
    }

    /// A view's own positions come from taking the same view of these.
    pub fn positions(&self) -> Result<Value> {
        let View { positions, value, .. } = &*self.0.borrow();
        positions.clone().map_or_else(|| value.graph.positions(value.len(), 1)?.reshape(value.shape()), Ok)
    }

    /// Another tensor in the same storage, which now holds `value`.
    pub fn view(&self, value: Value, positions: Value) -> Self {
        let storage = self.0.borrow().storage.clone();
        let writes = storage.borrow().writes;
        Self(Rc::new(RefCell::new(View { storage, positions: Some(positions), value, writes })))
    }

    /// A new tensor whose axes lie in memory in the order of this one's, as torch lays out an elementwise result.
    /// That decides whether a later `reshape` is a view.
    pub fn alike(&self, value: Value) -> Result<Self> {
        let Layout { shape, strides, .. } = self.layout();
        let mut order: Vec<usize> = (0..shape.len()).collect();
        sorting::sort_by_key(&mut order, |&axis| std::cmp::Reverse(strides[axis]));
        if shape != value.shape() || strides.contains(&0) || order.is_sorted() {
            return Ok(Self::new(value));
        }
        let storage = Self::new(value.permute(&order)?);
        let mut inverse: Vec<usize> = (0..shape.len()).collect();
        sorting::sort_by_key(&mut inverse, |&axis| order[axis]);
        Ok(storage.view(value, storage.positions()?.permute(&inverse)?))
    }

    /// How torch would have it in its storage.
    pub fn layout(&self) -> Layout {
        let View { positions, value, .. } = &*self.0.borrow();
        let shape = value.shape().to_vec();
        let packed = || ((0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect(), 0);
        let (strides, offset) = positions.as_ref().map_or_else(packed, Value::strides_and_offset);
        Layout { shape, strides, offset }
    }

    /// Makes this another tensor under all its names, as `unsqueeze_` does.
    pub fn rebind(&self, other: &Self) {
        let view = other.0.borrow().clone();
        *self.0.borrow_mut() = view;
    }

    pub fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    pub fn was_written(&self) -> bool {
        self.0.borrow().storage.borrow().writes > 0
    }

    pub fn read(&self) -> Result<Value> {
        let view = &mut *self.0.borrow_mut();
        let storage = view.storage.borrow();
        if view.writes != storage.writes {
            view.value = match &view.positions {
                Some(positions) => storage.value.flatten()?.take(0, positions)?,
                None => storage.value.clone(),
            };
            view.writes = storage.writes;
        }
        Ok(view.value.clone())
    }

    pub fn write(&self, value: &Value) -> Result<()> {
        let view = &mut *self.0.borrow_mut();
        let storage = &mut *view.storage.borrow_mut();
        view.value = value.cast(view.value.dtype)?.broadcast_to(view.value.shape())?;
        storage.value = match &view.positions {
            Some(positions) => {
                let tuples = positions.unsqueeze(positions.rank())?;
                storage.value.flatten()?.scatter(0, &tuples, &view.value, None)?.reshape(storage.value.shape())?
            }
            None => view.value.clone(),
        };
        storage.writes += 1;
        view.writes = storage.writes;
        Ok(())
    }
}
