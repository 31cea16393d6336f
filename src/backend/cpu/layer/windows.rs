//! Depthwise convolution and pooling: each channel folds its own window. The lanes are channels.

use std::marker::PhantomData;
use std::ops::Range;

use crate::backend::cpu::epilogue::{Output, Patch};
use crate::backend::cpu::isa::{Entry, Kernel};
use crate::backend::cpu::memory::{Address, Frame, Linker};
use crate::backend::cpu::pass::Pass;
use crate::backend::cpu::vector::{Vector, load};
use crate::backend::cpu::vector_math::{BinaryVector, Max};
use crate::graph::{Axis, Convolution, Epilogue, Pooling, Windowed};
use crate::plan::Place;

/// The neighbours in a row that are computed together, sharing their loads. It divides the usual widths.
const PIXELS: usize = 7;

/// An item is a row of the result.
struct Arguments {
    input: Windowed,
    places: [usize; 3],
    from: Address,
    /// `[vectors of channels, taps, lanes]`.
    weights: Address,
    output: Output,
}

pub(super) fn depthwise(convolution: &Convolution, from: Address, output: Output, linker: &mut Linker) -> Pass {
    let Convolution { input, ref weights } = *convolution;
    let (lanes, taps, weights) = (linker.isa.lanes(), Axis::count(&weights.depth), weights.clone());
    let len = input.channels.len.next_multiple_of(lanes) * taps;
    linker.allow_for(&weights.data);
    let weights = linker.add_weights(len * size_of::<f32>(), move |to| {
        let to: &mut [f32] = bytemuck::cast_slice_mut(to);
        for (index, weight) in weights.to_f32().into_iter().enumerate() {
            let (channel, tap) = (index / taps, index % taps);
            to[(channel / lanes * taps + tap) * lanes + channel % lanes] = weight;
        }
    });
    let isa = linker.isa;
    let entry = match across(&input) {
        (3, 1) => isa.entry::<Windows<Weighted, 3, 1>>(),
        (3, 2) => isa.entry::<Windows<Weighted, 3, 2>>(),
        (5, 1) => isa.entry::<Windows<Weighted, 5, 1>>(),
        (5, 2) => isa.entry::<Windows<Weighted, 5, 2>>(),
        (7, 1) => isa.entry::<Windows<Weighted, 7, 1>>(),
        _ => isa.entry::<Windows<Weighted, 0, 0>>(),
    };
    pass(entry, Arguments { input, places: input.places(), from, weights, output }, linker)
}

pub(super) fn pooling(
    &Pooling { input, takes_largest }: &Pooling,
    from: Place,
    to: usize,
    linker: &mut Linker,
) -> Pass {
    let (isa, places) = (linker.isa, input.places());
    let entry = match (takes_largest, across(&input)) {
        (true, (2, 2)) => isa.entry::<Windows<Largest, 2, 2>>(),
        (true, (3, 2)) => isa.entry::<Windows<Largest, 3, 2>>(),
        (true, _) => isa.entry::<Windows<Largest, 0, 0>>(),
        (false, _) => isa.entry::<Windows<Sum, 0, 0>>(),
    };
    let from = linker.read(from, Axis::reach(&input.axes()) * size_of::<f32>());
    let output = Output::new(&Epilogue::NONE, None, to, places.iter().product::<usize>() * input.channels.len, linker);
    pass(entry, Arguments { input, places, from, weights: from, output }, linker)
}

/// The taps and the step along a row, or zeros if the taps lie apart.
fn across(&Windowed { windows: [_, across], .. }: &Windowed) -> (usize, usize) {
    if across.dilation == 1 { (across.taps, across.step) } else { (0, 0) }
}

fn pass(entry: Entry<Arguments>, arguments: Arguments, linker: &Linker) -> Pass {
    let ([batch, rows, columns], Windowed { channels, windows, .. }) = (arguments.places, arguments.input);
    assert!(channels.stride == 1 || channels.len == 1, "channels must be adjacent");
    let per_pixel = channels.len.div_ceil(linker.isa.lanes()).saturating_mul(windows[0].taps * windows[1].taps + 4);
    Pass::with_entry(entry, arguments, batch * rows, per_pixel.saturating_mul(batch * rows * columns))
}

trait Fold {
    const START: f32 = 0.0;
    const HAS_WEIGHTS: bool = false;

    fn add<S: Vector>(simd: S, total: S::f32s, x: S::f32s, weight: S::f32s) -> S::f32s;
}

struct Weighted;
struct Largest;
struct Sum;

impl Fold for Weighted {
    const HAS_WEIGHTS: bool = true;

    #[inline(always)]
    fn add<S: Vector>(simd: S, total: S::f32s, x: S::f32s, weight: S::f32s) -> S::f32s {
        simd.mul_add_e_f32s(x, weight, total)
    }
}

impl Fold for Largest {
    const START: f32 = f32::NEG_INFINITY;

    #[inline(always)]
    fn add<S: Vector>(simd: S, total: S::f32s, x: S::f32s, _: S::f32s) -> S::f32s {
        Max::apply(simd, total, x)
    }
}

