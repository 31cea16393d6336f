//! Fused elementwise maps: a short list of kernels, run over one cache-sized chunk after another.

use std::marker::PhantomData;

use pulp::Simd;

use super::isa::{Entry, Isa, Kernel, load, portable, store};
use super::memory::{Address, Frame, Linker};
use super::scalar_math::{Number, with_number};
use super::vector_math::{self as vector, BinaryVector, UnaryVector};
use crate::graph::{Binary, Function, Unary};
use crate::plan::{self, ALIGNMENT, Argument};
use crate::tensor::{Bool, DType, Scalar, with_scalar};

/// The elements of one pass. A full map's intermediate results then fit the first-level cache.
const CHUNK: usize = 512;

pub(super) struct Map {
    /// Each chunk's instructions, one chunk after another.
    calls: Vec<Call>,
}

/// One function over adjacent elements.
pub(super) struct Call {
    entry: Entry<Arguments>,
    arguments: Arguments,
}

/// Every operand has `len` elements, or one if it is a scalar. Past them, the rest of a vector is readable,
/// and for `to` writable. `to` may be the first operand, and overlaps nothing else.
struct Arguments {
    function: Function,
    len: usize,
    to: Address,
    operands: [Address; 3],
    is_scalar: [bool; 3],
}

impl Map {
    pub fn new(map: &plan::Map, isa: Isa, linker: &mut Linker) -> Self {
        let temporary_bytes = (map.len.min(CHUNK) * size_of::<f64>()).next_multiple_of(ALIGNMENT);
        let mut calls: Vec<Call> = Vec::new();
        for start in (0..map.len).step_by(CHUNK) {
            let (first, len) = (calls.len(), CHUNK.min(map.len - start));
            for (position, instruction) in map.instructions.iter().enumerate() {
                let size = instruction.dtype.size();
                let to = match instruction.to {
                    Some(to) => linker.arena(to, (map.len * size).next_multiple_of(ALIGNMENT)).advanced(start * size),
                    None => linker.scratch(position * temporary_bytes, temporary_bytes),
                };
                let (mut operands, mut is_scalar) = ([Address::default(); 3], [false; 3]);
                for (nth, &(argument, dtype)) in instruction.arguments.iter().enumerate() {
                    is_scalar[nth] = matches!(argument, Argument::Scalar(_));
                    operands[nth] = match argument {
                        Argument::Elements(at) => {
                            linker.read(at, map.len * dtype.size()).advanced(start * dtype.size())
                        }
                        Argument::Scalar(at) => linker.read(at, dtype.size()),
                        Argument::Result(earlier) => calls[first + earlier].arguments.to,
                    };
                }
                let function = instruction.function;
                let entry = entry(function, instruction.arguments[0].1, instruction.dtype, isa);
                calls.push(Call { entry, arguments: Arguments { function, len, to, operands, is_scalar } });
            }
        }
        Self { calls }
    }

    /// Returns false if an integer was divided by zero.
    ///
    /// # Safety
    /// `frame` holds the blocks that the map was linked for.
    #[inline]
    pub unsafe fn run(&self, frame: Frame) -> bool {
        // SAFETY: the caller's promise.
        self.calls.iter().all(|call| unsafe { call.run(frame) })
    }
}

impl Call {
    /// An activation over `len` f32 in place. The rest of their last vector is overwritten too.
    pub fn activation(op: Unary, at: Address, len: usize, isa: Isa) -> Self {
        let function = Function::Unary(op);
        let arguments = Arguments { function, len, to: at, operands: [at; 3], is_scalar: [false; 3] };
        Self { entry: entry(function, DType::F32, DType::F32, isa), arguments }
    }

    /// # Safety
    /// `frame` holds the blocks that the call was linked for.
    #[inline]
    pub unsafe fn run(&self, frame: Frame) -> bool {
        // SAFETY: the linker checked every range, and `entry` was chosen for the operands' types.
        unsafe { (self.entry)(&self.arguments, frame) }
    }
}

