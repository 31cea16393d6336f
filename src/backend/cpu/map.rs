//! Fused elementwise maps: a short list of kernels, run over one cache-sized chunk after another.

use std::marker::PhantomData;
use std::ops::Range;

use super::isa::{Entry, Isa, Kernel, portable};
use super::memory::{Address, Frame, Linker};
use super::pass::Pass;
use super::repeat;
use super::scalar_math::{Number, with_number};
use super::vector::{VECTOR_BYTES, Vector, load, store};
use super::vector_math::{self as vector, BinaryVector, UnaryVector, with_unary_vector};
use crate::graph::{Binary, Function, Spread};
use crate::plan::{self, ALIGNMENT, Argument};
use crate::tensor::{Bool, DType, Scalar, with_scalar};

/// About the elements of a chunk. A full map's intermediate results then fit the first-level cache.
const CHUNK: usize = 512;
/// A chunk is whole vectors of f32.
const CHUNK_UNIT: usize = VECTOR_BYTES / size_of::<f32>();

/// An item is a chunk.
struct Map {
    len: usize,
    chunk: usize,
    /// The operands that are written out for each chunk; or only once, where all chunks see the same.
    repeats: Vec<(Entry<repeat::Arguments>, repeat::Arguments)>,
    calls: Vec<(Entry<Arguments>, Arguments)>,
}

/// One function, whose items are elements. Past the last, the rest of a vector is readable, and for `to` writable.
/// `to` overlaps no operand.
struct Arguments {
    function: Function,
    to: Operand,
    operands: [Operand; 3],
}

#[derive(Clone, Copy, Default)]
struct Operand {
    at: Address,
    /// Whether it holds every element of the map, and not only those of the chunk.
    is_whole: bool,
    is_scalar: bool,
}

impl Operand {
    #[inline(always)]
    fn first<T>(self, frame: &Frame, elements: &Range<usize>) -> *mut T {
        frame.at::<T>(self.at).wrapping_add(if self.is_whole { elements.start } else { 0 })
    }
}

/// A length that every short cycle of the operands divides, if there is one.
fn chunk_len(map: &plan::Map) -> usize {
    let cycles = map.instructions.iter().flat_map(|it| &it.arguments).filter_map(|argument| match argument.0 {
        Argument::Stored(_, Spread::Cycle { repeat, period }) => Some(repeat as usize * period as usize),
        _ => None,
    });
    let common =
        |unit: usize, cycle: usize| (unit..=2 * CHUNK).step_by(unit).find(|len| len % cycle == 0).unwrap_or(unit);
    let unit = cycles.fold(CHUNK_UNIT, common);
    unit * (CHUNK / unit).max(1)
}

pub(super) fn pass(map: &plan::Map, linker: &mut Linker) -> Pass {
    let mut linked = Map { len: map.len, chunk: chunk_len(map), repeats: Vec::new(), calls: Vec::new() };
    let (mut scratch_bytes, chunk) = (0, map.len.min(linked.chunk));
    let mut for_chunk = |dtype: DType, linker: &mut Linker| {
        let bytes = (chunk * dtype.size()).next_multiple_of(ALIGNMENT) + VECTOR_BYTES;
        scratch_bytes += bytes;
        Operand { at: linker.scratch(scratch_bytes - bytes, bytes), ..Operand::default() }
    };
    for instruction in &map.instructions {
        let to = match instruction.to {
            Some(to) => {
                let at = linker.arena(to, (map.len * instruction.dtype.size()).next_multiple_of(ALIGNMENT));
                Operand { at, is_whole: true, is_scalar: false }
            }
            None => for_chunk(instruction.dtype, linker),
        };
        let mut operands = [Operand::default(); 3];
        for (operand, &(argument, dtype)) in operands.iter_mut().zip(&instruction.arguments) {
            *operand = match argument {
                Argument::Result(earlier) => linked.calls[earlier].1.to,
                Argument::Stored(place, Spread::Cycle { repeat, period }) => {
                    let (repeat, period, to) = (repeat as usize, period as usize, for_chunk(dtype, linker));
                    let arguments = repeat::Arguments {
                        from: linker.read(place, period * dtype.size()),
                        repeat,
                        period,
                        to: to.at,
                    };
                    linked.repeats.push((repeat::entry(dtype.size(), linker.isa), arguments));
                    to
                }
                Argument::Stored(place, spread) => {
                    let at = linker.read(place, spread.operand_len(map.len) * dtype.size());
                    Operand { at, is_whole: spread == Spread::Elements, is_scalar: spread == Spread::Scalar }
                }
            };
        }
        let function = instruction.function;
        let entry = entry(function, instruction.arguments[0].1, instruction.dtype, linker.isa);
        linked.calls.push((entry, Arguments { function, to, operands }));
    }
    let (chunks, cycles) = (map.len.div_ceil(linked.chunk), map.len * (2 + map.instructions.len()) / 8);
    Pass::with_entry(portable::<Map>, linked, chunks, cycles)
}

