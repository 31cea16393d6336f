//! The files of a PT2 archive.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some(archive) = spinal_fuzz::zipped(data) {
        spinal_fuzz::load_and_tick(&[("m.pt2", &archive)]);
    }
});
