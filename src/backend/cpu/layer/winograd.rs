//! 3×3 convolutions with fewer multiplications, by Winograd's minimal filtering.
//!
//! A square of `N × N` pixels is transformed, each of its positions is multiplied by a matrix of its own, and the
//! results are transformed back into `(N − 2) × (N − 2)` pixels. `N` is 4 or 6, for 2.25 or 4 times fewer
//! multiplications, and 1.8 or 4 times more weights.

use std::ops::Range;
use std::sync::Arc;

use crate::backend::cpu::epilogue::{Destination, Output, Patch};
use crate::backend::cpu::isa::{Isa, Kernel};
use crate::backend::cpu::memory::{Address, Frame, Linker};
use crate::backend::cpu::pass::{Pass, share};
use crate::backend::cpu::product::{Band, Packing, Panels, Shape, TILE_ROWS};
use crate::backend::cpu::vector::{Vector, load, store};
use crate::graph::{Convolution, Weights, Windowed};
use crate::tensor::DType;

/// With 0 and infinity, the points for `N` = 6 are ± these. They lose several times less than the usual 1 and 2.
const NEAR: f32 = 0.625;
const FAR: f32 = 1.5;
/// About the bytes of weights that a cycle brings from beyond the second-level cache.
const BYTES_PER_CYCLE: usize = 6;
/// Weights up to this size stay in that cache.
const CACHED_BYTES: usize = 640 << 10;

/// The `N` that is clearly faster than the plain convolution, if any is.
pub(super) fn best_size(Convolution { input, weights }: &Convolution, isa: Isa) -> Option<usize> {
    let is_plain = input.windows.iter().all(|window| (window.taps, window.step, window.dilation) == (3, 1, 1));
    // Weights that a file holds narrow stay narrow.
    let is_wide = matches!(weights.dtype, DType::F32 | DType::I16) && weights.is_stored_whole();
    if !is_plain || !is_wide || weights.matrices.len > 1 || input.channels.stride != 1 {
        return None;
    }
    let ([batch, rows, columns], channels, features) = (input.places(), input.channels.len, weights.columns.len);
    let vectors = |len: usize| len.div_ceil(isa.lanes());
    let cycles = |places: usize, positions: usize, element_size: usize| {
        let arithmetic = places * positions * channels * vectors(features) / 2;
        let memory = positions * channels * features * element_size / BYTES_PER_CYCLE;
        arithmetic.max(memory) + arithmetic.min(memory) / 4
    };
    let transformed = |size: usize| {
        let squares = batch * rows.div_ceil(size - 2) * columns.div_ceil(size - 2);
        cycles(squares, size * size, 4) + squares * (vectors(channels) + vectors(features)) * 6 * size * size
    };
    let plain = cycles(batch * rows * columns, 9, weights.dtype.size());
    [4, 6].into_iter().min_by_key(|&size| transformed(size)).filter(|&size| transformed(size) < plain * 7 / 8)
}

/// One matrix for each position of a square.
fn transform_weights(weights: &Weights, size: usize) -> Weights {
    const STRETCH: usize = 256;
    let points = if size == 6 { &[0.0, NEAR, -NEAR, FAR, -FAR][..] } else { &[0.0, 1.0, -1.0] };
    let at_point = |&point: &f32| {
        let divisor: f64 =
            points.iter().filter(|&&other| other != point).map(|other| f64::from(point - other)).product();
        [0, 1, 2].map(|power| f64::from(point).powi(power) / divisor)
    };
    let rows: Vec<[f64; 3]> = points.iter().map(at_point).chain([[0.0, 0.0, 1.0]]).collect();
    let (channels, features) = (weights.depth[2].len, weights.columns.len);
    let (taps, len) = (weights.to_f32(), channels * features);
    let mut matrices = vec![0.0; size * size * len];
    for start in (0..len).step_by(STRETCH) {
        let count = STRETCH.min(len - start);
        for (position, matrix) in matrices.chunks_exact_mut(len).enumerate() {
            let mut sums = [0.0; STRETCH];
            for (tap, weights) in taps.chunks_exact(len).enumerate() {
                let factor = rows[position / size][tap / 3] * rows[position % size][tap % 3];
                sums.iter_mut().zip(&weights[start..]).for_each(|(sum, &weight)| *sum += factor * f64::from(weight));
            }
            matrix[start..][..count].iter_mut().zip(sums).for_each(|(to, sum)| *to = sum as f32);
        }
    }
    Weights::packed(matrices, [size * size, channels, features])
}