impl Kernel for Map {
    type Arguments = Self;

    #[inline(always)]
    unsafe fn run<S: Vector>(_: S, map: &Self, frame: &Frame, chunks: Range<usize>) -> bool {
        let first = chunks.start;
        chunks.into_iter().all(|chunk| {
            let elements = chunk * map.chunk..map.len.min((chunk + 1) * map.chunk);
            // SAFETY: the linker checked every range, and each entry was chosen for its operands' types.
            unsafe {
                for (entry, arguments) in &map.repeats {
                    if chunk == first
                        || !(map.chunk as u32).is_multiple_of((arguments.repeat * arguments.period) as u32)
                    {
                        entry(arguments, frame, elements.clone());
                    }
                }
                map.calls.iter().all(|(entry, arguments)| entry(arguments, frame, elements.clone()))
            }
        })
    }
}

/// The kernel of a function whose first argument is a `from` and whose result is a `to`.
fn entry(function: Function, from: DType, to: DType, isa: Isa) -> Entry<Arguments> {
    macro_rules! of_vectors {
        ($op:ident: $($name:ident)*) => {
            match $op {
                $(Binary::$name => return isa.entry::<OfVectors<vector::$name>>(),)*
                _ => {}
            }
        };
    }
    match (function, from) {
        (Function::Unary(op), DType::F32) => with_unary_vector!(op, F => return isa.entry::<OfVector<F>>(), else {}),
        (Function::Binary(op), DType::F32) => of_vectors!(op: Add Sub Mul Div Min Max),
        _ => {}
    }
    match function {
        Function::Cast if to == DType::F32 => with_scalar!(from, From => isa.entry::<Cast<From, f32>>()),
        Function::Cast => with_scalar!(from, From => with_scalar!(to, To => portable::<Cast<From, To>>)),
        Function::Select => match to.size() {
            1 => portable::<Select<u8>>,
            2 => portable::<Select<u16>>,
            4 => portable::<Select<u32>>,
            _ => portable::<Select<u64>>,
        },
        _ => with_number!(from, T => portable::<OfNumbers<T>>),
    }
}

impl Arguments {
    /// # Safety
    /// The operand holds `T`, and `index` counts from the first of the elements.
    #[inline(always)]
    unsafe fn element<T>(&self, frame: &Frame, elements: &Range<usize>, operand: usize, index: usize) -> T {
        let operand = self.operands[operand];
        // SAFETY: the caller's promise.
        unsafe { operand.first::<T>(frame, elements).add(if operand.is_scalar { 0 } else { index }).read() }
    }
}

/// The graph never gives a function of one argument a scalar: it applies the function first, and spreads it after.
struct OfVector<F>(PhantomData<F>);

impl<F: UnaryVector> Kernel for OfVector<F> {
    type Arguments = Arguments;

    #[inline(always)]
    unsafe fn run<S: Vector>(simd: S, arguments: &Arguments, frame: &Frame, elements: Range<usize>) -> bool {
        let (from, to) =
            (arguments.operands[0].first::<f32>(frame, &elements), arguments.to.first::<f32>(frame, &elements));
        for index in (0..elements.len()).step_by(S::F32_LANES) {
            // SAFETY: whole vectors, as `Arguments` allows.
            unsafe { store::<S>(to.add(index), F::apply(simd, load::<S>(from.add(index)))) };
        }
        true
    }
}

