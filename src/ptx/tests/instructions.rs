//! One instruction at a time.

use super::{Test, kernel};

/// Runs code whose sources are the registers numbered 1 to 3, of any width, and whose result is a register 0.
fn evaluate(code: &str, sources: &[u64]) -> u64 {
    let mut body = String::new();
    for (number, name) in (1..).zip(["a", "b", "c"]) {
        body += &format!(
            "ld.param.b16 %h{number}, [{name}]; ld.param.b32 %r{number}, [{name}]; ld.param.b64 %d{number}, [{name}]; \
             setp.ne.b32 %p{number}, %r{number}, 0;"
        );
    }
    let stores = [
        ("%d0", "st.b64 [%out], %d0;"),
        ("%r0", "st.b32 [%out], %r0;"),
        ("%h0", "st.b16 [%out], %h0;"),
        ("%p0", "@%p0 st.b32 [%out], 1;"),
    ];
    body += &format!("{code}; {}", stores.iter().find(|(result, _)| code.contains(result)).unwrap().1);
    let arguments = std::array::from_fn(|index| sources.get(index).copied().unwrap_or(0));
    let words = Test { arguments, ..kernel(&body) }.words(2);
    u64::from(words[0]) | u64::from(words[1]) << 32
}

#[track_caller]
fn check(cases: &[(&str, &[u64], u64)]) {
    let wrong = |&(code, sources, wanted): &(&str, &[u64], u64)| {
        let got = evaluate(code, sources);
        (got != wanted).then(|| format!("`{code}` of {sources:x?} gives {got:x}, not {wanted:x}"))
    };
    assert_eq!(cases.iter().filter_map(wrong).collect::<Vec<_>>(), [""; 0]);
}

fn s32(value: i32) -> u64 {
    value.cast_unsigned().into()
}

fn s64(value: i64) -> u64 {
    value.cast_unsigned()
}

fn f(value: f32) -> u64 {
    value.to_bits().into()
}

fn d(value: f64) -> u64 {
    value.to_bits()
}

fn h(value: f32) -> u64 {
    half::f16::from_f32(value).to_bits().into()
}

#[test]
fn integer_arithmetic() {
    check(&[
        ("add.s16 %h0, %h1, %h2", &[0x7fff, 1], 0x8000),
        ("add.sat.s32 %r0, %r1, %r2", &[s32(i32::MAX), 5], s32(i32::MAX)),
        ("sub.sat.s32 %r0, %r1, %r2", &[s32(i32::MIN), 5], s32(i32::MIN)),
        ("mul.hi.s16 %h0, %h1, %h2", &[s32(-300), 300], 0xfffe),
        ("mul.hi.u32 %r0, %r1, %r2", &[s32(-1), 16], 15),
        ("mul.hi.s64 %d0, %d1, %d2", &[s64(-1 << 40), 1 << 40], s64(-1 << 16)),
        ("mul.hi.u64 %d0, %d1, %d2", &[u64::MAX, 16], 15),
        ("mul.wide.s32 %d0, %r1, %r2", &[s32(-2), s32(i32::MAX)], s64(-0xffff_fffe)),
        ("mad.wide.u16 %r0, %h1, %h2, %r3", &[0xffff, 2, 0x10000], 0x2fffe),
        ("mad.hi.sat.s32 %r0, %r1, %r2, %r3", &[1 << 30, 1 << 30, s32(i32::MAX)], s32(i32::MAX)),
        ("mul24.lo.s32 %r0, %r1, %r2", &[0x12ff_ffff, 3], s32(-3)),
        ("mad24.hi.u32 %r0, %r1, %r2, %r3", &[0x80_0000, 0x400, 1], 0x2_0001),
        ("sad.s32 %r0, %r1, %r2, %r3", &[s32(-4), 3, 10], 17),
        ("abs.s32 %r0, %r1", &[s32(-4)], 4),
        ("neg.s64 %d0, %d1", &[4], s64(-4)),
        ("min.u32 %r0, %r1, %r2", &[s32(-1), 3], 3),
        ("min.s32 %r0, %r1, %r2", &[s32(-1), 3], s32(-1)),
        ("max.relu.s32 %r0, %r1, %r2", &[s32(-1), s32(-3)], 0),
        ("dp4a.s32.u32 %r0, %r1, %r2, %r3", &[0xff01_0203, 0xff01_0101, 300], 51),
        ("dp2a.hi.u32.s32 %r0, %r1, %r2, %r3", &[0x0002_0100, 0xff03_0000, 0], 766),
    ]);
}

