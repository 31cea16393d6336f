//! Small kernels with results worked out from NVIDIA's PTX ISA. Each runs in both ways, with its arguments folded in
//! and without.

mod instructions;
mod memory;
mod random;
mod ranges;
mod refusals;
mod spreads;
mod threads;

use super::{Compiler, GLOBAL_BASE, Launch, Module, Vectors, Way};
use crate::error::Result;

/// The kernel's memory, in words.
const WORDS: usize = 512;

/// A kernel whose parameters are `out`, which points at the memory, and the words `a`, `b` and `c`.
struct Test {
    /// What comes before the kernel.
    module: String,
    body: String,
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared_bytes: u32,
    arguments: [u64; 3],
    budget: u64,
    /// Whether its result is one that a GPU does not promise, and only threads that run in turn give.
    needs_thread_order: bool,
}

#[derive(Debug, PartialEq)]
struct Outcome {
    words: Vec<u32>,
    lines: Vec<String>,
    fault: Option<String>,
}

fn kernel(body: &str) -> Test {
    let (module, body) = (String::new(), body.to_owned());
    Test {
        module,
        body,
        grid: [1; 3],
        block: [1; 3],
        dynamic_shared_bytes: 0,
        arguments: [0; 3],
        budget: 100_000,
        needs_thread_order: false,
    }
}

impl Test {
    /// `%t` is `%tid.x`, and `%own` points at the word of that number.
    fn text(&self) -> String {
        format!(
            ".version 8.0\n.target sm_75\n.address_size 64\n{}\n\
             .visible .entry test(.param .u64 out, .param .u64 a, .param .u64 b, .param .u64 c) {{ \
             .reg .pred %p<9>; .reg .b16 %h<9>; .reg .b32 %r<9>, %t; .reg .b64 %d<9>, %out, %own; \
             ld.param.u64 %out, [out]; mov.u32 %t, %tid.x; mad.wide.u32 %own, %t, 4, %out;\n{}\nret; }}\n\0",
            self.module, self.body
        )
    }

    fn run_text(&self, text: &[u8], folds: bool, way: Way, fuses: bool) -> Result<Outcome> {
        let program = Module::parse(text)?.program("test")?;
        let [a, b, c] = self.arguments;
        let arguments = program.pack(&[GLOBAL_BASE, a, b, c].map(u64::to_le_bytes))?;
        let launch = Launch {
            grid: self.grid,
            block: self.block,
            dynamic_shared_bytes: self.dynamic_shared_bytes,
            memory_base: GLOBAL_BASE,
            memory_bytes: 4 * WORDS,
            arguments: folds.then(|| arguments.clone()),
            meshes: Default::default(),
        };
        let compiler = Compiler::new(if folds { Vectors::Avx2 } else { Vectors::Avx512 });
        let kernel = compiler.fusing_from(if fuses { 1 } else { usize::MAX }).compile(&program, &launch, way, None)?;
        let (mut words, mut lines, mut budget) = (vec![0_u32; WORDS], Vec::new(), self.budget);
        // Another kernel's leavings: mostly zeros, so that a stale slot may pass for a written one.
        let stale = |nth: usize| if nth.is_multiple_of(13) { 0xa5a5_a5a5_a5a5_a5a5_u64 } else { 0 };
        let mut scratch = Vec::from_iter((0..kernel.scratch_bytes().div_ceil(8)).map(stale));
        let (memory, scratch) = (bytemuck::cast_slice_mut(&mut words), bytemuck::cast_slice_mut(&mut scratch));
        let result = kernel.run(&arguments, memory, scratch, &mut budget, &mut |line| lines.push(line.to_string()));
        Ok(Outcome { words, lines, fault: result.err().map(|fault| fault.to_string()) })
    }

    fn run(&self) -> Outcome {
        let run = |folds, way, fuses| {
            self.run_text(self.text().as_bytes(), folds, way, fuses).unwrap_or_else(|error| panic!("{error}"))
        };
        let outcome = run(true, Way::Threads, false);
        assert_eq!(
            outcome,
            run(false, Way::Threads, false),
            "folding the arguments {:x?} changes `{}`",
            self.arguments,
            self.body
        );
        for (folds, fuses) in
            [(true, true), (false, true), (false, false)].into_iter().filter(|_| !self.needs_thread_order)
        {
            let lanes = run(folds, Way::Lanes, fuses);
            // A launch that fails leaves its memory half written.
            let agrees = if outcome.fault.is_some() { outcome.fault == lanes.fault } else { outcome == lanes };
            assert!(agrees, "`{}` with {:x?} gives {outcome:?}, but on lanes {lanes:?}", self.body, self.arguments);
        }
        outcome
    }

    /// The first `count` words of memory after a run that must succeed.
    fn words(&self, count: usize) -> Vec<u32> {
        let outcome = self.run();
        assert_eq!(outcome.fault, None);
        outcome.words[..count].to_vec()
    }

    fn fault(&self) -> String {
        self.run().fault.expect("the kernel must fail")
    }

    fn refusal(&self) -> String {
        self.run_text(self.text().as_bytes(), true, Way::Threads, false)
            .expect_err("the kernel must be refused")
            .to_string()
    }
}
