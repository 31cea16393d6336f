//! Grids, and threads that wait for each other.

use super::{Test, kernel};

fn block(threads: u32, body: &str) -> Vec<u32> {
    Test { block: [threads, 1, 1], ..kernel(body) }.words(threads as usize)
}

fn each(threads: u32, wanted: impl Fn(u32) -> u32) -> Vec<u32> {
    (0..threads).map(wanted).collect()
}

#[test]
fn every_thread_of_a_grid_in_three_dimensions_runs_once() {
    let mut body = String::from("mov.u32 %r1, 0;");
    for (index, extent) in [("ctaid", "nctaid"), ("tid", "ntid")] {
        for axis in ["x", "z", "y"] {
            body +=
                &format!("mov.u32 %r2, %{index}.{axis}; mov.u32 %r3, %{extent}.{axis}; mad.lo.u32 %r1, %r1, %r3, %r2;");
        }
    }
    body += "mad.wide.u32 %d1, %r1, 4, %out; red.add.u32 [%d1], 1;";
    for wait in ["", "bar.sync 0;"] {
        let words = Test { grid: [2, 3, 4], block: [3, 2, 2], ..kernel(&format!("{wait}{body}")) }.words(300);
        assert_eq!(words, each(300, |word| (word < 288).into()));
    }
}

#[test]
fn a_grid_stride_loop_takes_as_many_turns_as_it_needs() {
    let body = "ld.param.u32 %r1, [a]; mad.lo.u32 %r2, %ctaid.x, 8, %t; setp.ge.u32 %p1, %r2, %r1; @%p1 ret;
        again: mad.wide.u32 %d1, %r2, 4, %out; red.add.u32 [%d1], 1;
        add.u32 %r2, %r2, 16; setp.lt.u32 %p1, %r2, %r1; @%p1 bra again;";
    for items in [0, 1, 8, 11, 16, 17, 50] {
        let test = Test { grid: [2, 1, 1], block: [8, 1, 1], arguments: [items.into(), 0, 0], ..kernel(body) };
        assert_eq!(test.words(64), each(64, |word| (word < items).into()));
    }
}

#[test]
fn threads_that_do_something_before_they_leave_are_not_skipped() {
    assert_eq!(
        block(9, "st.u32 [%own], 1; setp.ge.u32 %p1, %t, 2; @%p1 ret; st.u32 [%own], 2;"),
        [2, 2, 1, 1, 1, 1, 1, 1, 1]
    );
    assert_eq!(block(9, "setp.ne.u32 %p1, %t, 7; @%p1 ret; st.u32 [%own], 2;"), each(9, |t| 2 * u32::from(t == 7)));
}

#[test]
fn what_all_threads_compute_alike_reaches_each() {
    // The indices, a branch and local memory all come before the first thing that a thread does on its own.
    let body = ".local .u32 kept; mad.lo.u32 %r1, %ctaid.x, %ntid.x, %t; setp.ge.u32 %p1, %r1, 21; @%p1 ret;
        cvt.rm.f32.u32 %r5, %r1; ld.global.u32 %r2, [%out+400]; add.u32 %r3, %r2, 100; setp.ne.u32 %p1, %r2, 0;
        @%p1 bra join; st.local.u32 [kept], %r3; add.u32 %r3, %r3, 1000; join: add.u32 %r3, %r3, %r1;
        mad.wide.u32 %d1, %r1, 4, %out; ld.global.u32 %r4, [%d1]; add.u32 %r3, %r3, %r4;
        ld.local.u32 %r4, [kept]; add.u32 %r3, %r3, %r4; st.local.u32 [kept], %r3;
        cvt.rzi.u32.f32 %r5, %r5; add.u32 %r3, %r3, %r5; st.global.u32 [%d1], %r3;";
    let words = Test { grid: [3, 1, 1], block: [8, 1, 1], ..kernel(body) }.words(24);
    assert_eq!(words, each(24, |item| if item < 21 { 1200 + 2 * item } else { 0 }));
}

#[test]
fn a_thread_sees_what_those_before_it_wrote() {
    let body = "ld.global.u32 %r1, [%out+400]; ld.global.u32 %r2, [%out+12]; add.u32 %r3, %r1, %r2;
        add.u32 %r3, %r3, 1; st.global.u32 [%own], %r3;";
    assert_eq!(Test { block: [6, 1, 1], needs_thread_order: true, ..kernel(body) }.words(6), [1, 1, 1, 1, 2, 2]);
}