/// An item is a band of squares, with a share of the features.
struct Arguments {
    input: Windowed,
    places: [usize; 3],
    from: Address,
    /// The squares of the batch, down and across.
    squares: [usize; 3],
    bands: usize,
    shares: usize,
    right: Arc<Panels>,
    /// A matrix `[squares, channels]` for each position, and one more. Each product overwrites the matrix before its own.
    slots: Address,
    slot_stride: usize,
    /// The elements between the squares of a slot.
    stride: usize,
    /// The offsets of those squares, and of their channels.
    rows: Address,
    depth: Address,
    /// What a pixel outside the image holds.
    zeros: Address,
    output: Output,
}

pub(super) fn pass(
    convolution: &Convolution,
    size: usize,
    from: Address,
    output: Output,
    linker: &mut Linker,
    packing: &mut Packing,
) -> Pass {
    let Convolution { input, ref weights } = *convolution;
    let transformed = transform_weights(weights, size);
    let ([batch, rows, columns], channels, features) = (input.places(), input.channels.len, weights.columns.len);
    let squares = [batch, rows.div_ceil(size - 2), columns.div_ceil(size - 2)];
    let count: usize = squares.iter().product();
    let right = packing.pack(&transformed, Shape::Tiles, linker);

    // Cached weights leave little room beside them. Others must serve many squares each time that they are fetched.
    let tallest = TILE_ROWS * if transformed.data.len() <= CACHED_BYTES { 3 } else { 14 };
    let mut bands = count.div_ceil(tallest);
    let shares = (linker.threads / bands).clamp(1, right.groups.len());
    if shares == 1 && bands.next_multiple_of(linker.threads) * 2 * TILE_ROWS <= count {
        bands = bands.next_multiple_of(linker.threads);
    }
    let (height, stride) = (count.div_ceil(bands), channels.max(features).next_multiple_of(16));
    // An odd number of cache lines apart, so that a square's positions do not evict each other.
    let slot_stride = (height * stride) | 16;
    let offsets = |len: usize, stride: usize| (0..len).map(|nth| (nth * stride) as u32).collect::<Vec<_>>();
    let arguments = Arguments {
        input,
        places: input.places(),
        from,
        squares,
        bands,
        shares,
        right,
        slots: linker.scratch(0, (size * size + 1) * slot_stride * size_of::<f32>()),
        slot_stride,
        stride,
        rows: linker.table(&offsets(height, stride)),
        depth: linker.table(&offsets(channels, 1)),
        zeros: linker.table(&vec![0f32; channels]),
        output,
    };
    let entry = if size == 6 { linker.isa.entry::<Winograd<6, 4>>() } else { linker.isa.entry::<Winograd<4, 2>>() };
    Pass::with_entry(entry, arguments, bands * shares, count * transformed.len() / linker.isa.lanes())
}

/// `M` is `N − 2`.
struct Winograd<const N: usize, const M: usize>;

impl<const N: usize, const M: usize> Kernel for Winograd<N, M> {
    type Arguments = Arguments;

