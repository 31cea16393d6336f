//! Views with any strides, as torch stores its tensors.

use super::fits;
use crate::error::Result;
use crate::graph::{Value, View};
use crate::limits;

impl Value {
    /// Where its elements lie in their node. It must not run backwards, as nothing of torch's does.
    pub fn strides_and_offset(&self) -> (Vec<usize>, usize) {
        (self.view.strides.iter().map(|stride| stride.unsigned_abs()).collect(), self.view.start.offset as usize)
    }

    /// A view of this value's elements, taken in order. They may be skipped or repeated.
    pub fn as_strided(&self, shape: &[usize], strides: &[usize], offset: usize) -> Result<Self> {
        fits!(shape.len() == strides.len(), "the shape {shape:?} does not go with the strides {strides:?}");
        if limits::element_count(shape)? == 0 {
            return self.graph.filled(self.dtype, shape, 0);
        }
        let reach = |last: usize, (len, stride): (&usize, &usize)| last.checked_add((len - 1).checked_mul(*stride)?);
        fits!(
            shape.iter().zip(strides).try_fold(offset, reach).is_some_and(|last| last < self.len()),
            "{shape:?} with strides {strides:?} from {offset} reaches past the {} elements that are stored",
            self.len()
        );
        let strides = shape.iter().zip(strides).map(|(&len, &stride)| if len > 1 { stride as isize } else { 0 });
        let start = self.source()?.advanced(offset as isize);
        Ok(self.with_view(View { start, shape: shape.to_vec(), strides: strides.collect() }))
    }
}
