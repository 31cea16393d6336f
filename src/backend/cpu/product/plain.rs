//! The product by its definition, for the types that networks rarely use.

use std::marker::PhantomData;
use std::ops::Range;

use crate::backend::cpu::isa::{Kernel, portable};
use crate::backend::cpu::memory::{Address, Frame, Linker};
use crate::backend::cpu::pass::Pass;
use crate::backend::cpu::scalar_math::{Number, with_number};
use crate::backend::cpu::vector::Vector;
use crate::graph::{Binary, Matrix, Product, Right};
use crate::plan::Place;
use crate::tensor::{DType, Scalar};

/// An item is an element of the result.
struct Arguments {
    shape: [usize; 3],
    left: Matrix<Address>,
    right: Matrix<Address>,
    to: Address,
}

pub(super) fn pass(product: &Product<Place>, dtype: DType, to: usize, linker: &mut Linker) -> Pass {
    let Product { batch, rows, depth, columns, left, right: Right::Computed(right), .. } = *product else {
        unreachable!("weights stand for float32")
    };
    let mut link = |matrix: Matrix<Place>, shape: [usize; 3]| {
        let last: usize = shape.iter().zip(matrix.strides).map(|(len, stride)| (len - 1) * stride).sum();
        Matrix { at: linker.read(matrix.at, (last + 1) * dtype.size()), strides: matrix.strides }
    };
    let (left, right, len) =
        (link(left, [batch, rows, depth]), link(right, [batch, depth, columns]), batch * rows * columns);
    let arguments = Arguments { shape: [rows, depth, columns], left, right, to: linker.arena(to, len * dtype.size()) };
    Pass::with_entry(with_number!(dtype, T => portable::<Plain<T>>), arguments, len, 4 * len * depth)
}

struct Plain<T>(PhantomData<T>);

impl<T: Number> Kernel for Plain<T> {
    type Arguments = Arguments;

    unsafe fn run<S: Vector>(_: S, arguments: &Arguments, frame: &Frame, items: Range<usize>) -> bool {
        let Arguments { shape: [rows, depth, columns], left, right, to } = *arguments;
        let element = |matrix: Matrix<Address>, position: [usize; 3]| {
            let index: usize = position.iter().zip(matrix.strides).map(|(position, stride)| position * stride).sum();
            // SAFETY: the linker checked the matrix's last element, and strides are not negative.
            unsafe { *frame.at::<T>(matrix.at).add(index) }
        };
        for index in items {
            let (matrix, row, column) = (index / (rows * columns), index / columns % rows, index % columns);
            let sum = (0..depth).try_fold(0u8.cast(), |sum, inner| {
                let (a, b) = (element(left, [matrix, row, inner]), element(right, [matrix, inner, column]));
                T::binary(Binary::Add, sum, T::binary(Binary::Mul, a, b)?)
            });
            // SAFETY: the result has this many elements.
            unsafe { *frame.at::<T>(to).add(index) = sum.unwrap_or_default() };
        }
        true
    }
}