impl Fold for Sum {
    #[inline(always)]
    fn add<S: Vector>(simd: S, total: S::f32s, x: S::f32s, _: S::f32s) -> S::f32s {
        simd.add_f32s(total, x)
    }
}

/// `TAPS` and `STEP` are those along a row, or zeros for any window.
struct Windows<F, const TAPS: usize, const STEP: usize>(PhantomData<F>);

impl<F: Fold, const TAPS: usize, const STEP: usize> Kernel for Windows<F, TAPS, STEP> {
    type Arguments = Arguments;

    #[inline(always)]
    unsafe fn run<S: Vector>(simd: S, this: &Arguments, frame: &Frame, items: Range<usize>) -> bool {
        let Windowed { batch, rows, columns, channels, windows: [down, across] } = this.input;
        let ([_, height, width], lanes) = (this.places, S::F32_LANES);
        let destination = this.output.destination(frame, channels.len);
        for item in items {
            let (image, place) = (item / height, item % height);
            let (taps_down, corner) = (down.taps_inside(place, rows.len), item * width * channels.len);
            for first in (0..width).step_by(PIXELS) {
                for channel in (0..channels.len).step_by(lanes) {
                    let mut totals = [[simd.splat_f32s(F::START)]; PIXELS];
                    for tap in taps_down.clone() {
                        let row = place * down.step + tap * down.dilation - down.before;
                        let row = Row {
                            pixels: frame
                                .at::<f32>(this.from)
                                .wrapping_add(image * batch.stride + row * rows.stride + channel),
                            columns,
                            first: (first * across.step).wrapping_sub(across.before),
                            weights: frame
                                .at::<f32>(this.weights)
                                .wrapping_add((channel * down.taps + tap * lanes) * across.taps),
                        };
                        // SAFETY: the row is one of the image's, and the weights are its taps'.
                        unsafe {
                            match TAPS {
                                0 => {
                                    row.fold_any::<S, F>(simd, &mut totals, [across.taps, across.step, across.dilation])
                                }
                                _ => row.fold::<S, F, TAPS, STEP>(simd, &mut totals),
                            }
                        }
                    }
                    let (corner, rows) = (corner + first * channels.len + channel, width - first);
                    // SAFETY: the pixels that are stored are those that the row has left.
                    unsafe {
                        destination.store(
                            simd,
                            totals,
                            Patch { corner, column: channel, rows, columns: channels.len - channel },
                        )
                    };
                }
            }
            // SAFETY: this is the row that was just stored.
            unsafe { destination.activate(simd, Patch { corner, column: 0, rows: width, columns: channels.len }) };
        }
        true
    }
}

/// One vector of channels along a row of the input.
struct Row {
    pixels: *const f32,
    columns: Axis,
    /// The column of the first window's first tap. It wraps if that lies in the padding.
    first: usize,
    weights: *const f32,
}

impl Row {
    #[inline(always)]
    unsafe fn fold<S: Vector, F: Fold, const TAPS: usize, const STEP: usize>(
        &self,
        simd: S,
        totals: &mut [[S::f32s; 1]; PIXELS],
    ) {
        let mut weights = [simd.splat_f32s(0.0); TAPS];
        for (tap, weight) in weights.iter_mut().enumerate().filter(|_| F::HAS_WEIGHTS) {
            // SAFETY: the caller's promise.
            *weight = unsafe { load::<S>(self.weights.add(tap * S::F32_LANES)) };
        }
        let mut at = self.pixels.wrapping_add(self.first.wrapping_mul(self.columns.stride));
        macro_rules! columns {
            ($($nth:literal)*) => {$(
                if $nth < (PIXELS - 1) * STEP + TAPS && self.first.wrapping_add($nth) < self.columns.len {
                    // SAFETY: the column is inside the row.
                    let x = unsafe { load::<S>(at) };
                    for (pixel, [total]) in totals.iter_mut().enumerate() {
                        if let Some(&weight) = weights.get(usize::wrapping_sub($nth, pixel * STEP)) {
                            *total = F::add(simd, *total, x, weight);
                        }
                    }
                }
                at = at.wrapping_add(self.columns.stride);
            )*};
        }
        const { assert!((PIXELS - 1) * STEP + TAPS <= 17) };
        columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
        let _ = at;
    }

    #[inline(always)]
    unsafe fn fold_any<S: Vector, F: Fold>(
        &self,
        simd: S,
        totals: &mut [[S::f32s; 1]; PIXELS],
        [taps, step, dilation]: [usize; 3],
    ) {
        for tap in 0..taps {
            // SAFETY: the caller's promise, and only columns inside the row are read.
            unsafe {
                let weight =
                    if F::HAS_WEIGHTS { load::<S>(self.weights.add(tap * S::F32_LANES)) } else { simd.splat_f32s(0.0) };
                for (pixel, [total]) in totals.iter_mut().enumerate() {
                    let column = self.first.wrapping_add(pixel * step + tap * dilation);
                    if column < self.columns.len {
                        *total = F::add(simd, *total, load::<S>(self.pixels.add(column * self.columns.stride)), weight);
                    }
                }
            }
        }
    }
}
