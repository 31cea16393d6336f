//! Entry points for `tests/fuzz`. They only exist under `cargo fuzz`.

use crate::backend::cpu::SegmentCompiler;
use crate::error::Message;
use crate::warp::Segment;

/// Reads, compiles and runs a Warp segment, as far as it goes.
pub fn run_segment(archive: Vec<u8>, runtime_metadata: &str) {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C, align(64))]
    struct Line([u8; 64]);

    let Ok(segment) = Segment::parse(&archive.into(), runtime_metadata) else { return };
    let Ok(compiled) = SegmentCompiler::new(Some(10_000)).compile(&segment) else { return };
    let [mut memory, mut scratch] =
        [segment.memory_bytes, compiled.scratch_bytes()].map(|bytes| bytemuck::zeroed_vec::<Line>(bytes.div_ceil(64)));
    let memory = &mut bytemuck::cast_slice_mut(&mut memory)[..segment.memory_bytes];
    segment.initial.iter().for_each(|(offset, data)| memory[*offset..][..data.len()].copy_from_slice(data));
    let _ = (0..segment.operations.len()).try_for_each(|index| {
        compiled.run(index, memory, bytemuck::cast_slice_mut(&mut scratch), &mut |_| (), &mut Message::default())
    });
}
