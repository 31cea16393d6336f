//! State spaces, calls, and what a kernel cannot get away with.

use super::{Test, WORDS, kernel};

#[test]
fn generic_addresses_reach_every_space() {
    let body = ".local .align 4 .b8 stack[16]; .shared .align 4 .u32 common[2];
        cvta.local.u64 %d1, stack; cvta.shared.u64 %d2, common; cvta.const.u64 %d3, table;
        ld.global.u64 %d4, [pointer]; ld.param.u64 %d5, [a];
        st.local.u32 [stack+8], 1; st.shared.u32 [common+4], 2; st.global.u32 [%out+64], 5;
        // The addresses go through memory, so that only a run can tell their spaces.
        st.v2.u64 [%out+128], {%d1, %d2}; st.v2.u64 [%out+144], {%d3, %d4};
        add.u64 %d5, %d5, %out;
        ld.v2.u64 {%d1, %d2}, [%d5+128]; ld.v2.u64 {%d3, %d4}, [%d5+144];
        ld.u32 %r1, [%d1+8]; ld.u32 %r2, [%d2+4]; ld.s8 %r3, [%d3+1]; ld.global.u32 %r4, [%d4];
        st.v4.u32 [%d5], {%r1, %r2, %r3, %r4};
        st.u32 [%d2], 6; ld.shared.u32 %r1, [common]; st.u32 [%out+16], %r1;
        isspacep.shared %p1, %d2; isspacep.global %p2, %d2; @%p1 st.u32 [%out+20], 7; @%p2 st.u32 [%out+20], 8;";
    let module = ".const .b8 table[4] = {0, 253}; .global .u32 numbers[2][2] = {{0, 0}, {4, 0}};
        .global .u64 pointer = generic(numbers)+8;";
    assert_eq!(Test { module: module.into(), ..kernel(body) }.words(6), [1, 2, -3_i32 as u32, 4, 6, 7]);
}

#[test]
fn dynamic_shared_memory_follows_the_static() {
    let body = ".shared .align 4 .b8 fixed[12]; mov.u32 %r1, fixed; mov.u32 %r2, extra; sub.u32 %r3, %r2, %r1;
        st.shared.u32 [%r2+4], %r3; ld.shared.u32 %r4, [extra+4]; st.u32 [%out], %r4;";
    let test =
        Test { module: ".extern .shared .align 16 .b8 extra[];".into(), dynamic_shared_bytes: 8, ..kernel(body) };
    assert_eq!(test.words(1), [12]);
    assert!(Test { dynamic_shared_bytes: 7, ..test }.fault().contains("write 4 bytes outside"));
}

#[test]
fn an_access_must_lie_wholly_inside_its_space() {
    let last = 4 * WORDS as u64 - 4;
    let at = |access: &str, offset: u64| {
        let body = format!(
            ".local .b8 stack[8]; ld.param.u64 %d1, [a]; add.u64 %d2, %d1, %out; add.u64 %d3, %d1, stack; {access};"
        );
        Test { arguments: [offset, 0, 0], ..kernel(&body) }.run().fault
    };
    for access in ["ld.global.u32 %r1, [%d2]", "st.u32 [%d2], 1", "atom.global.add.u32 %r1, [%d2], 1"] {
        assert_eq!(at(access, last), None);
        for offset in [last + 1, u64::MAX, 4_000_000_000, 4_000_000_000_u64.wrapping_neg(), 1 << 63] {
            let fault = at(access, offset).unwrap();
            assert!(fault.contains(&format!("outside its memory, at offset {}", offset as i64)), "{fault}");
        }
    }
    assert!(at("ld.global.v2.u32 {%r1, %r2}, [%d2]", last).is_some());
    assert!(at("ld.global.u8 %r1, [%d1]", 0).is_some(), "a null pointer");
    assert_eq!([4, 5].map(|offset| at("st.local.u32 [%d3], 1", offset).is_some()), [false, true]);
    assert!(at("st.shared.u32 [%d2], 1", 0).is_some(), "a global address in another space");
}

#[test]
fn only_the_last_thread_may_be_out_of_bounds() {
    let test = |threads| Test { block: [threads, 1, 1], ..kernel("st.global.u32 [%own], %t;") };
    assert_eq!(test(WORDS as u32).words(WORDS)[WORDS - 1], WORDS as u32 - 1);
    assert!(test(WORDS as u32 + 1).fault().contains("(PTX line 6)"));
}

#[test]
fn a_pointer_that_a_loop_advances_is_checked_on_every_turn() {
    let fault = kernel("again: st.global.u32 [%out], 1; add.u64 %out, %out, 4; bra again;").fault();
    assert!(fault.contains(&format!("at offset {}", 4 * WORDS)), "{fault}");
}

#[test]
fn loops_burn_the_budget() {
    let body = "ld.param.u32 %r1, [a]; again: sub.u32 %r1, %r1, 1; st.u32 [%own], %r1; setp.ne.u32 %p1, %r1, 0; @%p1 bra again;";
    let test = |budget| Test { block: [2, 1, 1], arguments: [6, 0, 0], budget, ..kernel(body) };
    assert_eq!(test(10).run().fault, None);
    assert!(test(9).fault().contains("loop budget"));
    let long = |budget| Test {
        body: body.replace("again:", &format!("again: {}", "not.b32 %r2, %r2;".repeat(64))),
        ..test(budget)
    };
    assert_eq!([29, 30].map(|budget| long(budget).run().fault.is_some()), [true, false], "a long turn counts as three");
    assert!(kernel("again: bra again;").fault().contains("loop budget"));
    assert!(
        Test { block: [2, 1, 1], budget: 100, ..kernel("again: bar.sync 0; bra again;") }
            .fault()
            .contains("loop budget")
    );
}