#[test]
fn no_division_raises_a_signal() {
    check(&[
        ("div.s32 %r0, %r1, %r2", &[s32(-7), 2], s32(-3)),
        ("rem.s32 %r0, %r1, %r2", &[s32(-7), 2], s32(-1)),
        ("div.s32 %r0, %r1, %r2", &[7, s32(-1)], s32(-7)),
        ("div.u32 %r0, %r1, %r2", &[7, 0], s32(-1)),
        ("rem.s64 %d0, %d1, %d2", &[s64(-7), 0], u64::MAX),
        ("div.s16 %h0, %h1, %h2", &[0x8000, 0xffff], 0x8000),
        ("div.s32 %r0, %r1, %r2", &[s32(i32::MIN), s32(-1)], s32(i32::MIN)),
        ("div.s64 %d0, %d1, -1", &[s64(i64::MIN)], s64(i64::MIN)),
        ("rem.s64 %d0, %d1, %d2", &[s64(i64::MIN), u64::MAX], 0),
        ("rem.u16 %h0, %h1, 0", &[7], 0xffff),
    ]);
}

#[test]
fn carries_pass_between_instructions() {
    check(&[
        ("add.cc.u32 %r4, %r1, %r2; addc.u32 %r0, %r3, 0", &[s32(-1), 1, 7], 8),
        ("add.cc.u32 %r4, %r1, %r2; addc.cc.u32 %r4, %r1, 0; addc.u32 %r0, 0, 0", &[s32(-1), 1], 1),
        ("sub.cc.u64 %d4, %d1, %d2; subc.u64 %d0, %d3, 0", &[1, 2, 7], 6),
        ("sub.cc.u32 %r4, %r1, %r2; subc.cc.u32 %r4, 0, 0; subc.u32 %r0, 9, 0", &[2, 2], 9),
        ("mad.lo.cc.u32 %r4, %r1, %r2, %r3; madc.hi.u32 %r0, %r1, %r2, 0", &[s32(-1), s32(-1), s32(-1)], s32(-1)),
    ]);
}

