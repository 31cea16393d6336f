//! The loop of a stretch of operations. Cranelift's vectors have four lanes, and a turn takes two of them side by
//! side, so that one computes while the other waits for a result.

use std::collections::HashMap;
use std::mem::offset_of;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32X4, I32, I32X4, I64};
use cranelift_codegen::ir::{self, InstBuilder, MemFlagsData, Opcode};

use super::{Arguments, Form, Stretch};
use crate::ptx::builder::Builder;
use crate::ptx::lanes::CHUNK;
use crate::ptx::lanes::lower::{Draft, DraftOp};
use crate::ptx::space::{Layout, Store};

const LANES: usize = 4;
const VECTOR_BYTES: usize = LANES * size_of::<u32>();

#[derive(Clone, Copy)]
enum Held {
    /// Integers or floats, as its type says.
    Numbers(ir::Value),
    /// All ones, where the variable holds 1.
    Truths(ir::Value),
}

struct Emitter<'a> {
    code: FuncCursor<'a>,
    draft: &'a Draft,
    layout: &'a Layout,
    arguments: ir::Value,
    /// Where each store starts.
    stores: Vec<ir::Value>,
    /// The vector at hand, and the turn's other.
    own: Vector,
    other: Vector,
}

#[derive(Default)]
struct Vector {
    held: HashMap<usize, Held>,
    /// Not zero in the lanes whose operations must run one by one.
    refusals: Option<ir::Value>,
}

pub(super) fn function(
    draft: &Draft,
    stretch: &Stretch,
    layout: &Layout,
    place: &dyn Fn(usize) -> u32,
) -> ir::Function {
    let mut builder = Builder::new();
    let (entry, [chunk, lanes, next, done, refused]) = (builder.block, [(); 5].map(|()| builder.new_block()));
    let [arguments, position, offset] =
        [entry, chunk, lanes].map(|block| builder.function.dfg.append_block_param(block, I64));
    let code = FuncCursor::new(&mut builder.function).at_bottom(entry);
    let mut it = Emitter {
        code,
        draft,
        layout,
        arguments,
        stores: Vec::new(),
        own: Vector::default(),
        other: Vector::default(),
    };
    let (registers, active) =
        (it.argument(offset_of!(Arguments, registers)), it.argument(offset_of!(Arguments, active)));
    for nth in 0..Store::ALL.len() {
        let start = it.argument(offset_of!(Arguments, stores) + nth * size_of::<usize>());
        it.stores.push(start);
    }
    it.code.ins().jump(chunk, &[active.into()]);

    it.code.goto_bottom(chunk);
    let first = it.code.ins().uload32(MemFlagsData::trusted(), position, 0);
    let start = it.with_constant(Opcode::Imul, first, size_of::<u32>() as i64);
    it.code.ins().jump(lanes, &[start.into()]);

    it.code.goto_bottom(lanes);
    let mut addresses = HashMap::new();
    let mut address = |it: &mut Emitter, nth: usize| {
        *addresses.entry(nth).or_insert_with(|| {
            let reach = it.argument(offset_of!(Arguments, reach) + nth * size_of::<isize>());
            let own = it.code.ins().band(offset, reach);
            it.code.ins().iadd(registers, own)
        })
    };
    // Each is loaded and stored as late and as early as can be, to spare registers.
    for (op, vector) in draft.ops[stretch.ops.clone()].iter().flat_map(|op| [(op, 0), (op, 1)]) {
        let (at, flags) =
            (|variable| (place(variable) as usize + vector * VECTOR_BYTES) as i32, MemFlagsData::trusted());
        for (nth, &input) in stretch.inputs.iter().enumerate() {
            if op.from.contains(&input) && !it.own.held.contains_key(&input) {
                let (ty, address) = (it.type_of(input), address(&mut it, nth));
                it.own.held.insert(input, Held::Numbers(it.code.ins().load(ty, flags, address, at(input))));
            }
        }
        let result = it.operation(op);
        it.own.held.insert(op.to, result);
        if let Some(nth) = stretch.outputs.iter().position(|output| output.0 == op.to) {
            let (value, address) = (it.numbers(op.to), address(&mut it, stretch.inputs.len() + nth));
            it.code.ins().store(flags, value, address, at(op.to));
        }
        std::mem::swap(&mut it.own, &mut it.other);
    }
    it.leave_if_refused(offset, refused);
    let later = it.with_constant(Opcode::Iadd, offset, 2 * VECTOR_BYTES as i64);
    let within = it.with_constant(Opcode::Band, later, (CHUNK * size_of::<u32>() - 1) as i64);
    it.code.ins().brif(within, lanes, &[later.into()], next, &[]);

    it.code.goto_bottom(next);
    let position = it.with_constant(Opcode::Iadd, position, size_of::<u32>() as i64);
    let end = it.argument(offset_of!(Arguments, active_end));
    let goes_on = it.code.ins().icmp(IntCC::UnsignedLessThan, position, end);
    it.code.ins().brif(goes_on, chunk, &[position.into()], done, &[]);
    for (block, result) in [(done, 0), (refused, 1)] {
        it.code.goto_bottom(block);
        let result = it.code.ins().iconst(I32, result);
        it.code.ins().return_(&[result]);
    }
    builder.function
}

