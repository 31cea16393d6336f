//! Another Rust library in the same program, with a standard library and an unwinder of its own.

#[unsafe(no_mangle)]
pub extern "C" fn neighbour_catches_a_panic() -> i32 {
    std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(vec![1]))).is_err().into()
}