#[test]
fn shifts_and_bit_fields() {
    check(&[
        ("shl.b32 %r0, %r1, %r2", &[1, 32], 0),
        ("shr.u16 %h0, %h1, %r2", &[0x8000, 0x10001], 0),
        ("shr.s32 %r0, %r1, %r2", &[s32(-8), 99], s32(-1)),
        ("shr.s64 %d0, %d1, %r2", &[s64(-8), 2], s64(-2)),
        ("shf.l.wrap.b32 %r0, %r1, %r2, %r3", &[0x8000_0000, 1, 33], 3),
        ("shf.r.clamp.b32 %r0, %r1, %r2, %r3", &[5, 9, 40], 9),
        ("bfe.u32 %r0, %r1, %r2, %r3", &[0xabcd_1234, 0x10c, 8], 0xd1),
        ("bfe.s32 %r0, %r1, %r2, %r3", &[0xabcd_1234, 12, 8], s32(-0x2f)),
        ("bfe.s32 %r0, %r1, %r2, %r3", &[0xabcd_1234, 28, 200], s32(-6)),
        ("bfe.s64 %d0, %d1, %r2, %r3", &[u64::MAX, 3, 0], 0),
        ("bfi.b32 %r0, %r1, %r2, %r3, 8", &[0x1ff, 0x0123_4567, 28], 0xf123_4567),
        ("bfind.s32 %r0, %r1", &[s32(-9)], 3),
        ("bfind.u64 %r0, %d1", &[0], s32(-1)),
        ("bfind.shiftamt.u32 %r0, %r1", &[0x100], 23),
        ("clz.b64 %r0, %d1", &[0], 64),
        ("popc.b64 %r0, %d1", &[0xf0 << 40], 4),
        ("brev.b32 %r0, %r1", &[6], 0x6000_0000),
        ("bmsk.clamp.b32 %r0, %r1, %r2", &[4, 40], 0xffff_fff0),
        ("szext.wrap.s32 %r0, %r1, %r2", &[0x1f, 36], s32(-1)),
        ("cnot.b32 %r0, %r1", &[8], 0),
        ("lop3.b32 %r0, %r1, %r2, %r3, 0x1a", &[0xf0, 0xcc, 0xaa], 0x1a),
        ("prmt.b32 %r0, %r1, %r2, %r3", &[0x3322_9100, 0x7766_5544, 0x9741], 0xff77_4491),
        ("prmt.b32.b4e %r0, %r1, %r2, %r3", &[0x3322_1100, 0x7766_5544, 1], 0x6677_0011),
        ("mov.b64 {%r4, %r0}, %d1", &[0x1_0000_0002], 1),
        ("mov.b64 %d0, {%h1, %h2, %h3, 4}", &[1, 2, 3], 0x4_0003_0002_0001),
    ]);
}

#[test]
fn rounding_modes_are_honoured() {
    let (tiny, above_one, above_one_d) = (f(1e-20), f(1.0_f32.next_up()), d(1.0_f64.next_up()));
    check(&[
        ("add.rn.f32 %r0, %r1, %r2", &[f(1.0), tiny], f(1.0)),
        ("add.rp.f32 %r0, %r1, %r2", &[f(1.0), tiny], above_one),
        ("sub.rz.f32 %r0, %r1, %r2", &[f(1.0), tiny], f(1.0_f32.next_down())),
        ("sub.rm.f32 %r0, %r1, %r2", &[f(1.0), f(1.0)], f(-0.0)),
        ("mul.rm.f32 %r0, %r1, %r2", &[f(0.0), f(1.0)], f(0.0)),
        ("mul.rz.f32 %r0, %r1, %r2", &[f(1e30), f(1e30)], f(f32::MAX)),
        ("fma.rm.f32 %r0, %r1, %r2, %r3", &[f(0.75), f(1.0), f(12_582_913.0)], f(12_582_913.0)),
        ("div.rz.f32 %r0, %r1, %r2", &[f(1.0), f(3.0)], f((1.0_f32 / 3.0).next_down())),
        ("sqrt.rp.f32 %r0, %r1", &[f(2.0)], f(2.0_f32.sqrt().next_up())),
        ("sqrt.rm.f32 %r0, %r1", &[f(4.0)], f(2.0)),
        ("add.rp.f64 %d0, %d1, %d2", &[d(1.0), 1], above_one_d),
        ("mul.rm.f64 %d0, %d1, %d2", &[d(-1e-200), d(1e-200)], d(-5e-324)),
        ("rcp.rp.f64 %d0, %d1", &[d(3.0)], d((1.0_f64 / 3.0).next_up())),
        ("sqrt.rz.f64 %d0, %d1", &[d(2.0)], d(2.0_f64.sqrt().next_down())),
        // Rounding the product first would give zero.
        ("fma.rn.f32 %r0, %r1, %r1, %r2", &[above_one, f(-1.0 - 2.0 * f32::EPSILON)], f(f32::EPSILON * f32::EPSILON)),
        ("fma.rn.f64 %d0, %d1, %d1, %d2", &[above_one_d, d(-1.0 - 2.0 * f64::EPSILON)], d(f64::EPSILON * f64::EPSILON)),
        ("fma.rn.f16 %h0, %h1, %h1, %h2", &[0x3c01, 0xbc02], 0x0010),
    ]);
}

