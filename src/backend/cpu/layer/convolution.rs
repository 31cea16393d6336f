//! Convolutions. The usual one is a product whose left rows are the windows, read where they lie.

use std::ops::Range;

use super::{windows, winograd};
use crate::backend::cpu::epilogue::Output;
use crate::backend::cpu::isa::Kernel;
use crate::backend::cpu::memory::{Address, Frame, Linker};
use crate::backend::cpu::pass::Pass;
use crate::backend::cpu::product::{Left, ManyRows, Packing, Shape};
use crate::backend::cpu::vector::Vector;
use crate::graph::{Axis, Convolution, Epilogue, Windowed};
use crate::plan::Place;

pub(super) fn passes(
    convolution: &Convolution,
    from: Place,
    epilogue: &Epilogue<Place>,
    to: usize,
    linker: &mut Linker,
    packing: &mut Packing,
) -> Vec<Pass> {
    let Convolution { mut input, ref weights } = *convolution;
    let mut at = linker.read(from, Axis::reach(&input.axes()) * size_of::<f32>());
    let places = input.places();
    let len = places.iter().product::<usize>() * convolution.features();
    if (weights.depth[2].len, weights.columns.len) == (1, 1) && input.channels.stride <= 1 {
        let output = Output::new(epilogue, None, to, len, linker);
        return vec![windows::depthwise(convolution, at, output, linker)];
    }
    if let Some(size) = winograd::best_size(convolution, linker.isa) {
        let output = Output::new(epilogue, None, to, len, linker);
        return vec![winograd::pass(convolution, size, at, output, linker, packing)];
    }

    let mut passes = Vec::new();
    if input.windows.iter().any(|window| window.before + window.after > 0) {
        let padding = Padding::new(input, at, linker);
        (input, at) = (padding.padded, padding.to);
        let (rows, len) = (Axis::count(&padding.lines(&input)), Axis::count(&input.axes()));
        passes.push(Pass::new(padding, linker.isa, rows, len / 2));
    }
    let ([down, across], channels) = (input.windows, weights.depth[2].len);
    let left = Left {
        at,
        matrices: Axis::new(weights.matrices.len, channels * input.channels.stride),
        rows: [
            input.batch,
            Axis::new(places[1], down.step * input.rows.stride),
            Axis::new(places[2], across.step * input.columns.stride),
        ],
        depth: [
            Axis::new(down.taps, down.dilation * input.rows.stride),
            Axis::new(across.taps, across.dilation * input.columns.stride),
            Axis::new(channels, input.channels.stride),
        ],
    };
    let right = packing.pack(weights, Shape::Tiles, linker);
    let output = Output::new(epilogue, weights.factors(), to, len, linker);
    passes.push(ManyRows::pass(left, right, output, true, linker));
    passes
}

/// Copies images into a frame of zeros, keeping their channels where they are: last, or as planes. An item is a row.
struct Padding {
    from: Address,
    input: Windowed,
    to: Address,
    /// Its windows need no padding.
    padded: Windowed,
    is_planar: bool,
}

impl Padding {
    fn new(input: Windowed, from: Address, linker: &mut Linker) -> Self {
        let ([down, across], channels) = (input.windows, input.channels.len);
        let (height, width) =
            (down.before + input.rows.len + down.after, across.before + input.columns.len + across.after);
        let is_planar = input.channels.stride > 1;
        let (pixel, image) = (if is_planar { 1 } else { channels }, height * width * channels);
        let padded = Windowed {
            batch: Axis::new(input.batch.len, image),
            rows: Axis::new(height, width * pixel),
            columns: Axis { len: width, stride: pixel },
            channels: Axis::new(channels, if is_planar { height * width } else { 1 }),
            windows: input.windows.map(|window| crate::graph::Window { before: 0, after: 0, ..window }),
        };
        Self { from, input, to: linker.temporary(input.batch.len * image * size_of::<f32>()), padded, is_planar }
    }

    /// The axes that the rows of either side lie along.
    fn lines(&self, side: &Windowed) -> [Axis; 3] {
        [side.batch, if self.is_planar { side.channels } else { Axis::ONE }, side.rows]
    }
}

impl Kernel for Padding {
    type Arguments = Self;

    #[inline(always)]
    unsafe fn run<S: Vector>(_: S, this: &Self, frame: &Frame, items: Range<usize>) -> bool {
        let Windowed { columns, windows: [down, across], .. } = this.input;
        let ([batch, planes, rows], pixel) = (this.lines(&this.input), this.padded.columns.stride);
        let (height, width) = (this.padded.rows.len, this.padded.columns.len * pixel);
        for item in items {
            let (image, row) = (item / height, (item % height).wrapping_sub(down.before));
            // SAFETY: the padded rows lie end to end, and what is read is a row of the input.
            unsafe {
                let to = std::slice::from_raw_parts_mut(frame.at::<f32>(this.to).add(item * width), width);
                if row >= rows.len {
                    to.fill(0.0);
                    continue;
                }
                let start = image / planes.len * batch.stride + image % planes.len * planes.stride + row * rows.stride;
                let (before, rest) = to.split_at_mut(across.before * pixel);
                let (inside, after) = rest.split_at_mut(columns.len * pixel);
                before.fill(0.0);
                after.fill(0.0);
                let from = frame.at::<f32>(this.from).add(start);
                let step = if this.is_planar { 0 } else { this.input.channels.stride };
                if columns.stride == pixel && (step == 1 || pixel == 1) {
                    from.copy_to_nonoverlapping(inside.as_mut_ptr(), inside.len());
                    continue;
                }
                for (column, to) in inside.chunks_exact_mut(pixel).enumerate() {
                    for (channel, to) in to.iter_mut().enumerate() {
                        *to = *from.add(column * columns.stride + channel * step);
                    }
                }
            }
        }
        true
    }
}