#[test]
fn registers_and_local_memory_survive_barriers_in_a_loop() {
    // Each turn passes every value one thread along, and adds the thread's own number from two places.
    let body = ".shared .u32 ring[40]; .local .u32 kept; st.local.u32 [kept], %t;
        mad.lo.u32 %r1, %t, 4, ring; add.u32 %r2, %t, 1; rem.u32 %r2, %r2, 40; mad.lo.u32 %r2, %r2, 4, ring;
        mul.lo.u32 %r3, %t, 1000; mov.u32 %r4, 0;
        again: st.shared.u32 [%r1], %r3; bar.sync 0; ld.shared.u32 %r3, [%r2];
        setp.eq.u32 %p1, %r4, 1; @%p1 bra skip; bar.sync 1; skip: bar.sync 0;
        add.u32 %r4, %r4, 1; setp.lt.u32 %p1, %r4, 3; @%p1 bra again;
        ld.local.u32 %r5, [kept]; add.u32 %r3, %r3, %r5; add.u32 %r3, %r3, %t; st.u32 [%own], %r3;";
    assert_eq!(block(40, body), each(40, |t| (t + 3) % 40 * 1000 + 2 * t));
}

#[test]
fn barriers_reduce_count_and_ignore_threads_that_left() {
    let body = "setp.ge.u32 %p1, %t, 50; @%p1 ret; setp.lt.u32 %p1, %t, 35; bar.red.popc.u32 %r1, 0, %p1;
        bar.red.and.pred %p2, 0, %p1; barrier.red.or.aligned.pred %p3, 0, !%p1;
        @%p2 add.u32 %r1, %r1, 100; @%p3 add.u32 %r1, %r1, 1000; st.u32 [%own], %r1;";
    assert_eq!(block(64, body), each(64, |t| if t < 50 { 1035 } else { 0 }));

    let consumer_first = ".shared .u32 gift; setp.lt.u32 %p1, %t, 32; @%p1 bra take;
        st.shared.u32 [gift], 7; bar.arrive 3, 64; ret;
        take: bar.sync 3, 64; ld.shared.u32 %r1, [gift]; st.u32 [%own], %r1;";
    assert_eq!(block(64, consumer_first), each(64, |t| if t < 32 { 7 } else { 0 }));
}

#[test]
fn threads_that_can_never_meet_are_a_fault() {
    let body = "setp.lt.u32 %p1, %t, 32; @%p1 bar.sync 0; @!%p1 bar.sync 1;";
    assert!(Test { block: [64, 1, 1], ..kernel(body) }.fault().contains("never come"));
}

#[test]
fn shuffles() {
    let shuffle = |mode: &str, operands: &str| {
        block(
            64,
            &format!(
                "shfl.sync.{mode}.b32 %r1|%p1, %t, {operands}, -1; @!%p1 add.u32 %r1, %r1, 100; st.u32 [%own], %r1;"
            ),
        )
    };
    assert_eq!(shuffle("down", "3, 31"), each(64, |t| if t % 32 < 29 { t + 3 } else { t + 100 }));
    assert_eq!(shuffle("up", "2, 0x1800"), each(64, |t| if t % 8 >= 2 { t - 2 } else { t + 100 }));
    assert_eq!(shuffle("bfly", "5, 31"), each(64, |t| t ^ 5));
    assert_eq!(shuffle("idx", "19, 0x101f"), each(64, |t| t / 16 * 16 + 3));
}

#[test]
fn votes_and_matches() {
    let result =
        |code: &str| block(40, &format!("and.b32 %r2, %t, 3; setp.lt.u32 %p1, %t, 34; {code}; st.u32 [%own], %r1;"));
    let by_warp = |first, second| each(40, |t| if t < 32 { first } else { second });
    assert_eq!(result("vote.sync.ballot.b32 %r1, %p1, -1"), by_warp(u32::MAX, 3));
    assert_eq!(result("vote.sync.all.pred %p2, %p1, -1; selp.u32 %r1, 1, 0, %p2"), by_warp(1, 0));
    assert_eq!(result("vote.sync.any.pred %p2, !%p1, -1; selp.u32 %r1, 1, 0, %p2"), by_warp(0, 1));
    assert_eq!(result("vote.sync.uni.pred %p2, !%p1, -1; selp.u32 %r1, 1, 0, %p2"), by_warp(1, 0));
    assert_eq!(result("neg.s32 %r2, %t; redux.sync.min.s32 %r1, %r2, -1"), by_warp(-31_i32 as u32, -39_i32 as u32));
    assert_eq!(result("match.all.sync.b32 %r1|%p2, %warpid, -1"), by_warp(u32::MAX, 0xff));
    assert_eq!(
        result("match.any.sync.b32 %r1, %r2, -1"),
        each(40, |t| (if t < 32 { 0x1111_1111 } else { 0x11 }) << (t % 4))
    );
    assert_eq!(result("mov.u32 %r1, %lanemask_le"), each(40, |t| u32::MAX >> (31 - t % 32)));
}

#[test]
fn parts_of_a_warp_exchange_on_their_own() {
    let body = "setp.lt.u32 %p1, %t, 8; @%p1 bra few;
        activemask.b32 %r1; bra join;
        few: shfl.sync.idx.b32 %r1, %t, 5, 31, 0xff;
        join: bar.warp.sync -1; st.u32 [%own], %r1;";
    assert_eq!(block(32, body), each(32, |t| if t < 8 { 5 } else { 0xffff_ff00 }));
}
