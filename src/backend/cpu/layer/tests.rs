//! Seeded random layers against their lowerings, on every instruction set and on several threads.

use std::sync::Arc;

use fastrand::Rng;

use crate::backend::cpu::{Isa, Machine, Program, SegmentCompiler, Threads};
use crate::error::{Message, Result};
use crate::graph::ops::{Attention, Filter, Interpolation, Pool};
use crate::graph::{Dataflow, Graph, Layers, Unary, Value, Window};
use crate::plan::{Plan, Step};
use crate::tensor::DType;

/// Builds the same case each time that it is given the same seed.
struct Builder {
    graph: Graph,
    random: Rng,
    inputs: Vec<(Value, Vec<f32>)>,
}

impl Builder {
    fn numbers(&mut self, shape: &[usize], scale: f32) -> Vec<f32> {
        (0..shape.iter().product()).map(|_| (self.random.f32() - 0.5) * 2.0 * scale).collect()
    }

    /// Its axes lie in memory in any order.
    fn input(&mut self, shape: &[usize]) -> Result<Value> {
        let mut order: Vec<usize> = (0..shape.len()).collect();
        match self.random.u8(0..4) {
            0 => self.random.shuffle(&mut order),
            1 => {}
            _ => order[1..].rotate_left(1),
        }
        let stored = self.graph.input(DType::F32, &order.iter().map(|&axis| shape[axis]).collect::<Vec<_>>())?;
        let numbers = self.numbers(shape, 1.0);
        self.inputs.push((stored.clone(), numbers));
        stored
            .permute(&(0..shape.len()).map(|axis| order.iter().position(|&it| it == axis).unwrap()).collect::<Vec<_>>())
    }

