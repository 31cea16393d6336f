// The plan's primitives. Each spreads its work over however many blocks the launch has.
#pragma once

#include "frame.cuh"
#include "functions.cuh"

__device__ inline void pack(const Frame& frame, const Pack& step) {
    const Run* runs = at<Run>(frame, step.runs);
    for (u32 item = first_item(); item < step.len; item += all_threads()) {
        Run run = step.run_count == 1          ? step.run
                  : step.run_count == step.len ? runs[item]
                                               : runs[part_of(runs, step.run_count, item)];
        i64 offset = run.from + i64(item - run.first) * run.stride * step.size;
        store(at(frame, step.to) + item * step.size, step.size, load(at(frame, step.from) + offset, step.size));
    }
}

__device__ inline void rearrange(const Frame& frame, const Rearrange& step) {
    const CopyAxis* axes = at<CopyAxis>(frame, step.axes);
    for (u32 item = first_item(); item < step.len; item += all_threads()) {
        i64 from = 0, to = 0;
#pragma unroll 1
        for (u32 axis = step.rank, rest = item; axis-- > 0; rest /= axes[axis].len) {
            i64 position = rest % axes[axis].len;
            from += position * axes[axis].from;
            to += position * axes[axis].to;
        }
        store(at(frame, step.to) + to * step.size, step.size, load(at(frame, step.from) + from * step.size, step.size));
    }
}

__device__ inline void fill(const Frame& frame, const Fill& step) {
    for (u32 item = first_item(); item < step.len; item += all_threads()) {
        Bits bits = load(at(frame, step.pattern) + item % step.pattern_len * step.size, step.size);
        store(at(frame, step.to) + item * step.size, step.size, bits);
    }
}

__device__ inline Bits apply(const Frame& frame, const Step& step, Bits a, Bits b, Bits c) {
    const Instruction& instruction = body_of<Instruction>(step);
    u32 op = instruction.op, dtype = instruction.types[0];
    switch (instruction.function) {
    case Function::Compare: return compare(op, dtype, a, b);
    case Function::Select: return a != 0 ? b : c;
    case Function::Cast: return convert(a, dtype, instruction.dtype);
    case Function::Unary:
        if (dtype == DType::F32) return bits_of(float_unary(op, as_f32(a)));
        if (dtype == DType::F64) return bits_of(float_unary(op, as_f64(a)));
        return integer_unary(op, dtype == DType::I64, a);
    }
    if (is_combination(op)) return combine(op, dtype, a, b);
    if (dtype == DType::F32) return bits_of(float_binary(op, as_f32(a), as_f32(b)));
    if (dtype == DType::F64) return bits_of(float_binary(op, as_f64(a), as_f64(b)));
    if (!divides_by_zero(op, dtype == DType::I64, a, b)) return integer_binary(op, dtype == DType::I64, a, b);
    fail(frame.failure, step.label, FailureKind::Division);
    return 0;
}

__device__ inline void map(const Frame& frame, const Map& step, const Step* instructions) {
    Bits results[MAP_INSTRUCTIONS];
    for (u32 item = first_item(); item < step.len; item += all_threads()) {
        for (u32 position = 0; position < step.count; position++) {
            const Instruction& instruction = body_of<Instruction>(instructions[position]);
            auto argument = [&](u32 nth) -> Bits {
                if (nth >= instruction.argument_count) return 0;
                if (instruction.operands[nth] == Operand::Result) return results[instruction.arguments[nth]];
                u32 size = size_of(instruction.types[nth]);
                u32 index = instruction.operands[nth] == Operand::Scalar ? 0 : item;
                if (instruction.operands[nth] == Operand::Cycle)
                    index = item / instruction.repeats[nth] % instruction.periods[nth];
                return load(at(frame, instruction.arguments[nth]) + index * size, size);
            };
            Bits result = results[position] =
                apply(frame, instructions[position], argument(0), argument(1), argument(2));
            u32 size = size_of(instruction.dtype);
            if (instruction.is_stored) store(at(frame, instruction.to) + item * size, size, result);
        }
    }
}

