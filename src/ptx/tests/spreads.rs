//! Instructions that each way of running spells out in its own manner, over a spread of operands.

use super::{Test, kernel};

const THREADS: u32 = 500;

/// Gives each thread's `%r0` after `body`. `%r1` is the float `start + thread × step`.
fn over(start: f32, step: f32, body: &str) -> impl Iterator<Item = (f32, f32)> {
    let body = format!(
        "cvt.rn.f32.u32 %r1, %t; fma.rn.f32 %r1, %r1, 0f{:08X}, 0f{:08X}; {body} st.global.u32 [%own], %r0;",
        step.to_bits(),
        start.to_bits()
    );
    let words = Test { block: [THREADS, 1, 1], ..kernel(&body) }.words(THREADS as usize);
    (0..THREADS).map(move |thread| (thread as f32).mul_add(step, start)).zip(words.into_iter().map(f32::from_bits))
}

#[test]
fn powers_of_two_are_within_a_unit_in_the_last_place() {
    for (start, step) in [(-160.0, 0.6007), (-250.0, 1.0), (-1.0, 0.004_001), (127.9, 0.0003), (-1e38, 1e36)] {
        for (a, power) in over(start, step, "ex2.approx.f32 %r0, %r1;") {
            let wanted = f64::from(a).exp2() as f32;
            assert!(power.to_bits().abs_diff(wanted.to_bits()) <= u32::from(a.fract() != 0.0), "{a}");
        }
    }
    assert!(over(f32::NAN, 0.0, "ex2.approx.f32 %r0, %r1;").all(|(_, power)| power.is_nan()));
}

#[test]
fn an_fma_rounds_down_near_its_addend_and_far_from_it() {
    for (start, step) in [(0.0, 0.002), (-1.0, 0.25), (-1e-30, 1e-32), (-60_000.0, 333.3)] {
        for (a, sum) in over(start, step, "fma.rm.f32 %r0, %r1, 0f437C0000, 0f4B400001;") {
            let (product, above) = (f64::from(a) * 252.0, |it: f32| f64::from(it) - 12_582_913.0);
            assert!(above(sum) <= product && product < above(sum.next_up()), "{a}: {sum}");
        }
    }
}

#[test]
fn extremes_drop_a_nan_and_order_the_zeros() {
    // Each is NaN, -0, 0 or 1, by two bits of the thread's number.
    let pick = |register: &str, shift: u32| {
        format!(
            "bfe.u32 %r4, %t, {shift}, 2; setp.eq.u32 %p0, %r4, 0; setp.eq.u32 %p1, %r4, 1; setp.eq.u32 %p2, %r4, 2; \
             selp.b32 {register}, 0, 0x3f800000, %p2; selp.b32 {register}, 0x80000000, {register}, %p1; \
             selp.b32 {register}, 0x7fc00000, {register}, %p0;"
        )
    };
    for (name, turns) in [("min", 1), ("max", 1), ("min", 2), ("max", 2)] {
        let body = format!(
            "{} {} mov.u32 %r5, 0; AGAIN: {name}.f32 %r0, %r2, %r3; add.u32 %r5, %r5, 1; \
             setp.lt.u32 %p3, %r5, {turns}; @%p3 bra AGAIN;",
            pick("%r2", 0),
            pick("%r3", 2)
        );
        for (thread, got) in over(0.0, 1.0, &body) {
            let numbers = [0, 2].map(|shift| thread as usize >> shift & 3).into_iter().filter(|&nth| nth > 0);
            let wanted =
                [f32::NAN, -0.0, 0.0, 1.0][if name == "min" { numbers.min() } else { numbers.max() }.unwrap_or(0)];
            assert_eq!(got.to_bits(), wanted.to_bits(), "{name} in thread {thread}");
        }
    }
}

#[test]
fn a_load_past_the_memory_fails_only_in_a_thread_that_makes_it() {
    let body = |last: u32| {
        format!(
            "setp.gt.u32 %p0, %t, {last}; @%p0 bra END; mad.wide.u32 %d0, %t, 64, %out; ld.global.u32 %r0, [%d0]; \
             add.u32 %r0, %r0, %t; st.global.u32 [%d0+4], %r0; END:"
        )
    };
    assert_eq!(Test { block: [40, 1, 1], ..kernel(&body(31)) }.words(512)[31 * 16 + 1], 31);
    assert!(Test { block: [40, 1, 1], ..kernel(&body(32)) }.fault().contains("4 bytes"));
}
