//! The pickles, source and weights of a TorchScript archive.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some(archive) = spinal_fuzz::zipped(data) {
        let options = spinal::LoadOptions::new();
        spinal_fuzz::load_and_tick_with(options.clone().shape("x", &[3, 4]), &[("m.pt", &archive)]);
        spinal_fuzz::load_and_tick_with(options, &[("m.pt", &archive)]);
    }
});