#[test]
fn flushing_saturation_and_nan() {
    let nan = f(f32::NAN);
    check(&[
        ("mul.f32 %r0, %r1, %r2", &[f(f32::MIN_POSITIVE), f(-0.5)], f(-f32::MIN_POSITIVE / 2.0)),
        ("mul.ftz.f32 %r0, %r1, %r2", &[f(f32::MIN_POSITIVE), f(-0.5)], f(-0.0)),
        ("mul.ftz.f32 %r0, %r1, %r2", &[1, f(1e30)], 0),
        ("add.ftz.f16 %h0, %h1, %h2", &[1, 1], 0),
        ("setp.eq.ftz.f32 %p0, %r1, 0f00000000", &[1], 1),
        ("add.sat.f32 %r0, %r1, %r2", &[f(0.75), f(0.75)], f(1.0)),
        ("mul.sat.f32 %r0, %r1, %r2", &[nan, f(1.0)], 0),
        ("fma.rn.relu.f16 %h0, %h1, %h2, %h3", &[h(2.0), h(-3.0), h(1.0)], 0),
        ("min.f32 %r0, %r1, %r2", &[nan, f(2.0)], f(2.0)),
        ("max.f64 %d0, %d1, %d2", &[d(2.0), d(f64::NAN)], d(2.0)),
        ("max.f32 %r0, %r1, 0f40000000", &[nan], f(2.0)),
        ("min.f32 %r0, %r1, %r2", &[f(0.0), f(-0.0)], f(-0.0)),
        ("min.f32 %r0, %r1, 0f00000000", &[f(-0.0)], f(-0.0)),
        ("max.NaN.f32 %r4, %r1, %r2; testp.notanumber.f32 %p0, %r4", &[f(1.0), nan], 1),
        ("copysign.f32 %r0, %r1, %r2", &[f(-1.0), f(3.0)], f(-3.0)),
        ("rsqrt.approx.f64 %d0, %d1", &[d(0.25)], d(2.0)),
        ("ex2.approx.ftz.f32 %r0, %r1", &[f(-130.0)], 0),
        ("lg2.approx.f32 %r0, %r1", &[f(8.0)], f(3.0)),
        ("mul.f16x2 %r0, %r1, %r2", &[h(2.0) << 16 | h(3.0), h(4.0) << 16 | h(-1.0)], h(8.0) << 16 | h(-3.0)),
    ]);
}

