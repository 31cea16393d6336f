//! Writes captures, and reads them back.

use bytes::Bytes;

use super::{Segment, launch};
use crate::error::{Result, Status};

/// The little-endian bytes of numbers, arrays of numbers and byte strings, one after another.
macro_rules! packed {
    ($($field:expr),* $(,)?) => {
        [$($crate::warp::tests::Field::bytes(&$field)),*].concat()
    };
}
pub(crate) use packed;

pub(crate) trait Field {
    fn bytes(&self) -> Vec<u8>;
}

macro_rules! number_fields {
    ($($ty:ty)+) => {$(
        impl Field for $ty {
            fn bytes(&self) -> Vec<u8> {
                self.to_le_bytes().into()
            }
        }
    )+};
}
number_fields!(u8 u16 i32 u32 i64 u64 f32 f64);

impl<T: Field, const N: usize> Field for [T; N] {
    fn bytes(&self) -> Vec<u8> {
        self.iter().flat_map(T::bytes).collect()
    }
}

impl Field for Vec<u8> {
    fn bytes(&self) -> Vec<u8> {
        self.clone()
    }
}

impl Field for &str {
    fn bytes(&self) -> Vec<u8> {
        packed![self.len() as u32, self.as_bytes().to_vec()]
    }
}

pub(crate) fn record(kind: u32, fields: Vec<u8>) -> Vec<u8> {
    packed![kind, fields.len() as u32 + 8, fields]
}

pub(crate) fn copy_record((to, to_offset): (u32, u64), (from, from_offset): (u32, u64), bytes: u64) -> Vec<u8> {
    record(4, packed![to, from, to_offset, from_offset, bytes])
}

/// An `if` (kind 7) or a `while` (kind 8) on the first word of a region.
pub(crate) fn conditional_record(kind: u32, region: u32, then: &[Vec<u8>], otherwise: &[Vec<u8>]) -> Vec<u8> {
    let sizes = [then, otherwise].map(|records| [records.concat().len() as u32, records.len() as u32]);
    record(kind, packed![region, 0, 0_u64, sizes, then.concat(), otherwise.concat()])
}

/// A launch in one dimension of the kernel `work`, whose one argument is a word with a relocation or else 2^46.
pub(crate) fn launch_record(threads: u32, max_blocks: i32, relocation: Option<(u8, u32, u64)>) -> Vec<u8> {
    let count = u32::from(relocation.is_some());
    let relocation = relocation.map(|(kind, region, offset)| packed![0, region, offset, kind, [0_u8; 7]]);
    let geometry = packed![[threads, 0, 0, 0], 1, [u64::from(threads); 2], max_blocks, 4, 0, 1, [1_u8, 0, 0, 0]];
    let sizes = packed![[4_u16, 4, 1, 0], count, 8, *b"work", *b"hash"];
    record(1, packed![geometry, sizes, [1, count as u16], [0, 8, 8], relocation.unwrap_or_default(), 1_u64 << 46])
}

/// A segment with one module, whose one output is region 0.
#[derive(Clone)]
pub(crate) struct Writer {
    pub format: u32,
    pub regions: Vec<Vec<u8>>,
    pub records: Vec<Vec<u8>>,
    /// What follows the parameters `bounds` and `word` of the kernel `work`.
    pub kernel_body: &'static str,
    pub module_file: &'static str,
    pub meshes: u32,
}

impl Writer {
    pub fn new(regions: &[Vec<u8>], records: &[Vec<u8>]) -> Self {
        let (regions, records) = (regions.to_vec(), records.to_vec());
        Self { format: 20, regions, records, kernel_body: "{ ret; }", module_file: "m.ptx", meshes: 0 }
    }

    fn archive(&self) -> Vec<u8> {
        let detail = |bytes: Vec<u8>| if self.format >= 18 { bytes } else { Vec::new() };
        let module = packed!["hash", "tools", self.module_file, 75, detail(packed![[""; 3], [0_u8; 18]])];
        let kernel = packed!["work", "hash", "forward", "backward", [0, 0, 256]];
        let counts = [75, 1, 1, 1, self.meshes, 0];
        let metadata = packed![self.format, detail(packed!["1.23.4"]), counts, module, kernel, "out", 0];
        let region = |(id, data): (u32, &Vec<u8>)| packed![id, 1, data.len() as u64, 1_u64, *data];
        let memory = packed![self.regions.len() as u32, (0..).zip(&self.regions).flat_map(region).collect::<Vec<_>>()];
        let operations = packed![self.records.len() as u32, self.records.concat()];

        let (mut table, mut sections) = (Vec::new(), Vec::new());
        for (kind, section) in (1..).zip([metadata, memory, operations]) {
            table.extend(packed![kind, 0, (64 + 3 * 32 + sections.len()) as u64, [section.len() as u64; 2]]);
            sections.extend(section);
        }
        let capture = packed![*b"WRP1", self.format, 0, 3, 64_u64, [0; 10], table, sections];
        let ptx = format!(
            ".version 8.0\n.entry forward(.param .align 8 .b8 bounds[24], .param .u64 word) {}",
            self.kernel_body
        );
        let file = |name: &str, data: Vec<u8>| packed![name, data.len() as u64, data];
        packed![
            *b"WRPB",
            1,
            2,
            file("segment.wrp", capture),
            file(&format!("segment_modules/{}", self.module_file), ptx.into())
        ]
    }