    #[inline(always)]
    unsafe fn run<S: Vector>(simd: S, this: &Arguments, frame: &Frame, items: Range<usize>) -> bool {
        let (right, slots) = (&*this.right, frame.at::<f32>(this.slots));
        for item in items {
            let band = share(this.squares.iter().product(), this.bands, item / this.shares);
            let groups = &right.groups[share(right.groups.len(), this.shares, item % this.shares)];
            let features = groups[0].columns.start..groups[groups.len() - 1].columns.end;
            // SAFETY: the slots have room for a band, and the tables describe one slot.
            unsafe {
                for (nth, square) in band.clone().enumerate() {
                    Self::read_square(
                        simd,
                        this,
                        frame,
                        this.corner(square, M),
                        slots.add(this.slot_stride + nth * this.stride),
                    );
                }
                for position in 0..N * N {
                    let product = Band {
                        left: slots.add((position + 1) * this.slot_stride),
                        rows: frame.table(this.rows, band.len()),
                        depth: frame.table(this.depth, right.depth),
                        destination: &Destination::plain(slots, this.stride),
                        corner: position * this.slot_stride,
                        column: 0,
                        copy: None,
                    };
                    for group in groups {
                        product.multiply(simd, frame, right, position, group);
                    }
                }
                for (nth, square) in band.enumerate() {
                    Self::write_square(
                        simd,
                        this,
                        frame,
                        this.corner(square, M),
                        slots.add(nth * this.stride),
                        features.clone(),
                    );
                }
            }
        }
        true
    }
}

impl Arguments {
    /// The image, row and column of a square's first result.
    fn corner(&self, square: usize, side: usize) -> [usize; 3] {
        let [square, down, across] = [square, self.squares[1], self.squares[2]].map(|it| it as u32);
        [square / across / down, square / across % down * side as u32, square % across * side as u32]
            .map(|it| it as usize)
    }
}

impl<const N: usize, const M: usize> Winograd<N, M> {
    #[inline(always)]
    unsafe fn read_square<S: Vector>(
        simd: S,
        this: &Arguments,
        frame: &Frame,
        [image, top, left]: [usize; 3],
        to: *mut f32,
    ) {
        let Windowed { batch, rows, columns, channels, windows: [down, across] } = this.input;
        let mut pixels = [[frame.at::<f32>(this.zeros); N]; N];
        for (row, pixels) in pixels.iter_mut().enumerate() {
            for (column, pixel) in pixels.iter_mut().enumerate() {
                let (row, column) =
                    ((top + row).wrapping_sub(down.before), (left + column).wrapping_sub(across.before));
                if row < rows.len && column < columns.len {
                    let offset = image * batch.stride + row * rows.stride + column * columns.stride;
                    *pixel = frame.at::<f32>(this.from).wrapping_add(offset);
                }
            }
        }
        let (pixels, slot_stride) = (&pixels, this.slot_stride);
        simd.outlined(
            #[inline(always)]
            move || {
                for channel in (0..channels.len).step_by(S::F32_LANES) {
                    let mut columns = [[simd.splat_f32s(0.0); N]; N];
                    for (row, pixels) in pixels.iter().enumerate() {
                        let mut line = [simd.splat_f32s(0.0); N];
                        for column in 0..N {
                            // SAFETY: the vector starts among a pixel's channels.
                            line[column] = unsafe { load::<S>(pixels[column].add(channel)) };
                        }
                        let line = forwards(simd, line);
                        for column in 0..N {
                            columns[column][row] = line[column];
                        }
                    }
                    for (column, &line) in columns.iter().enumerate() {
                        for (row, &element) in forwards(simd, line).iter().enumerate() {
                            // SAFETY: a slot's rows are whole vectors.
                            unsafe { store::<S>(to.add((row * N + column) * slot_stride + channel), element) };
                        }
                    }
                }
            },
        )
    }

