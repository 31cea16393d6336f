//! Seeded random kernels with divergent branches, loops, waits and atomics, whose results do not depend on any order.

use std::fmt::Write;

use fastrand::Rng;

use super::{Test, kernel};

/// `%r0` to `%r4` hold numbers. `%r5` and `%r6` count loops, and `%r7` and `%r8` are scratch.
struct Writer {
    random: Rng,
    text: String,
    labels: usize,
    threads: u32,
}

impl Writer {
    fn number(&mut self) -> String {
        format!("%r{}", self.random.u8(..5))
    }

    fn line(&mut self, text: impl std::fmt::Display) {
        writeln!(self.text, "{text}").unwrap();
    }

    fn label(&mut self) -> String {
        self.labels += 1;
        format!("L{}", self.labels)
    }

    fn jump_sometimes(&mut self, label: &str) {
        let (a, bit) = (self.number(), 1 << self.random.u8(..6));
        self.line(format_args!("and.b32 %r7, {a}, {bit}; setp.ne.u32 %p0, %r7, 0; @%p0 bra {label};"));
    }

    fn arithmetic(&mut self) {
        let [d, a, b] = [(); 3].map(|()| self.number());
        let constant = self.random.u32(1..1000);
        let line = match self.random.u8(..12) {
            0 => format!("mad.lo.s32 {d}, {a}, {constant}, {b};"),
            1 => format!("mov.u32 {d}, {constant};"),
            2 => format!("mov.u32 %r7, {a}; mov.u32 {a}, {b}; mov.u32 {b}, %r7;"),
            3 => format!(
                "mul.wide.s32 %d0, {a}, {b}; add.s64 %d0, %d0, -{constant}; shr.u64 %d0, %d0, 17; cvt.u32.u64 {d}, %d0;"
            ),
            4 => format!("cvt.rn.f32.s32 %r7, {a}; mul.f32 %r7, %r7, 0f33000000; ex2.approx.ftz.f32 {d}, %r7;"),
            5 => format!(
                "and.b32 %r7, {a}, 12; mov.u32 %r8, own; add.u32 %r7, %r7, %r8; st.local.u32 [%r7], {b}; ld.local.u32 {d}, [own+4];"
            ),
            6 => format!("and.b32 %r7, {a}, 7; mad.wide.u32 %d0, %r7, 4, %out; red.global.add.u32 [%d0+2016], {b};"),
            7 => format!(
                "setp.lt.s32 %p1, {a}, {b}; setp.ne.u32 %p2, {d}, {constant}; not.pred %p1, %p1; not.pred %p2, %p2; \
                 {}.pred %p1, %p1, %p2; selp.b32 %r7, {a}, {constant}, %p1; selp.b32 {d}, %r7, {b}, %p1;",
                ["and", "or", "xor"][constant as usize % 3]
            ),
            8 => format!(
                "max.s32 %r7, {a}, 0; min.s32 %r7, %r7, 6; mad.wide.s32 %d0, %r7, 4, %out; ld.global.u32 %r7, [%d0+1980]; \
                 and.b32 %r8, {b}, 0xfffff; div.u32 %r8, %r8, {constant}; add.s32 {d}, %r7, %r8;"
            ),
            _ => {
                let operations =
                    ["add.s32", "sub.s32", "xor.b32", "min.s32", "max.u32", "div.s32", "rem.u32", "shr.s32"];
                format!("{} {d}, {a}, {b};", operations[self.random.usize(..operations.len())])
            }
        };
        self.line(line);
    }

    /// Every thread of the block comes here.
    fn exchange(&mut self) {
        let [d, a] = [(); 2].map(|()| self.number());
        let (distance, threads) = (self.random.u32(1..32), self.threads);
        let line = match self.random.u8(..6) {
            5 => format!(
                "and.b32 %r7, %t, 31; setp.le.u32 %p1, %r7, {distance}; vote.sync.ballot.b32 %r8, %p1, -1; \
                 @%p1 shfl.sync.down.b32 {d}, {a}, 2, 31, %r8;"
            ),
            0 => format!("shfl.sync.bfly.b32 {d}, {a}, {distance}, 31, -1;"),
            1 => format!("shfl.sync.idx.b32 {d}, {a}, {d}, 31, -1;"),
            2 => format!("setp.lt.s32 %p1, {a}, {d}; vote.sync.ballot.b32 {d}, %p1, -1;"),
            3 => format!("setp.lt.s32 %p1, {a}, {d}; bar.red.popc.u32 {d}, 0, %p1;"),
            _ => format!(
                "mov.u32 %r8, common; mad.lo.u32 %r7, %t, 4, %r8; st.shared.u32 [%r7], {a}; bar.sync 0; \
                 rem.u32 %r7, {d}, {threads}; mad.lo.u32 %r7, %r7, 4, %r8; ld.shared.u32 {d}, [%r7]; bar.sync 0;"
            ),
        };
        self.line(line);
    }