/// The kernel of a function whose first argument is a `from` and whose result is a `to`.
fn entry(function: Function, from: DType, to: DType, isa: Isa) -> Entry<Arguments> {
    macro_rules! vectorised {
        ($variant:ident, $kernel:ident: $($op:ident)*) => {
            match function {
                $(Function::$variant($variant::$op) if from == DType::F32 => return isa.entry::<$kernel<vector::$op>>(),)*
                _ => {}
            }
        };
    }
    vectorised!(Unary, OfVector: Neg Abs Sqrt Relu Exp Elu Sigmoid Silu Tanh Erf Gelu Softplus);
    vectorised!(Binary, OfVectors: Add Sub Mul Div Min Max);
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
    /// The operand holds `T`, and `index` is below `len`.
    #[inline(always)]
    unsafe fn element<T>(&self, frame: Frame, operand: usize, index: usize) -> T {
        let index = if self.is_scalar[operand] { 0 } else { index };
        // SAFETY: the caller's promise.
        unsafe { frame.at::<T>(self.operands[operand]).add(index).read() }
    }
}

/// The graph never gives a function of one argument a scalar: it applies the function first, and spreads it after.
struct OfVector<F>(PhantomData<F>);

impl<F: UnaryVector> Kernel for OfVector<F> {
    type Arguments = Arguments;

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, arguments: &Arguments, frame: Frame) -> bool {
        let (from, to) = (frame.at::<f32>(arguments.operands[0]), frame.at::<f32>(arguments.to));
        for index in (0..arguments.len).step_by(S::F32_LANES) {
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
    unsafe fn run<S: Simd>(simd: S, arguments: &Arguments, frame: Frame) -> bool {
        let [a, b, to] = [arguments.operands[0], arguments.operands[1], arguments.to].map(|at| frame.at::<f32>(at));
        let indices = (0..arguments.len).step_by(S::F32_LANES);
        // SAFETY: whole vectors, as `Arguments` allows; of a scalar, only its one element.
        unsafe {
            if arguments.is_scalar[1] {
                let b = simd.splat_f32s(*b);
                for index in indices {
                    store::<S>(to.add(index), F::apply(simd, load::<S>(a.add(index)), b));
                }
            } else if arguments.is_scalar[0] {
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

    unsafe fn run<S: Simd>(_: S, arguments: &Arguments, frame: Frame) -> bool {
        let to = frame.at::<T>(arguments.to);
        for index in 0..arguments.len {
            // SAFETY: the operands hold `T`, and so does the result, except that a comparison's holds bytes.
            unsafe {
                let operand = |nth| arguments.element::<T>(frame, nth, index);
                match arguments.function {
                    Function::Unary(op) => *to.add(index) = T::unary(op, operand(0)),
                    Function::Binary(op) => match T::binary(op, operand(0), operand(1)) {
                        Some(result) => *to.add(index) = result,
                        None => return false,
                    },
                    Function::Compare(op) => {
                        *to.cast::<u8>().add(index) = T::compare(op, operand(0), operand(1)).into()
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

    unsafe fn run<S: Simd>(_: S, arguments: &Arguments, frame: Frame) -> bool {
        for index in 0..arguments.len {
            // SAFETY: the first operand holds booleans, and the others and the result elements of this size.
            unsafe {
                let chosen = arguments.element::<Bool>(frame, 0, index).0 != 0;
                let choices = [1, 2].map(|nth| arguments.element::<T>(frame, nth, index));
                *frame.at::<T>(arguments.to).add(index) =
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
    unsafe fn run<S: Simd>(_: S, arguments: &Arguments, frame: Frame) -> bool {
        let (from, to) = (frame.at::<From>(arguments.operands[0]), frame.at::<To>(arguments.to));
        for index in 0..arguments.len {
            // SAFETY: both hold `len` elements of their types.
            unsafe { *to.add(index) = (*from.add(index)).cast() };
        }
        true
    }
}
