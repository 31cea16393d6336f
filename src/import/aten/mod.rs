//! Torch's operators and its mutable tensors, for PT2 and TorchScript alike.

mod call;
mod operators;
mod selection;
mod tensor;
mod types;

pub(super) use call::{Call, Item, Layout};
use operators::Lowering;
pub(super) use operators::{Operator, find};
pub(super) use selection::Selection;
pub(super) use tensor::Tensor;
pub(super) use types::element_type;

use crate::error::{Result, bail};
use crate::graph::Value;

/// The tensors behind a call's arguments, which it may write or make views of.
pub(super) struct Targets {
    /// The first argument: one tensor, or those of a list.
    pub first: Vec<Tensor>,
    pub out: Option<Tensor>,
    /// Views only need to know their storage in a program that writes in place.
    pub tracks_views: bool,
    /// Whether `reshape`, `contiguous` or `to` gave a view, if the file records that.
    pub was_view: Option<bool>,
}

impl Operator {
    /// Lowers a call, and returns its results in torch's types, each sharing the storage that it does in torch.
    pub fn apply(self, call: &Call, targets: Targets) -> Result<Vec<Tensor>> {
        let is_view = self.is_view();
        let values = self.lower(call, &if is_view { call.tensors(0)? } else { Vec::new() })?;
        // Only the first result is sure to be of the call's type. Of the others, positions and masks keep their own.
        let typed = values.iter().enumerate().map(|(nth, value)| match self.lowering {
            Lowering::ViewOfEach(_) => Ok(value.clone()),
            _ if nth == 0 || value.dtype.is_float() => value.cast(call.dtype),
            _ => Ok(value.clone()),
        });
        let values = typed.collect::<Result<Vec<_>>>()?;
        let is_copy_forced = matches!(self.lowering, Lowering::ViewOrCopy(_)) && call.flag("copy", false)?;
        call.check_all_understood()?;

        let in_place = targets.first.first().filter(|_| self.in_place && !is_view);
        if let (Some(target), [value]) = (targets.out.as_ref().or(in_place), &values[..]) {
            // Torch resizes an `out` that is empty.
            match target.read()?.len() {
                0 => target.rebind(&Tensor::new(value.clone())),
                _ => target.write(value)?,
            }
            return Ok(vec![target.clone()]);
        }
        if !targets.tracks_views {
            return Ok(values.into_iter().map(Tensor::new).collect());
        }
        if is_view && !self.copies && !is_copy_forced {
            let sources = targets.first.iter().map(Tensor::positions).collect::<Result<Vec<_>>>()?;
            let positions = self.lower(call, &sources)?;
            let is_shared = match self.lowering {
                Lowering::ViewOrCopy(_) => targets.was_view.unwrap_or_else(|| {
                    let keeps_strides = positions[0].node() == sources[0].node();
                    let is_enough = self.name != "contiguous" || sources[0].is_packed();
                    keeps_strides && is_enough && call.input().is_ok_and(|x| x.dtype == call.dtype)
                }),
                _ => true,
            };
            if is_shared {
                let views = values.into_iter().zip(positions).zip(targets.first.iter().cycle());
                let views: Vec<Tensor> =
                    views.map(|((value, positions), source)| source.view(value, positions)).collect();
                if let (true, [target], [view]) = (self.in_place, &targets.first[..], &views[..]) {
                    target.rebind(view);
                }
                return Ok(views);
            }
        }
        let like = targets.first.first().filter(|_| self.keeps_layout);
        values.into_iter().map(|value| like.map_or(Ok(Tensor::new(value.clone())), |like| like.alike(value))).collect()
    }

    fn is_view(self) -> bool {
        !matches!(self.lowering, Lowering::One(_) | Lowering::Several(_))
    }

    fn lower(self, call: &Call, sources: &[Value]) -> Result<Vec<Value>> {
        match (self.lowering, sources) {
            (Lowering::One(lower), _) => Ok(vec![lower(call)?]),
            (Lowering::Several(lower), _) => lower(call),
            (Lowering::View(lower) | Lowering::ViewOrCopy(lower), [source]) => Ok(vec![lower(call, source)?]),
            (Lowering::Pieces(lower), [source]) => lower(call, source),
            (Lowering::ViewOfEach(lower), _) => lower(call, sources),
            _ => bail!(Unsupported, "it is not supported on a list of tensors"),
        }
    }
}