    fn parse_archive(&self, archive: Vec<u8>) -> Result<Segment> {
        let output =
            serde_json::json!({"param_name": "out", "dtype": "uint8", "shape": [self.regions[0].len()], "mask": true});
        let masked = serde_json::json!({"param_name": null, "dtype": "float32", "shape": [0], "mask": false});
        Segment::parse(
            &Bytes::from(archive),
            &serde_json::json!({"inputs": [], "outputs": [masked, output]}).to_string(),
        )
    }

    pub fn parse(&self) -> Result<Segment> {
        self.parse_archive(self.archive())
    }
}

fn one_launch() -> Writer {
    Writer::new(&[vec![1; 12], vec![2; 4]], &[launch_record(10, 0, Some((1, 0, 8)))])
}

#[track_caller]
fn assert_refused(writer: Writer, status: Status, words: &str) {
    let error = writer.parse().unwrap_err();
    assert!(error.status() == status && error.to_string().contains(words), "{error:?}");
}

#[test]
fn every_format_reads_as_the_same_model() {
    for format in [15, 16, 18, 19, 20] {
        let segment = Writer { format, ..one_launch() }.parse().unwrap();
        assert_eq!(segment.warp_version.as_deref(), (format >= 18).then_some("1.23.4"));
        assert_eq!((segment.memory_bytes, segment.initial[1].0, segment.outputs[0].is_none()), (128, 64, true));
        let [super::Operation::Launch(launch)] = &segment.operations[..] else { panic!("{segment:?}") };
        assert_eq!((&*launch.name, &*launch.entry, launch.grid), ("work", "forward", [3, 1, 1]));
        assert_eq!(launch.arguments(1000, |id| id), [packed![10, 0, 10_u64, 1_u64], packed![1008_u64]]);
        assert_eq!(segment.warnings, [""; 0]);
    }
}

#[test]
fn other_formats_are_refused_with_their_writer() {
    for (format, writer) in [(21, "Warp 1.23.4"), (14, "before 1.16"), (17, "development build")] {
        assert_refused(Writer { format, ..one_launch() }, Status::Unsupported, writer);
        assert_refused(Writer { format, ..one_launch() }, Status::Unsupported, "Warp 1.16 to 1.20");
    }
}

#[test]
fn what_is_not_an_array_is_refused_by_name() {
    assert_refused(Writer { meshes: 1, ..one_launch() }, Status::InvalidFile, "damaged");
    assert_refused(
        Writer { module_file: "m.sm86.cubin", ..one_launch() },
        Status::Unsupported,
        "'tools' holds only a cubin",
    );
    let handle = launch_record(1, 0, Some((2, 0, 77)));
    let others = [(17, "BVH"), (19, "hash grid"), (23, "mesh"), (26, "volume")];
    for (record, name) in
        others.map(|(kind, name)| (record(kind, Vec::new()), name)).into_iter().chain([(handle, "mesh")])
    {
        assert_refused(Writer { records: vec![record], ..one_launch() }, Status::Unsupported, name);
    }
}

#[test]
fn operations_must_stay_in_their_regions() {
    for record in
        [copy_record((0, 0), (1, 1), 4), copy_record((0, u64::MAX), (1, 0), 4), launch_record(1, 0, Some((1, 1, 5)))]
    {
        assert_refused(Writer { records: vec![record], ..one_launch() }, Status::InvalidFile, "do not fit in region");
    }
    let nested = (0..40).fold(copy_record((0, 0), (1, 0), 4), |inner, _| conditional_record(7, 1, &[inner], &[]));
    assert_refused(Writer { records: vec![nested], ..one_launch() }, Status::LimitExceeded, "nest");
}

#[test]
fn a_segment_that_cannot_change_an_output_draws_a_warning() {
    let warnings =
        |records: &[Vec<u8>]| Writer { records: records.to_vec(), ..one_launch() }.parse().unwrap().warnings.concat();
    assert!(warnings(&[]).contains("records no work"));
    assert!(warnings(&[launch_record(0, 0, Some((1, 0, 0)))]).contains("records no work"));
    assert!(warnings(&[copy_record((1, 0), (0, 0), 4)]).contains("never writes its output 1"));
    assert_eq!(warnings(&[conditional_record(7, 1, &[], &[copy_record((0, 8), (1, 0), 4)])]), "");
}

#[test]
fn grids_are_those_of_warps_replay() {
    assert_eq!(launch::grid(100, 256, Some(8)), [8, 1, 1]);
    assert_eq!(launch::grid(100, 256, None), [100, 1, 1]);
    assert_eq!(launch::grid(65_537, 256, None), [65_536, 2, 1]);
    assert_eq!(launch::grid(1 << 31, 1024, None), [16_384, 65_535, 3]);
}

#[test]
fn no_cut_or_flipped_bit_panics() {
    let mut writer = one_launch();
    writer.records.push(conditional_record(8, 1, &[copy_record((0, 0), (1, 0), 4)], &[]));
    let archive = writer.archive();
    for at in 0..archive.len() {
        assert!(writer.parse_archive(archive[..at].to_vec()).is_err());
        for bit in 0..8 {
            let mut flipped = archive.clone();
            flipped[at] ^= 1 << bit;
            assert!(writer.parse_archive(flipped).map_or(true, |segment| segment.memory_bytes <= 192));
        }
    }
}