    /// Small enough for a sum of `depth` products to stay near 1.
    fn weights(&mut self, shape: &[usize], depth: usize) -> Result<Value> {
        let (numbers, dtype) =
            (self.numbers(shape, 2.0 / (depth as f32).sqrt()), self.pick(&[DType::F32, DType::F32, DType::F16]));
        self.graph.literal(dtype, shape, &numbers)?.cast(DType::F32)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn window(&mut self) -> Window {
        let (taps, dilation) = (self.pick(&[1, 2, 3, 3, 4, 5, 7]), self.pick(&[1, 1, 1, 2]));
        Window {
            taps,
            step: self.pick(&[1, 1, 2, 3]),
            dilation,
            before: self.random.usize(..taps),
            after: self.random.usize(..taps),
        }
    }

    fn image(&mut self, channels: usize, windows: &[Window]) -> Result<Value> {
        let mut shape = vec![self.pick(&[1, 1, 2]), channels];
        shape.extend(windows.iter().map(|window| window.reach() + self.random.usize(..14)));
        self.input(&shape)
    }

    /// Whatever an epilogue can take in.
    fn finish(&mut self, mut x: Value, axis: usize) -> Result<Value> {
        let shape = [vec![x.shape()[axis]], vec![1; x.rank() - axis - 1]].concat();
        for _ in 0..self.random.usize(..5) {
            x = match self.random.u8(..6) {
                0 => x.add(&self.weights(&shape, 1)?)?,
                1 => x.mul(&self.weights(&shape, 4)?)?,
                2 => x.add(&self.input(x.shape())?)?,
                3 => x.clamp(-0.5, 0.75)?,
                _ => x.unary(self.pick(&[Unary::Relu, Unary::Elu, Unary::Mish, Unary::HardSwish, Unary::Sin]))?,
            };
        }
        Ok(x)
    }

    fn convolution(&mut self, [groups, channels, features]: [usize; 3], windows: &[Window]) -> Result<Value> {
        let taps: Vec<usize> = windows.iter().map(|window| window.taps).collect();
        let weights = self.weights(
            &[&[groups * features, channels], &taps[..]].concat(),
            channels * taps.iter().product::<usize>(),
        )?;
        let sums = self.image(groups * channels, windows)?.convolve(&weights, None, windows, groups)?;
        self.finish(sums, 1)
    }
}

fn compute(flow: Dataflow, inputs: &[Vec<f32>], isa: Isa, count: usize) -> Vec<u8> {
    let (plan, threads) = (Plan::new(flow, Default::default()).unwrap(), Threads { count, ..Threads::default() });
    let program = Arc::new(Program::compile(plan, isa, threads, &mut SegmentCompiler::new(None)).unwrap());
    let mut machine = Machine::new(program.clone(), &|_, _, _| unreachable!()).unwrap();
    // What a kernel reads past its data must not matter.
    machine.memory_mut().fill(0xff);
    machine.reset();
    for (range, numbers) in program.layout.inputs.iter().zip(inputs) {
        machine.memory_mut()[range.clone()].copy_from_slice(bytemuck::cast_slice(numbers));
    }
    let mut message = Message::default();
    assert!(machine.run(&mut |_| (), &mut message).is_ok(), "{}", message.as_str());
    machine.memory()[program.layout.outputs[0].clone()].to_vec()
}

/// At least half of the cases must come to a layer, or to a product with weights.
fn agree(cases: u64, build: impl Fn(&mut Builder) -> Result<Value>) {
    let flow = |seed: u64, layers: Layers| {
        let graph = Graph::new(|flow| Ok(compute(flow, &[], Isa::PORTABLE, 1).into()), 0).keeping(layers);
        let mut builder = Builder { graph, random: Rng::with_seed(seed), inputs: Vec::new() };
        let outputs = vec![build(&mut builder).unwrap().span().unwrap()];
        let (inputs, numbers): (_, Vec<_>) =
            builder.inputs.into_iter().map(|(value, numbers)| (value.node(), numbers)).unzip();
        (builder.graph.finish(Dataflow { inputs, outputs, ..Dataflow::default() }).unwrap(), numbers)
    };
    let mut with_layers = 0;
    for seed in 0..cases {
        let (lowered, inputs) = flow(seed, Layers::None);
        let wanted: Vec<f32> = bytemuck::pod_collect_to_vec(&compute(lowered, &inputs, Isa::widest(), 1));
        let steps = Plan::new(flow(seed, Layers::All).0, Default::default()).unwrap().steps;
        with_layers += u64::from(steps.iter().any(|step| matches!(step, Step::Layer { .. } | Step::Product { .. })));
        for isa in Isa::available() {
            let got = compute(flow(seed, Layers::All).0, &inputs, isa, 1);
            for (index, (got, want)) in bytemuck::pod_collect_to_vec::<u8, f32>(&got).iter().zip(&wanted).enumerate() {
                assert!(
                    (got - want).abs() <= 2e-5 * (1.0 + want.abs()),
                    "seed {seed}, {isa:?}, element {index}: {got} for {want}"
                );
            }
            assert!(
                isa != Isa::widest() || got == compute(flow(seed, Layers::All).0, &inputs, isa, 3),
                "seed {seed} on three threads"
            );
        }
    }
    assert!(2 * with_layers >= cases, "only {with_layers} cases had layers");
}

#[test]
fn convolutions() {
    agree(60, |it| {
        let windows: Vec<Window> = (0..it.pick(&[1, 2, 2])).map(|_| it.window()).collect();
        let sizes = [it.pick(&[1, 1, 2, 3]), it.pick(&[1, 3, 8, 13]), it.pick(&[4, 7, 16, 21])];
        it.convolution(sizes, &windows)
    });
}

#[test]
fn depthwise_convolutions() {
    agree(80, |it| {
        let (windows, groups) = ([it.window(), it.window()], it.pick(&[4, 16, 19, 40]));
        it.convolution([groups, 1, 1], &windows)
    });
}

#[test]
fn convolutions_by_winograd() {
    agree(8, |it| {
        let windows = [0; 2].map(|_| Window {
            taps: 3,
            before: it.random.usize(..3),
            after: it.random.usize(..3),
            ..Window::POINT
        });
        let sizes = [1, it.pick(&[32, 43]), it.pick(&[35, 48, 136])];
        it.convolution(sizes, &windows)
    });
}

#[test]
fn transposed_convolutions() {
    agree(30, |it| {
        let windows: Vec<Window> =
            (0..it.pick(&[1, 2])).map(|_| Window { dilation: 1, after: 0, ..it.window() }).collect();
        let (groups, channels, features) = (it.pick(&[1, 2]), it.pick(&[1, 3]), it.pick(&[1, 4]));
        let shape: Vec<usize> =
            [groups * channels, features].into_iter().chain(windows.iter().map(|it| it.taps)).collect();
        let extra: Vec<usize> = windows.iter().map(|window| it.random.usize(..window.step)).collect();
        let (weights, bias) = (it.weights(&shape, 30)?, it.weights(&[groups * features], 1)?);
        it.image(groups * channels, &windows)?.convolve_transposed(&weights, Some(&bias), &windows, &extra, groups)
    });
}

#[test]
fn products() {
    agree(40, |it| {
        let (batch, rows) = (it.pick(&[1, 1, 3]), it.pick(&[1, 1, 2, 7, 25]));
        let (depth, columns) = (it.pick(&[1, 9, 64, 531]), it.pick(&[1, 12, 40, 70, 150]));
        let shape = [it.pick(&[1, batch]), depth, columns];
        let right = if it.random.bool() { it.weights(&shape, depth)? } else { it.input(&shape)?.times(0.1)? };
        let product = it.input(&[batch, rows, depth])?.matmul(&right)?;
        it.finish(product, 2)
    });
}

#[test]
fn pooling() {
    agree(60, |it| {
        let (windows, channels) = ([0; 2].map(|_| Window { dilation: 1, ..it.window() }), it.pick(&[4, 16, 21]));
        let pool = it.pick(&[Pool::Max, Pool::Max, Pool::Average { counts_padding: false }]);
        it.image(channels, &windows)?.pool(pool, &windows, false)
    });
}

#[test]
fn attention() {
    agree(30, |it| {
        let [batch, heads, queries, keys] =
            [it.pick(&[1, 2]), it.pick(&[1, 3]), it.pick(&[4, 17, 70]), it.pick(&[1, 5, 33])];
        let (depth, width) = (it.pick(&[3, 16]), it.pick(&[1, 8, 70]));
        let (query, key) = (it.input(&[batch, heads, queries, depth])?, it.input(&[batch, heads, keys, depth])?);
        let value = it.input(&[batch, heads, keys, width])?;
        let shape = it.pick(&[[1, 1, queries, keys], [batch, 1, 1, keys], [batch, heads, queries, 1]]);
        let mask = match it.random.u8(..3) {
            0 => None,
            1 => Some(it.input(&shape)?),
            _ => Some(it.input(&shape)?.less(&query.scalar(0.3)?)?),
        };
        let attention =
            Attention { mask: mask.as_ref(), causal_shift: it.pick(&[None, Some(0)]), ..Attention::default() };
        Ok(attention.apply(&query, &key, &value)?.output)
    });
}

#[test]
fn normalisations() {
    agree(60, |it| {
        let (groups, run) = (it.pick(&[1, 3, 20]), it.pick(&[1, 4, 19]));
        let shape = [2, groups * run, it.pick(&[3, 9]), it.pick(&[5, 17])];
        let x = it.input(&shape)?.times(3.0)?;
        match it.random.u8(..4) {
            0 => x.softmax(&[3]),
            1 => Ok(x.standardized(&[2, 3], 1e-3)?[0].clone()),
            _ => x.standardized_groups(groups, 1e-3),
        }
    });
}

#[test]
fn resizing() {
    agree(40, |it| {
        let (shape, axis) = ([1, it.pick(&[1, 3, 20]), 9, 14], it.pick(&[2, 3]));
        let (len, filter) = (it.random.usize(1..30), it.pick(&[Filter::Linear, Filter::Cubic(-0.75)]));
        let step = shape[axis] as f64 / len as f64;
        let how =
            Interpolation { filter, widening: it.pick(&[1.0, step.max(1.0)]), excludes_outside: it.random.bool() };
        it.input(&shape)?.resample(axis, len, how, |at| (at as f64 + 0.5) * step - 0.5)
    });
}

#[test]
fn ranking() {
    agree(20, |it| {
        let len = it.random.usize(1..60);
        let (count, largest) = (it.random.usize(1..=len), it.random.bool());
        // Rounding makes ties, and the logarithm NaN.
        let x = it.input(&[3, len, 2])?.times(5.0)?.unary(Unary::Round)?.plus(3.0)?.unary(Unary::Log)?;
        x.top(1, count, largest)?.1.cast(DType::F32)
    });
}
