//! Recorded operations, from their records to their results.

use super::{SegmentCompiler, Step};
use crate::error::{Message, Result};
use crate::warp::tests::{Writer, conditional_record, copy_record, launch_record, packed, record};

/// The numbers by which records name element types.
const I32: u8 = 1;
const U64: u8 = 4;
const F32: u8 = 5;
const F64: u8 = 6;

/// Adds 1 to the word for each item, in a grid-stride loop.
const COUNT_ITEMS: &str = "{ .reg .pred %p; .reg .b32 %r<3>; .reg .b64 %d<2>;
    ld.param.u32 %r0, [bounds]; ld.param.u64 %d0, [word]; mad.lo.u32 %r1, %ctaid.x, %ntid.x, %tid.x;
    again: setp.ge.u32 %p, %r1, %r0; @%p ret; red.add.u32 [%d0], 1;
    mad.lo.u32 %r1, %nctaid.x, %ntid.x, %r1; bra again; }";

/// Each region after a run, or the message of its failure.
fn try_run(writer: &Writer) -> Result<Result<Vec<Vec<u8>>, String>> {
    let segment = writer.parse()?;
    let compiled = SegmentCompiler::new(Some(1000)).compile(&segment)?;
    let mut memory = vec![0; segment.memory_bytes];
    for (offset, data) in &segment.initial {
        memory[*offset..][..data.len()].copy_from_slice(data);
    }
    let (mut scratch, mut message) = (vec![u128::MAX; compiled.scratch_bytes().div_ceil(16)], Message::default());
    for index in 0..segment.operations.len() {
        if compiled.run(index, &mut memory, bytemuck::cast_slice_mut(&mut scratch), &mut |_| {}, &mut message).is_err()
        {
            return Ok(Err(message.as_str().into()));
        }
    }
    Ok(Ok(segment.initial.iter().map(|(offset, data)| memory[*offset..][..data.len()].to_vec()).collect()))
}

fn counting(regions: &[Vec<u8>], records: &[Vec<u8>]) -> Writer {
    Writer { kernel_body: COUNT_ITEMS, ..Writer::new(regions, records) }
}

fn run(regions: &[Vec<u8>], records: &[Vec<u8>]) -> Vec<Vec<u8>> {
    try_run(&counting(regions, records)).unwrap().unwrap()
}

fn failure(regions: &[Vec<u8>], records: &[Vec<u8>]) -> String {
    try_run(&counting(regions, records)).unwrap().unwrap_err()
}

fn count_at(region: u32, offset: u64, threads: u32) -> Vec<u8> {
    launch_record(threads, 0, Some((1, region, offset)))
}

/// Of keys in region 0 and values in region 1.
fn radix_sort(count: u32, bits: [u32; 2], value_bytes: u32, dtype: u8) -> Vec<u8> {
    record(12, packed![[0, 1], [0_u64; 2], count, bits, value_bytes, dtype, [0_u8; 3]])
}

/// As `radix_sort`, with bounds in region 2, where each end is the next start.
fn segmented_sort(count: u32, segments: u32) -> Vec<u8> {
    record(11, packed![[0, 1, 2, 2], [0_u64, 0, 0, 4], count, segments, I32, [0_u8; 3]])
}

/// Of every other element of a 3 by 4 array in region 0, in the two rows that region 1 lists.
fn indexed_fill() -> Vec<u8> {
    let axes = packed![[2, 2, 0, 0], [3, 2, 0, 0], [4, 2, 0, 0], [1, -1, -1, -1], [0_u64; 4]];
    record(22, packed![0, 1, 1_u64, 2_u64, axes, 9_u8])
}

/// From region 1 to region 0, of pairs that lie 12 bytes apart.
fn scan(inclusive: u8) -> Vec<u8> {
    record(9, packed![[0, 1], [0_u64; 2], [3, 12, 8, 2], I32, inclusive, 0_u16])
}

/// Of two pairs in region 1, and for kind 2 those in region 2.
fn reduction(kind: u8, dtype: u8, bytes: u32) -> Vec<u8> {
    record(16, packed![[1, 2, 0], 2, [0_u64; 3], [2 * bytes, 2 * bytes, 2], kind, dtype, 0_u16])
}