__device__ inline bool beats(const Reduce& step, Bits challenger, Bits holder) {
    auto is_nan = [&](Bits bits) { return compare(Comparison::NotEqual, step.dtype, bits, bits); };
    Bits low = step.largest ? holder : challenger, high = step.largest ? challenger : holder;
    return compare(Comparison::Less, step.dtype, low, high) || (is_nan(challenger) && !is_nan(holder));
}

// `slices` threads share a line, each taking every so many of its elements. Only a fold has more than one.
__device__ inline void reduce(const Frame& frame, const Reduce& step, Partials& partials) {
    u32 size = size_of(step.dtype), width = BLOCK_THREADS / step.slices, slice = threadIdx.x / width;
    const u8* from = at(frame, step.from);
    u8* to = at(frame, step.to);
    for (u32 tile = blockIdx.x * width; tile < step.lines; tile += gridDim.x * width) {
        u32 line = tile + threadIdx.x % width, best = 0;
        u32 first = line / step.inner * step.len * step.inner + line % step.inner;
        Bits total = 0;
        for (u32 nth = slice; line < step.lines && nth < step.len; nth += step.slices) {
            u32 offset = (first + nth * step.inner) * size;
            Bits value = load(from + offset, size);
            if (nth == slice) {
                total = value;
            } else if (step.reduction != Reduction::Position) {
                total = combine(step.op, step.dtype, total, value);
            } else if (beats(step, step.last ? total : value, step.last ? value : total) != bool(step.last)) {
                total = value;
                best = nth;
            }
            if (step.reduction == Reduction::Scan) store(to + offset, size, total);
        }
        partials.numbers[threadIdx.x] = total;
        __syncthreads();
        if (slice == 0 && line < step.lines) {
            for (u32 other = 1; other < step.slices; other++) {
                total = combine(step.op, step.dtype, total, partials.numbers[other * width + threadIdx.x]);
            }
            if (step.reduction == Reduction::Fold) store(to + line * size, size, total);
            if (step.reduction == Reduction::Position) reinterpret_cast<i64*>(to)[line] = best;
        }
        __syncthreads();
    }
}

// The place that a tuple of indices names. One that is out of range fails the tick, and counts as zero.
__device__ inline u32 place_of(const Frame& frame, const Indexed& step, u32 label, u32 nth) {
    u32 place = 0;
#pragma unroll 1
    for (u32 axis = 0; axis < step.rank; axis++) {
        i64 index = at<i64>(frame, step.indices)[nth * step.rank + axis];
        u32 len = at<u32>(frame, step.axes)[axis];
        u64 position = index < 0 ? index + len : index;
        if (position >= len) fail(frame.failure, label, FailureKind::Index, index, len);
        place = place * len + (position < len ? u32(position) : 0);
    }
    return place;
}

__device__ inline void gather(const Frame& frame, const Indexed& step, u32 label) {
    u32 size = size_of(step.dtype);
    for (u32 item = first_item(); item < step.outer * step.count * step.run; item += all_threads()) {
        u32 named = item / step.run, place = place_of(frame, step, label, named % step.count);
        u32 index = (named / step.count * step.places + place) * step.run + item % step.run;
        if (step.places > 0)
            store(at(frame, step.to) + item * size, size, load(at(frame, step.from) + index * size, size));
    }
}

// One thread applies all the updates to its elements, in order, so that repeated indices give the CPU's result.
__device__ inline void scatter(const Frame& frame, const Indexed& step, u32 label) {
    u32 size = size_of(step.dtype);
    for (u32 item = first_item(); item < step.outer * step.run; item += all_threads()) {
        u32 block = item / step.run, within = item % step.run;
        for (u32 nth = 0; nth < step.count; nth++) {
            u32 place = place_of(frame, step, label, nth);
            if (step.places == 0) return;
            u8* to = at(frame, step.to) + ((block * step.places + place) * step.run + within) * size;
            Bits update = load(at(frame, step.from) + ((block * step.count + nth) * step.run + within) * size, size);
            store(to, size, step.combines ? combine(step.op, step.dtype, load(to, size), update) : update);
        }
    }
}