#[test]
fn a_loop_may_have_two_entrances() {
    let body = "ld.u32 %r3, [%out+4]; setp.eq.u32 %p1, %r3, %t; mov.u32 %r1, 0; mov.u32 %r2, 0; @%p1 bra second;
        first: add.u32 %r1, %r1, 10;
        second: add.u32 %r1, %r1, 1; add.u32 %r2, %r2, 1; setp.lt.u32 %p2, %r2, 3; @%p2 bra first;
        st.u32 [%own+8], %r1;";
    assert_eq!(Test { block: [2, 1, 1], ..kernel(body) }.words(4)[2..], [23, 33]);
}

#[test]
fn jump_tables() {
    let body = "cases: .branchtargets one, two; brx.idx %t, cases; one: st.u32 [%own], 1; ret; two: st.u32 [%own], 2;";
    assert_eq!(Test { block: [2, 1, 1], ..kernel(body) }.words(2), [1, 2]);
    assert!(Test { block: [3, 1, 1], ..kernel(body) }.fault().contains("trapped"));
}

#[test]
fn traps_and_assertions_are_faults() {
    assert!(kernel("trap;").fault().starts_with("trapped"));
    let module = ".extern .func __assertfail(.param .b64 text);".into();
    assert!(
        Test { module, ..kernel("{ .param .b64 text; call.uni __assertfail, (text); }") }.fault().contains("assertion")
    );
}

#[test]
fn device_functions_have_their_own_registers_and_labels() {
    let module = ".func (.param .b32 result) magnitude(.param .b32 x);
        .func (.reg .b32 y) twice(.reg .b32 x) { add.s32 y, x, x; ret; }
        .func (.param .b32 result) magnitude(.param .b32 x) {
            .reg .b32 %r<3>; .reg .pred %p1;
            ld.param.b32 %r1, [x]; call (%r1), twice, (%r1); st.param.b32 [result], %r1;
            setp.lt.s32 %p1, %r1, 0; @%p1 bra end; ret;
            end: neg.s32 %r1, %r1; st.param.b32 [result], %r1; ret;
        }";
    let call = |at| {
        format!(
            "{{ .param .b32 x; .param .b32 y; st.param.b32 [x], %r1; call.uni (y), magnitude, (x);
            ld.param.b32 %r2, [y]; st.u32 [%out+{at}], %r2; }} add.s32 %r1, %r1, 7;"
        )
    };
    let body = format!("ld.param.u32 %r1, [a]; {} {} bra end; trap; end:", call(0), call(4));
    assert_eq!(Test { module: module.into(), arguments: [-3_i64 as u64, 0, 0], ..kernel(&body) }.words(2), [6, 8]);
}

#[test]
fn atomics() {
    let body = "add.s32 %r1, %t, -2; cvt.rn.f32.u32 %r2, %t;
        atom.global.add.u32 %r3, [%out], 2; st.u32 [%own+32], %r3;
        red.global.min.s32 [%out+4], %r1; red.relaxed.gpu.global.max.u32 [%out+8], %r1;
        atom.inc.u32 _, [%out+12], 2; atom.dec.u32 _, [%out+16], 9;
        atom.cas.b32 _, [%out+20], 0, %t; atom.exch.b32 _, [%out+24], %t; red.add.f32 [%out+28], %r2;";
    let wanted = [8, -2_i32 as u32, u32::MAX, 1, 6, 1, 3, 6_f32.to_bits(), 0, 2, 4, 6];
    assert_eq!(Test { block: [4, 1, 1], ..kernel(body) }.words(12), wanted);
}

#[test]
fn printf_writes_whole_lines() {
    let print = |format: &str, stores: &str| {
        let bytes = format!("{:?}", format!("{format}\0").as_bytes());
        let module = format!(
            ".extern .func (.param .b32 n) vprintf(.param .b64 f, .param .b64 v); .global .b8 word[3] = {{104, 105}};
            .global .b8 format[{}] = {{{}}};",
            format.len() + 1,
            bytes.trim_matches(['[', ']'])
        );
        let body = format!(
            ".local .align 8 .b8 v[64]; {stores} {{ .param .b64 p; .param .b64 q; .param .b32 n;
            st.param.b64 [p], format; st.param.b64 [q], v; call.uni (n), vprintf, (p, q); }}"
        );
        Test { module, block: [2, 1, 1], ..kernel(&body) }.run().lines
    };
    assert_eq!(print("%d ", "st.u32 [v], %t;"), ["0 1 "]);
    let stores =
        "st.v2.u32 [v], {-5, 255}; st.u32 [v+8], 65; st.u64 [v+16], -1; st.u64 [v+24], word; st.u64 [v+32], 0;";
    assert_eq!(print("%04d %#x %c %llu [%-4s] [%s] 5%%\n", stores)[0], "-005 0xff A 18446744073709551615 [hi  ] [] 5%");
    let stores = "st.v2.f64 [v], {1.5, -1234.5678}; st.v2.f64 [v+16], {1e-5, 100000.0}; st.v2.f64 [v+32], {1e6, 0.25};";
    assert_eq!(print("%+7.2f %.3e %g %g %G %g\n", stores)[1], "  +1.50 -1.235e+03 1e-05 100000 1E+06 0.25");
}