fn run_lengths(count: u32) -> Vec<u8> {
    record(13, packed![[0, 1, 2, 3], [0_u64; 4], count, 0])
}

#[test]
fn a_relocation_may_point_into_a_region() {
    assert_eq!(run(&[packed![[0; 3]]], &[count_at(0, 8, 10)]), [packed![[0, 0, 10]]]);
    assert!(
        failure(&[packed![0]], &[launch_record(1, 0, Some((3, 0, 0)))]).starts_with("kernel 'work' tried to write")
    );
}

#[test]
fn a_launch_with_few_blocks_strides_over_the_rest() {
    assert_eq!(run(&[packed![0]], &[launch_record(99, 2, Some((1, 0, 0)))]), [packed![99]]);
}

#[test]
fn launches_share_code_when_they_are_alike_or_many() {
    let records: Vec<_> = (0..40).map(|launch| count_at(0, launch / 2 * 4, 3)).collect();
    let writer = counting(&[packed![[0; 20]]], &records);
    assert_eq!(try_run(&writer).unwrap().unwrap(), [packed![[6; 20]]]);

    let mut compiler = SegmentCompiler::new(None);
    let segments = [(); 2].map(|()| compiler.compile(&writer.parse().unwrap()).unwrap());
    let code =
        |step: &Step| if let Step::Launch { kernel, .. } = step { std::sync::Arc::as_ptr(kernel) } else { panic!() };
    let distinct: std::collections::HashSet<_> = segments.iter().flat_map(|segment| &segment.steps).map(code).collect();
    assert_eq!((distinct.len(), compiler.module_times().len()), (9, 1));

    compiler.compile(&Writer { kernel_body: "{ exit; }", ..writer }.parse().unwrap()).unwrap();
    assert_eq!(compiler.module_times().len(), 2, "a module with the same name and hash, but other PTX");
}

#[test]
fn an_id_that_a_kernel_reads_through_is_refused() {
    let writer = Writer::new(&[packed![0]], &[launch_record(1, 0, None)]);
    assert!(try_run(&writer).unwrap().is_ok(), "a number that is not used as an address");
    let refusal = try_run(&Writer { kernel_body: COUNT_ITEMS, ..writer }).unwrap_err().to_string();
    assert!(refusal.contains("kernel 'work'") && refusal.contains("wp.handle"), "{refusal}");
}

#[test]
fn copies_and_fills() {
    let memset = record(5, packed![0, -3, 1_u64, 2_u64]);
    let tile = record(10, packed![0, 3, 3_u64, 3_u64, [1_u8, 2, 3]]);
    let (from_host, allocation) = (record(2, packed![0, 0, 12_u64, 1_u64, 7_u8]), record(6, packed![0, 0, 16_u64]));
    let after = run(&[vec![0; 16]], &[allocation, memset, tile, from_host, copy_record((0, 13), (0, 11), 2)]);
    assert_eq!(after, [[0, 253, 253, 1, 2, 3, 1, 2, 3, 1, 2, 3, 7, 3, 7, 0]]);
}

#[test]
fn an_indexed_fill_checks_its_indices() {
    assert_eq!(run(&[vec![0; 12], packed![2, 0]], &[indexed_fill()])[0], [0, 9, 0, 9, 0, 0, 0, 0, 0, 9, 0, 9]);
    for index in [3, -1, 1_000_000_000] {
        assert!(failure(&[vec![0; 12], packed![0, index]], &[indexed_fill()]).contains(&format!("index {index}")));
    }
}

#[test]
fn scans_sums_and_inner_products() {
    let regions = [packed![[0; 6]], packed![[1, 10, 99, 2, 20, 99, i32::MAX, 30]]];
    assert_eq!(run(&regions, &[scan(1)])[0], packed![[1, 10, 3, 30, i32::MIN + 2, 60]]);
    assert_eq!(run(&regions, &[scan(0)])[0], packed![[0, 0, 1, 10, 3, 30]]);
    assert_eq!(run(&[vec![0; 8], packed![[1_f32, 2., 3., 4.]]], &[reduction(1, F32, 4)])[0], packed![4_f32, 6_f32]);
    let regions = [vec![0; 8], packed![[1_f64, 2., 3., 4.]], packed![[1_f64, 10., 100., 1000.]]];
    assert_eq!(run(&regions, &[reduction(2, F64, 8)])[0], packed![4321_f64]);
}

