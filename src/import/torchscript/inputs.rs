//! The inputs of `forward`. An archive states neither their types nor their shapes.

use indexmap::IndexSet;

use super::ScriptModel;
use super::object::{Heap, Object};
use super::syntax::{Expression, Parameter};
use crate::error::{Result, bail};
use crate::graph::{Graph, Value};
use crate::import::aten::Tensor;
use crate::import::{DeclaredInput, Length};
use crate::tensor::DType;

/// How many widths are tried for an input.
const MOST_TRIALS: usize = 32;

impl ScriptModel {
    /// One for each tensor. Those of a tuple `state` are `state_0`, `state_1` and so on.
    pub(super) fn input_names(&self) -> Result<Vec<String>> {
        let names = self.required_parameters()?.into_iter().flat_map(|(name, tuple_len)| match tuple_len {
            Some(len) => (0..len).map(|nth| format!("{name}_{nth}")).collect(),
            None => vec![name.to_owned()],
        });
        Ok(names.collect())
    }

    pub(super) fn arguments(&self, heap: &mut Heap, inputs: &[Value]) -> Result<Vec<Object>> {
        let mut tensors = inputs.iter().map(|input| Object::Tensor(Tensor::new(input.clone())));
        let argument = |(_, tuple_len)| match tuple_len {
            Some(len) => heap.tuple(tensors.by_ref().take(len).collect(), None),
            None => tensors.next().unwrap_or(Object::None),
        };
        Ok(self.required_parameters()?.into_iter().map(argument).collect())
    }

    /// Each one's name, and its length if it is a tuple. A parameter that has a default keeps it.
    fn required_parameters(&self) -> Result<Vec<(&str, Option<usize>)>> {
        let is_named = |kind: &Expression, wanted: &str| matches!(kind, Expression::Name(name) if &**name == wanted);
        let mut required = Vec::new();
        for Parameter { name, annotation, .. } in
            self.forward()?.parameters.iter().skip(1).take_while(|own| own.default.is_none())
        {
            let tuple_len = match annotation {
                None => None,
                Some(kind) if is_named(kind, "Tensor") => None,
                Some(Expression::Index(outer, parts))
                    if parts.iter().all(|part| is_named(part, "Tensor")) && !is_named(outer, "List") =>
                {
                    is_named(outer, "Tuple").then_some(parts.len())
                }
                _ => bail!(
                    Unsupported,
                    "the argument '{name}' of `forward` is neither a tensor nor a tuple of tensors; give it a default, \
                     or wrap the module in one that takes tensors"
                ),
            };
            required.push((&**name, tuple_len));
        }
        Ok(required)
    }

    /// The shape that the first layer's weights allow a lone input, or else those that the module was traced with.
    pub(super) fn infer_inputs(&self, graph: &Graph) -> Result<Vec<DeclaredInput>> {
        let names = self.input_names()?;
        let examples = Some(&self.examples).filter(|examples| examples.len() == names.len());
        let by_weights = match (
            names.len(),
            examples.map_or(DType::F32, |examples| examples.first().map_or(DType::F32, |first| first.0)),
        ) {
            (1, dtype) => self.shape_by_weights(graph, dtype),
            _ => None,
        };
        let declare = |(nth, name): (usize, String)| {
            let example = examples.map(|examples| &examples[nth]);
            let traced = example.map(|(_, shape)| shape.iter().copied().map(Length::Fixed).collect());
            DeclaredInput { name, dtype: example.map(|example| example.0), shape: by_weights.clone().or(traced) }
        };
        Ok(names.into_iter().enumerate().map(declare).collect())
    }

    /// Tries the widths of the weights, and takes one that the module accepts while it refuses the next larger. A
    /// module that only takes slices of its input accepts any, and so has none.
    fn shape_by_weights(&self, graph: &Graph, dtype: DType) -> Option<Vec<Length>> {
        let accepts = |shape: &[usize]| {
            let graph = graph.scratch();
            let follow = || {
                let (mut interpreter, _) = self.start(&graph, &self.constant_storages(&graph)?)?;
                self.call(&mut interpreter, &[graph.input(dtype, shape)?])
            };
            follow().is_ok()
        };
        let matrices = || self.tensors.iter().filter(|tensor| tensor.shape.len() == 2);
        let widths: IndexSet<usize> =
            [1, 0].iter().flat_map(|&axis| matrices().map(move |own| own.shape[axis])).collect();
        let widths = || widths.iter().copied().filter(|&width| width > 1).take(MOST_TRIALS);
        let batched = widths().find(|&width| accepts(&[1, width]) && !accepts(&[1, width + 1]));
        match batched {
            Some(width) => Some(vec![Length::Symbolic("batch".into()), Length::Fixed(width)]),
            None => widths()
                .find(|&width| accepts(&[width]) && !accepts(&[width + 1]))
                .map(|width| vec![Length::Fixed(width)]),
        }
    }
}