struct OfVectors<F>(PhantomData<F>);

impl<F: BinaryVector> Kernel for OfVectors<F> {
    type Arguments = Arguments;

    #[inline(always)]
    unsafe fn run<S: Vector>(simd: S, arguments: &Arguments, frame: &Frame, elements: Range<usize>) -> bool {
        let [a, b, to] =
            [arguments.operands[0], arguments.operands[1], arguments.to].map(|it| it.first::<f32>(frame, &elements));
        let indices = (0..elements.len()).step_by(S::F32_LANES);
        // SAFETY: whole vectors, as `Arguments` allows; of a scalar, only its one element.
        unsafe {
            if arguments.operands[1].is_scalar {
                let b = simd.splat_f32s(*b);
                for index in indices {
                    store::<S>(to.add(index), F::apply(simd, load::<S>(a.add(index)), b));
                }
            } else if arguments.operands[0].is_scalar {
                let a = simd.splat_f32s(*a);
                for index in indices {
                    store::<S>(to.add(index), F::apply(simd, a, load::<S>(b.add(index))));
                }
            } else {
                for index in indices {
                    store::<S>(to.add(index), F::apply(simd, load::<S>(a.add(index)), load::<S>(b.add(index))));
                }
            }
        }
        true
    }
}

struct OfNumbers<T>(PhantomData<T>);

impl<T: Number> Kernel for OfNumbers<T> {
    type Arguments = Arguments;

    unsafe fn run<S: Vector>(_: S, arguments: &Arguments, frame: &Frame, elements: Range<usize>) -> bool {
        let to = arguments.to.first::<T>(frame, &elements);
        for index in 0..elements.len() {
            // SAFETY: the operands hold `T`, and so does the result, except that a comparison's holds bytes.
            unsafe {
                let operand = |nth| arguments.element::<T>(frame, &elements, nth, index);
                match arguments.function {
                    Function::Unary(op) => *to.add(index) = T::unary(op, operand(0)),
                    Function::Binary(op) => match T::binary(op, operand(0), operand(1)) {
                        Some(result) => *to.add(index) = result,
                        None => return false,
                    },
                    Function::Compare(op) => {
                        *arguments.to.first::<u8>(frame, &elements).add(index) =
                            T::compare(op, operand(0), operand(1)).into()
                    }
                    Function::Select | Function::Cast => {}
                }
            }
        }
        true
    }
}

struct Select<T>(PhantomData<T>);

impl<T: Scalar> Kernel for Select<T> {
    type Arguments = Arguments;

    unsafe fn run<S: Vector>(_: S, arguments: &Arguments, frame: &Frame, elements: Range<usize>) -> bool {
        for index in 0..elements.len() {
            // SAFETY: the first operand holds booleans, and the others and the result elements of this size.
            unsafe {
                let chosen = arguments.element::<Bool>(frame, &elements, 0, index).0 != 0;
                let choices = [1, 2].map(|nth| arguments.element::<T>(frame, &elements, nth, index));
                *arguments.to.first::<T>(frame, &elements).add(index) =
                    std::hint::select_unpredictable(chosen, choices[0], choices[1]);
            }
        }
        true
    }
}

struct Cast<From, To>(PhantomData<(From, To)>);

impl<From: Scalar, To: Scalar> Kernel for Cast<From, To> {
    type Arguments = Arguments;

    #[inline(always)]
    unsafe fn run<S: Vector>(_: S, arguments: &Arguments, frame: &Frame, elements: Range<usize>) -> bool {
        let (from, to) =
            (arguments.operands[0].first::<From>(frame, &elements), arguments.to.first::<To>(frame, &elements));
        for index in 0..elements.len() {
            // SAFETY: both hold `len` elements of their types.
            unsafe { *to.add(index) = (*from.add(index)).cast() };
        }
        true
    }
}