    #[inline(always)]
    unsafe fn write_square<S: Vector>(
        simd: S,
        this: &Arguments,
        frame: &Frame,
        [image, top, left]: [usize; 3],
        from: *const f32,
        features: Range<usize>,
    ) {
        let (height, width) = (this.places[1], this.places[2]);
        let (stride, slot_stride) = (this.right.columns, this.slot_stride);
        let (destination, rows, pixels) =
            (this.output.destination(frame, stride), M.min(height - top), M.min(width - left));
        let patch = |row: usize, column: usize| {
            let corner = ((image * height + top + row) * width + left) * stride + column;
            Patch { corner, column, rows: pixels, columns: features.end - column }
        };
        simd.outlined(
            #[inline(always)]
            // SAFETY: a slot's rows are whole vectors, and each patch is part of a row of the result.
            || unsafe {
                for feature in features.clone().step_by(S::F32_LANES) {
                    let mut lines = [[simd.splat_f32s(0.0); N]; M];
                    for column in 0..N {
                        let mut products = [simd.splat_f32s(0.0); N];
                        for (row, product) in products.iter_mut().enumerate() {
                            *product = load::<S>(from.add((row * N + column) * slot_stride + feature));
                        }
                        let sums: [_; M] = backwards(simd, products);
                        for (line, sum) in lines.iter_mut().zip(&sums) {
                            line[column] = *sum;
                        }
                    }
                    for (row, &line) in lines[..rows].iter().enumerate() {
                        let sums: [_; M] = backwards(simd, line);
                        destination.store::<S, M, 1>(simd, *sums.as_ptr().cast(), patch(row, feature));
                    }
                }
                for row in 0..rows {
                    destination.activate(simd, patch(row, features.start));
                }
            },
        )
    }
}

/// Transforms a line of pixels.
#[inline(always)]
fn forwards<S: Vector, const N: usize>(s: S, line: [S::f32s; N]) -> [S::f32s; N] {
    macro_rules! plus {
        ($sum:expr, $factor:expr, $x:expr) => {
            s.mul_add_e_f32s(s.splat_f32s($factor), $x, $sum)
        };
    }
    let mut result = line;
    match line[..] {
        [a, b, c, d] => {
            result.copy_from_slice(&[s.sub_f32s(c, a), s.add_f32s(c, b), s.sub_f32s(c, b), s.sub_f32s(d, b)])
        }
        [a, b, c, d, e, f] => {
            let (near, far) = (NEAR * NEAR, FAR * FAR);
            let (near_even, near_odd) = (plus!(e, -far, c), plus!(d, -far, b));
            let (far_even, far_odd) = (plus!(e, -near, c), plus!(d, -near, b));
            result.copy_from_slice(&[
                plus!(plus!(e, -near - far, c), near * far, a),
                plus!(near_even, NEAR, near_odd),
                plus!(near_even, -NEAR, near_odd),
                plus!(far_even, FAR, far_odd),
                plus!(far_even, -FAR, far_odd),
                plus!(plus!(f, -near - far, d), near * far, b),
            ]);
        }
        _ => unreachable!("a square has 4 or 6 pixels a side"),
    }
    result
}

/// Transforms a line of products back.
#[inline(always)]
fn backwards<S: Vector, const N: usize, const M: usize>(s: S, line: [S::f32s; N]) -> [S::f32s; M] {
    let mut result = [line[0]; M];
    match line[..] {
        [a, b, c, d] => result.copy_from_slice(&[s.add_f32s(a, s.add_f32s(b, c)), s.add_f32s(s.sub_f32s(b, c), d)]),
        [a, b, c, d, e, f] => {
            let (evens, odds) = ([s.add_f32s(b, c), s.add_f32s(d, e)], [s.sub_f32s(b, c), s.sub_f32s(d, e)]);
            let (near, far) = (s.splat_f32s(NEAR), s.splat_f32s(FAR));
            let squares = [s.splat_f32s(NEAR * NEAR), s.splat_f32s(FAR * FAR)];
            let cubes = [s.splat_f32s(NEAR * NEAR * NEAR), s.splat_f32s(FAR * FAR * FAR)];
            result.copy_from_slice(&[
                s.add_f32s(a, s.add_f32s(evens[0], evens[1])),
                s.mul_add_e_f32s(near, odds[0], s.mul_f32s(far, odds[1])),
                s.mul_add_e_f32s(squares[0], evens[0], s.mul_f32s(squares[1], evens[1])),
                s.mul_add_e_f32s(cubes[0], odds[0], s.mul_add_e_f32s(cubes[1], odds[1], f)),
            ]);
        }
        _ => unreachable!("a square has 4 or 6 pixels a side"),
    }
    result
}