#[test]
fn conversions() {
    let nan = f(f32::NAN);
    check(&[
        ("cvt.rzi.s32.f32 %r0, %r1", &[f(-1.5)], s32(-1)),
        ("cvt.rmi.s32.f32 %r0, %r1", &[f(-1.5)], s32(-2)),
        ("cvt.rpi.u32.f64 %r0, %d1", &[d(1.25)], 2),
        ("cvt.rni.s64.f32 %d0, %r1", &[f(2.5)], 2),
        ("cvt.rmi.f32.f32 %r0, %r1", &[f(-0.5)], f(-1.0)),
        ("cvt.rmi.ftz.s32.f32 %r0, %r1", &[f(-1e-40)], 0),
        ("cvt.rzi.s32.f32 %r0, %r1", &[f(1e20)], s32(i32::MAX)),
        ("cvt.rzi.u16.f32 %h0, %r1", &[f(-3.0)], 0),
        ("cvt.rzi.s8.f32 %r0, %r1", &[f(-300.0)], s32(-128)),
        ("cvt.rzi.s32.f32 %r0, %r1", &[nan], 0),
        ("cvt.rzi.s64.f32 %d0, %r1", &[nan], 1 << 63),
        ("cvt.rzi.s32.f64 %r0, %d1", &[d(f64::NAN)], 1 << 31),
        ("cvt.sat.f32.f32 %r0, %r1", &[f(-2.0)], 0),
        ("cvt.s32.s8 %r0, %r1", &[0x180], s32(-128)),
        ("cvt.u64.s16 %d0, %h1", &[0xffff], u64::MAX),
        ("cvt.sat.u8.s32 %r0, %r1", &[s32(-5)], 0),
        ("cvt.sat.s16.u64 %h0, %d1", &[u64::MAX], 0x7fff),
        ("cvt.sat.u64.s32 %d0, %r1", &[9], 9),
        ("cvt.rn.f32.u64 %r0, %d1", &[u64::MAX], f(u64::MAX as f32)),
        ("cvt.rz.f32.s32 %r0, %r1", &[s32(-0x100_0003)], f(-16_777_218.0)),
        ("cvt.rn.f16.s32 %h0, %r1", &[s32(-3)], h(-3.0)),
        ("cvt.rm.f32.f64 %r0, %d1", &[d(0.1)], f(0.1_f32.next_down())),
        ("cvt.rz.f16.f32 %h0, %r1", &[f(1e6)], h(65504.0)),
        // Going through single precision would round a tie to even.
        ("cvt.rn.f16.f64 %h0, %d1", &[d(1.0 + 1.0 / 2048.0 + 1e-12)], 0x3c01),
        ("cvt.f64.f16 %d0, %h1", &[h(0.5)], d(0.5)),
        ("cvt.rn.bf16.f32 %h0, %r1", &[0x3f80_c000], 0x3f81),
        ("cvt.rn.f16x2.f32 %r0, %r1, %r2", &[f(1.0), f(2.0)], h(1.0) << 16 | h(2.0)),
    ]);
}

#[test]
fn predicates() {
    check(&[
        ("setp.lt.s32 %p0, %r1, %r2", &[s32(-1), 0], 1),
        ("setp.lt.u32 %p0, %r1, %r2", &[s32(-1), 0], 0),
        ("setp.hs.u16 %p0, %h1, %h2", &[3, 3], 1),
        ("setp.gt.and.s32 %p4|%p0, %r1, %r2, !%p3", &[1, 2, 0], 1),
        ("mov.pred %p4, -1; xor.pred %p5, %p4, %p1; not.pred %p0, %p5", &[1], 1),
        ("set.le.u32.f32 %r0, %r1, %r2", &[f(1.0), f(1.0)], s32(-1)),
        ("set.eq.f32.s32 %r0, %r1, %r2", &[3, 3], f(1.0)),
        ("setp.lt.f16 %p0, %h1, %h2", &[h(-2.0), h(-1.0)], 1),
        ("selp.b64 %d0, %d1, %d2, %p3", &[4, 5, 0], 5),
        ("slct.u32.f32 %r0, %r1, %r2, %r3", &[4, 5, f(-0.0)], 4),
        ("testp.subnormal.f64 %p0, %d1", &[1], 1),
        ("testp.finite.f32 %p0, %r1", &[f(f32::NEG_INFINITY)], 0),
        ("{ .reg .b32 %r1; mov.b32 %r1, 5; } mov.b32 %r0, %r1", &[9], 9),
    ]);
}

#[test]
fn each_float_comparison_treats_nan_as_its_name_says() {
    // Whether each holds when the first operand is less, equal, greater and NaN.
    let table = "eq 0100 ne 1010 lt 1000 le 1100 gt 0010 ge 0110 equ 0101 neu 1011 ltu 1001 leu 1101 gtu 0011 geu 0111 \
                 num 1110 nan 0001";
    for [name, holds] in table.split(' ').collect::<Vec<_>>().as_chunks().0 {
        let answer = |a| evaluate(&format!("setp.{name}.f32 %p0, %r1, %r2"), &[f(a), f(1.0)]).to_string();
        assert_eq!([0.0, 1.0, 2.0, f32::NAN].map(answer).concat(), *holds, "{name}");
    }
}
