//! What is concluded from ranges never changes a result.

use super::{Test, kernel};

/// `D` is a new register, `S` an earlier one, and `K` a constant.
const STEPS: [&str; 22] = [
    "add.s32 D, S, K",
    "sub.s32 D, S, S",
    "mad.lo.s32 D, S, K, S",
    "mul.hi.s32 D, S, K",
    "div.s32 D, S, K",
    "div.u32 D, K, S",
    "rem.s32 D, S, S",
    "rem.u32 D, S, K",
    "div.u32 %r1, %r8, 5; mul.lo.u32 %r1, %r1, 5; sub.u32 D, S, %r1",
    "shl.b32 D, S, K",
    "shl.b32 D, K, S",
    "shr.s32 D, S, K",
    "shr.u32 D, S, S",
    "and.b32 D, S, K",
    "or.b32 D, S, S",
    "xor.b32 D, S, K",
    "min.u32 D, S, K",
    "max.s32 D, S, K",
    "bfe.s32 D, S, K, K",
    "setp.lt.s32 %p1, S, K; selp.b32 D, S, K, %p1",
    "setp.ge.u32 %p1, S, K; mov.b32 D, S; @%p1 mov.b32 D, K",
    "mul.wide.s32 %d1, S, K; shr.u64 %d1, %d1, K; cvt.s16.s64 %h1, %d1; cvt.s32.s16 D, %h1",
];

#[test]
fn random_arithmetic_on_an_index_agrees_with_the_same_on_an_unknown() {
    const LENGTH: usize = 12;
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..150 {
        let mut code =
            format!(".reg .b32 %v<{}>; mov.b32 %v0, %r8; mad.wide.u32 %d8, %t, {}, %out;", LENGTH + 1, 4 * LENGTH);
        for step in 1..=LENGTH {
            for character in STEPS[random.usize(..STEPS.len())].chars() {
                code += &match character {
                    'D' => format!("%v{step}"),
                    'S' => format!("%v{}", random.usize(step.saturating_sub(3)..step)),
                    'K' => {
                        [random.i32(-9..40), random.i32(..), i32::MIN][random.usize(..5).saturating_sub(2)].to_string()
                    }
                    other => other.into(),
                };
            }
            code += &format!("; st.u32 [%d8+{}], %v{step};\n", 4 * step - 4);
        }
        let run = |start: &str| Test { block: [20, 1, 1], ..kernel(&format!("{start}{code}")) }.words(20 * LENGTH);
        assert_eq!(run("mov.b32 %r8, %t;"), run("st.u32 [%own+1960], %t; ld.u32 %r8, [%own+1960];"), "{code}");
    }
}
