//! Products and convolutions: which kernel each gets, and its weights as that reads them.

use std::collections::HashMap;

use bytemuck::Zeroable;

use super::lower::Lowering;
use super::modules::TILES;
use super::records::{self as record, Kind, Quantization, TILE, TILE_DEPTH, Windows};
use super::work::Work;
use crate::error::{Result, ensure};
use crate::graph::{self, Axis, Convolution, Epilogue, Product, Right, Weights};
use crate::limits;
use crate::plan::Place;
use crate::tensor::DType;

/// One multiprocessor reads about 64 KiB of weights in the time that another graph node takes to start.
const PRODUCT_FOR_ONE_BLOCK: usize = 1 << 14;
/// With less than this, too much of a tile would be empty, or its own node would not pay.
const FEWEST_TILED_ROWS: u32 = 16;
const FEWEST_TILED_COLUMNS: u32 = 8;
const SMALLEST_TILED: usize = 1 << 16;
/// The least depth of a slice of a tiled product.
const SHORTEST_SLICE: u32 = 8 * TILE_DEPTH;

#[derive(Default)]
pub(super) struct Packing {
    /// Each as the fields of a product that describe it.
    done: HashMap<Weights, record::Product>,
    /// The bytes of the constants that those were made from.
    source_bytes: usize,
}

fn multiplications(body: &record::Product) -> usize {
    [body.batch, body.rows, body.depth, body.columns].into_iter().map(|len| len as usize).product()
}

fn suits_tiles(body: &record::Product) -> bool {
    body.rows >= FEWEST_TILED_ROWS && body.columns >= FEWEST_TILED_COLUMNS && multiplications(body) >= SMALLEST_TILED
}

fn window(axis: Axis, window: graph::Window) -> record::Window {
    let graph::Window { taps, step, dilation, before, .. } = window;
    bytemuck::cast([axis.len, axis.stride, window.places(axis.len), taps, step, dilation, before].map(|it| it as u32))
}