#[test]
fn a_sort_survives_the_copies_that_a_gpu_records_after_it() {
    let copies = |bytes| [0, 1].map(|region| copy_record((region, 0), (region, bytes), bytes));
    let regions = [packed![[2_f32, 0., -1., -0., f32::NEG_INFINITY], [7; 5]], packed![[0, 1, 2, 3, 4], [7; 5]]];
    let sorted = [packed![[[f32::NEG_INFINITY, -1., 0., -0., 2.]; 2]], packed![[[4, 2, 1, 3, 0]; 2]]];
    let sort = radix_sort(5, [0, 32], 4, F32);
    assert_eq!(run(&regions, std::slice::from_ref(&sort)), sorted);
    assert_eq!(run(&regions, &[&[sort][..], &copies(20)].concat()), sorted);

    // The segment from 5 to 9 does not exist, and the first and last pairs are in none.
    let regions = [packed![[9, 5, -5, 4, 3, 0], [7; 6]], packed![[0, 1, 2, 3, 4, 5], [7; 6]], packed![[1, 3, 5, 9]]];
    let sorted = [packed![[[9, -5, 5, 3, 4, 0]; 2]], packed![[[0, 2, 1, 4, 3, 5]; 2]]];
    assert_eq!(run(&regions, &[&[segmented_sort(6, 3)][..], &copies(24)].concat())[..2], sorted);
}

#[test]
fn a_radix_sort_looks_only_at_its_bits_and_is_stable() {
    let regions = [packed![[0x21_u64, u64::MAX, 0x113, 0x12], [0_u64; 4]], packed![[0_i64, 1, 2, 3], [0_i64; 4]]];
    assert_eq!(run(&regions, &[radix_sort(4, [4, 8], 8, U64)])[1], packed![[[2_i64, 3, 0, 1]; 2]]);
    assert_eq!(run(&regions, &[radix_sort(4, [0, 64], 8, U64)])[1], packed![[[3_i64, 0, 2, 1]; 2]]);
}

#[test]
fn run_length_encoding() {
    let regions = [packed![[4, 4, 7, 4, 4]], vec![0; 20], vec![0; 20], packed![9]];
    assert_eq!(run(&regions, &[run_lengths(5)])[1..], [packed![[4, 7, 4, 0, 0]], packed![[2, 1, 2, 0, 0]], packed![3]]);
    assert_eq!(run(&regions, &[run_lengths(0)])[3], packed![0]);
}

#[test]
fn conditions_nest_and_a_while_tests_first() {
    // Region 1 counts up to zero. Each turn adds 1 or 100 to region 0, as region 2 says.
    let choice = conditional_record(7, 2, &[count_at(0, 0, 1)], &[count_at(0, 0, 100)]);
    let records = [conditional_record(8, 1, &[choice, count_at(1, 0, 1)], &[])];
    for (start, flag, total) in [(-3, 5, 3), (-2, 0, 200), (0, 0, 0)] {
        assert_eq!(run(&[packed![0], packed![start], packed![flag]], &records)[0], packed![total]);
    }
    let endless = failure(&[packed![0], packed![1], packed![1]], &records);
    assert!(endless.contains("kernel 'work'") && endless.contains("loop budget"), "{endless}");
    assert!(failure(&[packed![1]], &[conditional_record(8, 0, &[], &[])]).contains("loop budget"));
}

#[test]
fn a_record_with_a_flipped_bit_is_refused_or_runs_safely() {
    let regions = [(); 4].map(|()| packed![[[1, 2, 0, 5]; 4]]);
    let records = [
        radix_sort(5, [0, 32], 4, F32),
        segmented_sort(6, 3),
        indexed_fill(),
        scan(1),
        reduction(2, F64, 8),
        run_lengths(5),
    ];
    for record in records {
        let survives = |bit: &usize| {
            let mut flipped = record.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            try_run(&Writer::new(&regions, &[flipped])).is_ok()
        };
        assert!((1..8 * record.len()).contains(&(0..8 * record.len()).filter(survives).count()));
    }
}
