//! A Warp segment: its metadata, and then its capture and PTX modules.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let files = spinal_fuzz::loose_files(data);
    let Some(((_, metadata), files)) = files.split_first() else { return };
    let mut archive = [b"WRPB", &1u32.to_le_bytes()[..], &(files.len() as u32).to_le_bytes()].concat();
    for (name, contents) in files {
        let lengths = ((name.len() as u32).to_le_bytes(), (contents.len() as u64).to_le_bytes());
        archive.extend([&lengths.0[..], name.as_bytes(), &lengths.1, contents].concat());
    }
    spinal::fuzzing::run_segment(archive, &String::from_utf8_lossy(metadata));
});