impl Lowering<'_> {
    pub fn product(&mut self, product: &Product<Place>, dtype: DType, to: usize) -> Result<Vec<Work>> {
        let Product { batch, rows, depth, columns, left, ref right, ref epilogue } = *product;
        let right = match right {
            Right::Weights(weights) => self.pack(weights)?,
            Right::Computed(matrix) => record::Product {
                right: self.weights.address(matrix.at),
                right_strides: matrix.strides.map(|stride| stride as u32),
                depth: depth as u32,
                columns: columns as u32,
                ..Zeroable::zeroed()
            },
        };
        let body = record::Product {
            to_strides: [(rows * columns) as u32, columns as u32],
            left_strides: left.strides.map(|stride| stride as u32),
            batch: batch as u32,
            rows: rows as u32,
            dtype: dtype as u32,
            ..self.with_ends(right, left.at, epilogue, to)
        };
        if dtype != DType::F32 {
            return Ok(vec![self.spread(Kind::Product, &body, batch * rows * columns)]);
        }
        if suits_tiles(&body) {
            // Each row is an image of one pixel.
            let (point, [_, image_stride, channel_stride]) =
                (window(Axis::ONE, graph::Window::POINT), body.left_strides);
            return self.tiles(
                body,
                Windows { down: point, across: point, image_stride, channels: body.depth, channel_stride },
            );
        }
        // With more than 32 slices, a row of weights would be read in less than whole cache lines.
        let (groups, is_small) = (batch * rows * columns.div_ceil(4), multiplications(&body) <= PRODUCT_FOR_ONE_BLOCK);
        Ok(vec![
            self.sliced(Kind::Product, groups, depth.min(32), is_small, |slices| record::Product { slices, ..body }),
        ])
    }

    pub fn convolution(
        &mut self,
        it: &Convolution,
        from: Place,
        epilogue: &Epilogue<Place>,
        to: usize,
    ) -> Result<Vec<Work>> {
        let (input, right, channels) = (it.input, self.pack(&it.weights)?, it.weights.depth[2].len);
        let windows = Windows {
            down: window(input.rows, input.windows[0]),
            across: window(input.columns, input.windows[1]),
            image_stride: input.batch.stride as u32,
            channels: channels as u32,
            channel_stride: input.channels.stride as u32,
        };
        let body = record::Product {
            to_strides: [right.columns, it.features() as u32],
            left_strides: [(channels * input.channels.stride) as u32, 0, 0],
            batch: it.weights.matrices.len as u32,
            rows: input.places().iter().product::<usize>() as u32,
            dtype: DType::F32 as u32,
            ..self.with_ends(right, from, epilogue, to)
        };
        if suits_tiles(&body) {
            return self.tiles(body, windows);
        }
        let (body, items) = (
            record::Product { windows: self.weights.add(&[windows]), ..body },
            body.rows * body.batch * body.columns.div_ceil(4),
        );
        let blocks = match multiplications(&body) {
            ..=PRODUCT_FOR_ONE_BLOCK => 1,
            _ => items.div_ceil(record::BLOCK_THREADS).min(self.gpu.most_blocks()),
        };
        Ok(vec![Work::Interpreted { records: vec![self.record(Kind::Convolve, &body)], blocks }])
    }

    /// Adds where the left side comes from, and what becomes of the sums.
    fn with_ends(
        &mut self,
        body: record::Product,
        left: Place,
        epilogue: &Epilogue<Place>,
        to: usize,
    ) -> record::Product {
        let [low, high] = epilogue.bounds.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
        record::Product {
            to: to as u64,
            left: self.weights.address(left),
            scales: epilogue.scales.as_ref().map_or(0, |scales| self.weights.add(scales)),
            shifts: epilogue.shifts.as_ref().map_or(0, |shifts| self.weights.add(shifts)),
            addend: epilogue.addend.map_or(0, |addend| self.weights.address(addend)),
            has_addend: epilogue.addend.is_some().into(),
            low,
            high,
            has_activation: epilogue.activation.is_some().into(),
            activation: epilogue.activation.map_or(0, |op| op as u32),
            slices: 1,
            ..body
        }
    }

    /// A network's late layers have few tiles and much depth, so that is cut up until the GPU is full.
    fn tiles(&mut self, mut body: record::Product, windows: Windows) -> Result<Vec<Work>> {
        let tiles = body.batch * body.rows.div_ceil(TILE) * body.columns.div_ceil(TILE);
        let results = multiplications(&body) / body.depth as usize;
        body.slices = (self.gpu.most_blocks() / 2 / tiles).min(body.depth / SHORTEST_SLICE).max(1);
        body.windows = self.weights.add(&[windows]);
        if body.slices > 1 {
            body.slice_sums = self.scratch(body.slices as usize * results * size_of::<f32>());
        }
        let sum = (body.slices > 1).then(|| self.spread(Kind::SumSlices, &body, results));
        Ok([self.own(&TILES, Kind::Tiles, &body, tiles * body.slices)?].into_iter().chain(sum).collect())
    }

    /// Weights keep their width, and their rows are padded to groups of four.
    fn pack(&mut self, weights: &Weights) -> Result<record::Product> {
        if let Some(&packed) = self.packed.done.get(weights) {
            return Ok(packed);
        }
        let (batch, depth, columns) = (weights.matrices.len, Axis::count(&weights.depth), weights.columns.len);
        let (width, size) = (columns.next_multiple_of(4), weights.dtype.size());
        self.packed.source_bytes += weights.data.len();
        let stored = self.packed.source_bytes + self.weights.constants.iter().map(|it| it.len()).sum::<usize>();
        let all_bytes = self.weights.bytes.len() + batch * depth * width * size;
        ensure!(
            all_bytes <= 5 * stored + limits::FOLDED_BYTES,
            LimitExceeded,
            "the weights would take over {} MiB once packed; avoid broadcasting them",
            all_bytes >> 20
        );

        let mut bytes = vec![0; batch * depth * width * size];
        let starts = (0..batch).flat_map(|matrix| weights.row_starts(matrix));
        for (row, start) in bytes.chunks_exact_mut(width * size).zip(starts) {
            for (column, element) in row.chunks_exact_mut(size).take(columns).enumerate() {
                element.copy_from_slice(&weights.data[(start + column * weights.columns.stride) * size..][..size]);
            }
        }
        // Unsigned bytes become signed, with their zeros, which spares the kernels a type.
        let (dtype, shift) = if weights.dtype == DType::U8 { (DType::I8, 128) } else { (weights.dtype, 0) };
        bytes.iter_mut().for_each(|byte| *byte ^= shift);
        let quantization = weights.quantization.as_ref().map_or(0, |it| {
            let groups = it.zeros.chunks(columns).zip(it.scales.chunks(columns));
            let group = |(zeros, scales): (&[f32], &[f32])| Quantization {
                zeros: std::array::from_fn(|nth| zeros.get(nth).map_or(0.0, |zero| zero - f32::from(shift))),
                scales: std::array::from_fn(|nth| scales.get(nth).copied().unwrap_or(0.0)),
            };
            let groups = groups.flat_map(|(zeros, scales)| zeros.chunks(4).zip(scales.chunks(4)).map(group));
            self.weights.add(&Vec::from_iter(groups))
        });
        let packed = record::Product {
            right: self.weights.add(&bytes),
            quantization,
            right_strides: [if batch > 1 { depth * width } else { 0 }, width, 1].map(|stride| stride as u32),
            depth: depth as u32,
            columns: columns as u32,
            is_packed: 1,
            right_dtype: dtype as u32,
            ..Zeroable::zeroed()
        };
        self.packed.done.insert(weights.clone(), packed);
        Ok(packed)
    }
}