    /// `exits` are the labels that end or continue the loops around it.
    fn statements(&mut self, depth: usize, exits: &[String], may_wait: bool) {
        for _ in 0..self.random.usize(1..5) {
            let (counter, [first, second, third]) =
                (format!("%r{}", 5 + exits.len() / 2), [(); 3].map(|()| self.label()));
            match self.random.u8(..8) {
                0 | 1 if depth < 4 => {
                    self.jump_sometimes(&first);
                    self.statements(depth + 1, exits, false);
                    self.line(format_args!("bra {second}; {first}:"));
                    self.statements(depth + 1, exits, false);
                    self.line(format_args!("{second}:"));
                }
                2 | 3 if exits.len() < 4 => {
                    let is_uniform = self.random.bool();
                    let turns = if is_uniform { "3".into() } else { self.number() };
                    self.line(format_args!("and.b32 {counter}, {turns}, 3;"));
                    let waits = may_wait && is_uniform;
                    if !waits && self.random.u8(..4) == 0 {
                        // A second way in.
                        self.jump_sometimes(&second);
                    }
                    self.line(format_args!("{first}:"));
                    let exits =
                        [exits, &[&second, &third].map(|label| if waits { String::new() } else { label.clone() })]
                            .concat();
                    self.statements(depth + 1, &exits, waits);
                    self.line(format_args!("{second}: sub.s32 {counter}, {counter}, 1; setp.gt.s32 %p0, {counter}, 0; @%p0 bra {first}; {third}:"));
                }
                4 if exits.last().is_some_and(|label| !label.is_empty()) => {
                    let label = &exits[exits.len() - self.random.usize(1..=2)];
                    self.jump_sometimes(label);
                }
                5 if may_wait => self.exchange(),
                _ => (0..2).for_each(|_| self.arithmetic()),
            }
        }
    }
}

// As one test, this would keep all the others waiting on a single core.
#[test]
fn both_ways_agree_on_even_seeds() {
    both_ways_agree(0);
}

#[test]
fn both_ways_agree_on_odd_seeds() {
    both_ways_agree(1);
}

fn both_ways_agree(first: u64) {
    let count = std::env::var("SPINAL_RANDOM_KERNELS").map_or(150, |count| count.parse().unwrap());
    for seed in (first..count).step_by(2) {
        let mut random = Rng::with_seed(seed);
        let (blocks, threads) = [(1, 96), (3, 37), (13, 32), (20, 7), (2, 200)][random.usize(..5)];
        let (cooperates, mut writer) = (random.bool(), Writer { random, text: String::new(), labels: 0, threads });
        writer.line(format_args!(
            ".local .align 4 .b8 own[16]; st.local.v2.u32 [own], {{0, 0}}; mov.u32 %r0, %ctaid.x; \
             mad.lo.u32 %r0, %r0, {threads}, %t; mad.wide.u32 %own, %r0, 4, %out; mul.lo.u32 %r1, %r0, 0x9e3779b1; \
             shr.u32 %r2, %r1, 9; mov.u32 %r3, %t; mov.u32 %r4, 5;"
        ));
        (0..3).for_each(|_| writer.statements(0, &[], cooperates));
        (1..5).for_each(|nth| writer.line(format_args!("mad.lo.u32 %r0, %r0, 31, %r{nth};")));
        writer.line("st.global.u32 [%own], %r0;");
        let module = ".shared .align 4 .b8 common[800];".into();
        let test =
            Test { module, grid: [blocks, 1, 1], block: [threads, 1, 1], budget: 1 << 24, ..kernel(&writer.text) };
        assert_eq!(test.run().fault, None, "seed {seed}");
    }
}
