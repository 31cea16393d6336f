//! What is refused at load, and damaged text.

use super::{Test, kernel};
use crate::error::Status;
use crate::ptx::Way;

#[test]
fn what_is_not_supported_is_named_with_its_line() {
    for (code, named) in [
        ("tex.1d.v4.f32.s32 {%r1, %r2, %r3, %r4}, [%d1, {%r5}];", "samples a texture"),
        ("cvt.rna.tf32.f32 %r1, %r2;", "'.rna'"),
        ("neg.sat.s32 %r1, %r2;", "'.sat'"),
        ("mov.u64 %d1, %clock64;", "'%clock64'"),
        ("sin.approx.f64 %d1, %d2;", "sin.approx.f64"),
        ("call (%d1), malloc, (%d2);", "'malloc'"),
        ("call %d1, (%d2), prototype;", "through pointers"),
        ("st.global.u32 [counter], 1;", "module's variables"),
        ("bra nowhere;", "'nowhere'"),
    ] {
        let refusal = Test { module: ".global .u32 counter;".into(), ..kernel(code) }.refusal();
        assert!(refusal.starts_with("PTX line 6 ") && refusal.contains(named), "{refusal}");
    }
}

#[test]
fn functions_that_are_not_called_are_not_parsed() {
    let module = ".entry other() { wmma.load {%r1}; /* } */ .pragma \"}\"; // }\n }".into();
    assert_eq!(Test { module, ..kernel("st.u32 [%out], 1;") }.words(1), [1]);
}

#[test]
fn stack_and_size_are_bounded_at_load() {
    assert!(Test { module: ".func f() { call f; }".into(), ..kernel("call f;") }.refusal().contains("calls itself"));
    assert!(kernel(&"{".repeat(1000)).refusal().contains("cut off"));
    assert!(kernel(&("{".repeat(1000) + &"}".repeat(1000))).refusal().contains("nest more than"));
    assert!(kernel(".local .b64 huge[4000000000][4000000000];").refusal().contains("takes more than"));
    assert!(Test { block: [1025, 1, 1], ..kernel("") }.refusal().contains("no GPU can launch"));
    let doubling = (0..40)
        .map(|level| format!(".func f{level}() {{ {0} {0} }}", format!("call f{}; {}", level + 1, "ret;".repeat(50))));
    let module = doubling.collect::<String>() + ".func f40() { ret; }";
    assert!(Test { module, ..kernel("call f0;") }.refusal().contains("split the kernel"));
}

#[test]
fn damaged_text_is_refused_or_runs_safely() {
    let body = ".shared .u32 s[8]; .local .b8 l[8]; ld.param.u32 %r1, [a]; again: mad.lo.s32 %r2, %t, 4, s;
        st.shared.u32 [%r2], %r1; bar.sync 0; shfl.sync.down.b32 %r3|%p1, %r1, 1, 31, -1; cvt.rn.f32.s32 %r4, %r3;
        fma.rm.f32 %r4, %r4, 0f3F800000, %r4; cvt.rn.f16.f32 %h1, %r4; mov.b32 %r5, {%h1, %h1}; div.s32 %r5, %r5, %r1;
        atom.global.add.u32 %r6, [%own], %r5; bfe.u32 %r6, %r6, 3, 4; mul.wide.u32 %d1, %r6, 8; st.local.u64 [l], %d1;
        selp.b16 %h2, %h1, 7, %p1; add.cc.u32 %r1, %r1, 1; setp.lt.u32 %p2, %r1, 3; @%p2 bra again;";
    let test = Test { block: [8, 1, 1], budget: 100, ..kernel(body) };
    let text = test.text();
    let pieces: Vec<&str> = text.split_inclusive([' ', '.', ',', ';']).collect();
    let mut random = fastrand::Rng::with_seed(3);
    let mut ran = 0;
    for _ in 0..1500 {
        let mut damaged = pieces.clone();
        let at = random.usize(..pieces.len());
        // Another piece of the same kind often leaves the text well formed, and so reaches the translator.
        let ends_alike = |piece: &&&str| piece.bytes().last() == pieces[at].bytes().last();
        damaged[at] = random.choice(pieces.iter().filter(ends_alike).collect::<Vec<_>>()).unwrap();
        let mut damaged = damaged.concat().into_bytes();
        let at = random.usize(..damaged.len());
        match random.u8(..4) {
            0 => damaged[at] ^= 1 << random.u8(..8),
            1 => damaged.truncate(at),
            _ => {}
        }
        match test.run_text(&damaged, random.bool(), if random.bool() { Way::Lanes } else { Way::Threads }, true) {
            Ok(_) => ran += 1,
            Err(error) => assert_ne!(error.status(), Status::Internal, "{error}\n{}", damaged.escape_ascii()),
        }
    }
    assert!(ran > 50, "only {ran} damaged kernels reached the translator");
}