impl Emitter<'_> {
    fn argument(&mut self, offset: usize) -> ir::Value {
        self.code.ins().load(I64, MemFlagsData::trusted(), self.arguments, offset as i32)
    }

    fn binary(&mut self, opcode: Opcode, a: ir::Value, b: ir::Value) -> ir::Value {
        let ty = self.code.func.dfg.value_type(a);
        let (instruction, dfg) = self.code.ins().Binary(opcode, ty, a, b);
        dfg.first_result(instruction)
    }

    fn with_constant(&mut self, opcode: Opcode, a: ir::Value, constant: i64) -> ir::Value {
        let constant = self.code.ins().iconst(I64, constant);
        self.binary(opcode, a, constant)
    }

    fn splat(&mut self, ty: ir::Type, bits: u32) -> ir::Value {
        let constant = self.code.func.dfg.constants.insert(bits.to_le_bytes().repeat(LANES).into());
        self.code.ins().vconst(ty, constant)
    }

    fn type_of(&self, variable: usize) -> ir::Type {
        if self.draft.variables[variable].is_float { F32X4 } else { I32X4 }
    }

    fn cast(&mut self, ty: ir::Type, value: ir::Value) -> ir::Value {
        let is_it = self.code.func.dfg.value_type(value) == ty;
        if is_it { value } else { self.code.ins().bitcast(ty, MemFlagsData::new(), value) }
    }

    /// A variable's bits, in whichever type they are at hand.
    fn numbers(&mut self, variable: usize) -> ir::Value {
        match self.own.held.get(&variable) {
            Some(&Held::Numbers(value)) => value,
            Some(&Held::Truths(value)) => self.with_constant(Opcode::Ushr, value, 31),
            None => self.read(I32X4, variable),
        }
    }

    fn read(&mut self, ty: ir::Type, variable: usize) -> ir::Value {
        if let Some(bits) = self.draft.variables[variable].constant {
            return self.splat(ty, bits as u32);
        }
        let value = self.numbers(variable);
        self.cast(ty, value)
    }

    fn truths(&self, variable: usize) -> Option<ir::Value> {
        if let Held::Truths(value) = *self.own.held.get(&variable)? { Some(value) } else { None }
    }

    fn select(&mut self, truths: ir::Value, then: ir::Value, otherwise: ir::Value) -> ir::Value {
        let truths = self.cast(self.code.func.dfg.value_type(then), truths);
        self.code.ins().bitselect(truths, then, otherwise)
    }

    /// `b` is the value of `factor`.
    fn multiply(&mut self, a: ir::Value, b: ir::Value, factor: usize) -> ir::Value {
        match self.draft.variables[factor].constant.filter(|it| it.is_power_of_two()) {
            Some(factor) => self.with_constant(Opcode::Ishl, a, factor.ilog2().into()),
            None => self.code.ins().imul(a, b),
        }
    }

    /// The lesser or the greater, and `b` if neither is.
    fn nearer(&mut self, greatest: bool, a: ir::Value, b: ir::Value) -> ir::Value {
        let (lower, upper) = if greatest { (b, a) } else { (a, b) };
        let wins = self.code.ins().fcmp(FloatCC::LessThan, lower, upper);
        self.select(wins, a, b)
    }

    /// Only lanes that run count: the others may hold anything.
    fn leave_if_refused(&mut self, offset: ir::Value, refused: ir::Block) {
        let Some(refusals) = self.own.refusals.zip(self.other.refusals) else { return };
        let [low, high] = <[_; 2]>::from(refusals).map(|refusals| {
            let zero = self.splat(I32X4, 0);
            let truths = self.code.ins().icmp(IntCC::NotEqual, refusals, zero);
            self.code.ins().vhigh_bits(I32, truths)
        });
        let high = self.with_constant(Opcode::Ishl, high, LANES as i64);
        // A turn's lanes are a byte of the mask.
        let (masks, byte) =
            (self.argument(offset_of!(Arguments, running)), self.with_constant(Opcode::Ushr, offset, 5));
        let (address, refusals) = (self.code.ins().iadd(masks, byte), self.code.ins().bor(low, high));
        let running = self.code.ins().uload8(I32, MemFlagsData::trusted(), address, 0);
        let (any, rest) = (self.code.ins().band(running, refusals), self.code.func.dfg.make_block());
        self.code.ins().brif(any, refused, &[], rest, &[]);
        let current = self.code.current_block().expect("it is in one");
        self.code.func.layout.insert_block_after(rest, current);
        self.code.goto_bottom(rest);
    }

    fn operation(&mut self, op: &DraftOp) -> Held {
        use Opcode::*;
        let [x, y, z, _] = op.from;
        let (form, zero) = (op.form.expect("a stretch has no others"), self.splat(I32X4, 0));
        let integers = |this: &mut Self| [x, y, z].map(|it| this.read(I32X4, it));
        let floats = |this: &mut Self| [x, y, z].map(|it| this.read(F32X4, it));
        Held::Numbers(match (form, self.truths(x), self.truths(y)) {
            (Form::Integer(opcode @ (Band | Bor | Bxor)), Some(a), Some(b)) => {
                return Held::Truths(self.binary(opcode, a, b));
            }
            (Form::Compare(IntCC::Equal), Some(a), _) if self.draft.variables[y].constant == Some(0) => {
                return Held::Truths(self.code.ins().bnot(a));
            }
            (Form::Compare(condition), ..) => {
                let [a, b, _] = integers(self);
                return Held::Truths(self.code.ins().icmp(condition, a, b));
            }
            (Form::CompareFloats(condition), ..) => {
                let [a, b, _] = floats(self);
                return Held::Truths(self.code.ins().fcmp(condition, a, b));
            }
            (Form::Integer(opcode), ..) => {
                let [a, b, _] = integers(self);
                if opcode == Imul { self.multiply(a, b, y) } else { self.binary(opcode, a, b) }
            }
            (Form::SmallQuotient, ..) => {
                let [a, b, _] = integers(self).map(|it| self.code.ins().fcvt_from_sint(F32X4, it));
                let quotient = self.code.ins().fdiv(a, b);
                self.code.ins().fcvt_to_sint_sat(I32X4, quotient)
            }
            (Form::Shift(opcode, amount), ..) => {
                let a = self.read(I32X4, x);
                self.with_constant(opcode, a, amount as i64 & 31)
            }
            (Form::MultiplyAdd, ..) => {
                let [a, b, c] = integers(self);
                let product = self.multiply(a, b, y);
                self.code.ins().iadd(product, c)
            }
            (Form::Select, truths, _) => {
                let ty = self.type_of(op.to);
                let (condition, then, otherwise) = (self.read(I32X4, x), self.read(ty, y), self.read(ty, z));
                let is_zero = self.code.ins().icmp(IntCC::Equal, condition, zero);
                match truths {
                    Some(truths) => self.select(truths, then, otherwise),
                    None => self.select(is_zero, otherwise, then),
                }
            }
            (Form::Float(FcvtFromSint), ..) => {
                let a = self.read(I32X4, x);
                self.code.ins().fcvt_from_sint(F32X4, a)
            }
            (Form::Float(opcode), ..) => {
                let [a, b, c] = floats(self);
                match opcode {
                    Fma => self.code.ins().fma(a, b, c),
                    Fadd | Fsub | Fmul | Fdiv => self.binary(opcode, a, b),
                    _ => {
                        let ty = if opcode == FcvtToSintSat { I32X4 } else { F32X4 };
                        let (instruction, dfg) = self.code.ins().Unary(opcode, ty, a);
                        dfg.first_result(instruction)
                    }
                }
            }
            (Form::Nearer { greatest }, ..) => {
                let [a, b, _] = floats(self);
                self.nearer(greatest, a, b)
            }
            (Form::Extreme { greatest }, ..) => {
                let [a, b, _] = floats(self);
                // These differ only if they are the two zeros, or for a NaN.
                let (one, other) = (self.nearer(greatest, a, b), self.nearer(greatest, b, a));
                let extreme = self.binary(if greatest { Band } else { Bor }, one, other);
                [(a, b), (b, a)].into_iter().fold(extreme, |result, (this, that)| {
                    let is_number = self.code.ins().fcmp(FloatCC::Equal, this, this);
                    self.select(is_number, result, that)
                })
            }
            (Form::FmaDown, ..) => {
                let operands = floats(self);
                self.fma_down(operands, self.draft.variables[z].constant.expect("the form says so") as u32)
            }
            (Form::Load(store), ..) => self.load(op, store),
        })
    }

    /// Where the nearest result is within a factor of two of the addend, their difference is exact. One more `fma`
    /// then has the sign of what the rounding lost.
    fn fma_down(&mut self, [a, b, c]: [ir::Value; 3], addend: u32) -> ir::Value {
        const DOUBLING: u32 = 1 << 23;
        let nearest = self.code.ins().fma(a, b, c);
        let difference = self.code.ins().fsub(c, nearest);
        let lost = self.code.ins().fma(a, b, difference);
        let (bits, lost) = (self.cast(I32X4, nearest), self.cast(I32X4, lost));
        let step = self.with_constant(Opcode::Sshr, lost, 31);
        self.clamp(bits, addend - DOUBLING, 2 * DOUBLING, true);
        self.code.ins().iadd(bits, step)
    }

    /// How far numbers lie above `least`, but at most `span`. It may refuse the lanes that lie outside.
    fn clamp(&mut self, numbers: ir::Value, least: u32, span: u32, refuses: bool) -> ir::Value {
        let [start, span] = [least, span].map(|it| self.splat(I32X4, it));
        let distance = if least == 0 { numbers } else { self.code.ins().isub(numbers, start) };
        let clamped = self.code.ins().umin(distance, span);
        if refuses {
            let excess = self.code.ins().bxor(clamped, distance);
            self.own.refusals = Some(self.own.refusals.map_or(excess, |others| self.code.ins().bor(others, excess)));
        }
        clamped
    }

    /// Every lane reads inside the store, whatever its address.
    fn load(&mut self, op: &DraftOp, store: Store) -> ir::Value {
        let (access, window) = (&self.draft.accesses[op.extra as usize], self.layout.window(store));
        let (least, last) = (window.origin.wrapping_sub(access.offset) as u32, window.bytes as u32 - access.bytes);
        let (ty, flags) = (self.type_of(op.to), MemFlagsData::new().with_notrap());
        let start = self.stores[store as usize];
        let constant = self.draft.variables[op.from[0]].constant.map(|address| (address as u32).wrapping_sub(least));
        if let Some(offset) = constant.filter(|&offset| offset <= last) {
            let value = self.code.ins().load(ty.lane_type(), flags, start, offset as i32);
            return self.code.ins().splat(ty, value);
        }
        let addresses = self.read(I32X4, op.from[0]);
        let offsets = self.clamp(addresses, least, last, !access.is_inside);
        let pairs = self.code.ins().bitcast(
            ir::types::I64X2,
            MemFlagsData::new().with_endianness(ir::Endianness::Little),
            offsets,
        );
        let mut values = None;
        for half in 0..2 {
            // Two at a time, since taking a lane out of a vector is slow.
            let pair = self.code.ins().extractlane(pairs, half);
            let low = self.code.ins().ireduce(I32, pair);
            let offsets = [self.code.ins().uextend(I64, low), self.with_constant(Opcode::Ushr, pair, 32)];
            for (lane, offset) in (2 * half..).zip(offsets) {
                let address = self.code.ins().iadd(start, offset);
                let value = self.code.ins().load(I32, flags, address, 0);
                values = Some(match values {
                    None => self.code.ins().scalar_to_vector(I32X4, value),
                    Some(others) => self.code.ins().insertlane(others, value, lane),
                });
            }
        }
        values.expect("there are lanes")
    }
}
