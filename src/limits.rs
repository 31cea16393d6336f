//! What a pipeline may ask for. Each limit is far above what robots use, and stops a damaged file early.

use crate::error::{Error, Result, ensure};

/// The bytes of a description.
pub(crate) const DESCRIPTION_BYTES: usize = 4 << 20;
/// The bytes of a model, a weights file or a file of initial values.
pub(crate) const FILE_BYTES: usize = 2 << 30;
/// The bytes of a PT2 archive's graph, as JSON.
pub(crate) const PROGRAM_BYTES: usize = 64 << 20;
/// The bytes that a PT2 or TorchScript archive expands to, beyond twice its own size.
pub(crate) const INFLATED_BYTES: usize = 128 << 20;
/// The bytes of each pickle in a TorchScript archive, and of all its source.
pub(crate) const SCRIPT_BYTES: usize = 8 << 20;
/// The instructions of one pickle.
pub(crate) const PICKLE_INSTRUCTIONS: usize = 1_000_000;
/// The expressions that one call of a TorchScript module evaluates, and the items of lists that it copies.
pub(crate) const SCRIPT_STEPS: usize = 4_000_000;
/// How deep its calls, branches and brackets may nest, all together.
pub(crate) const SCRIPT_NESTING: usize = 200;
/// A recipe's joints, its terms, and the ticks of its history.
pub(crate) const RECIPE_ITEMS: usize = 1024;
/// The files and folders that the search for a policy looks at.
pub(crate) const SEARCHED_ENTRIES: usize = 50_000;
/// The axes of a tensor.
pub(crate) const RANK: usize = 16;
/// The elements of a tensor.
pub(crate) const ELEMENTS: usize = 1 << 28;
/// The operations of a pipeline once lowered, with its recurrences unrolled.
pub(crate) const OPERATIONS: usize = 500_000;
/// The separate stretches of memory that a pipeline's copies move.
pub(crate) const COPY_RUNS: usize = 4 << 20;
/// The bytes of an instance's arena, unless an option says otherwise.
pub(crate) const ARENA_BYTES: usize = 1 << 30;
/// The most that the option may say: offsets into the arena have 32 bits.
pub(crate) const LARGEST_ARENA_BYTES: usize = 4095 << 20;
/// The bytes of one table or tensor that loading builds.
pub(crate) const TABLE_BYTES: usize = 256 << 20;
/// The threads of one instance.
pub(crate) const THREADS: usize = 256;
/// The bytes of constants computed at load, beyond twice those that the files store.
pub(crate) const FOLDED_BYTES: usize = 128 << 20;
/// The multiplications, or the like, that computing them takes, beyond 64 for each byte that the files store.
pub(crate) const FOLDED_WORK: u64 = 4_000_000_000;
/// How deep functions and branches may nest in a model.
pub(crate) const NESTING: usize = 32;

/// The number of elements in a shape, if it is within the limits.
pub(crate) fn element_count(shape: &[usize]) -> Result<usize> {
    // Empty axes count as one, so that no partial product of an accepted shape overflows.
    let extent = shape.iter().try_fold(1usize, |product, &length| product.checked_mul(length.max(1)));
    ensure!(
        shape.len() <= RANK && extent.is_some_and(|extent| extent <= ELEMENTS),
        LimitExceeded,
        "a tensor of shape {shape:?} is past the limit of {RANK} axes and {ELEMENTS} elements; \
         if that size is not intended, export the model again"
    );
    Ok(shape.iter().product())
}

/// Checks the size of something that loading builds whole, such as a list of indices.
pub(crate) fn check_table(bytes: usize) -> Result<()> {
    ensure!(
        bytes <= TABLE_BYTES,
        LimitExceeded,
        "loading needs over {} MiB for one tensor; use smaller tensors or a smaller batch",
        TABLE_BYTES >> 20
    );
    Ok(())
}

pub(crate) fn check_arena(bytes: usize, limit: usize) -> Result<()> {
    if bytes <= limit {
        return Ok(());
    }
    let cause =
        format!("a tick needs {} MiB of working memory, and the limit is {} MiB", bytes.div_ceil(1 << 20), limit >> 20);
    // So much is more likely a damaged file, with which another engine would exhaust the machine.
    ensure!(bytes <= LARGEST_ARENA_BYTES, LimitExceeded, "{cause}; use smaller tensors or a smaller batch");
    Err(Error::native_limit(format!("{cause}; raise it with --arena-limit (the option `arena_limit`)")))
}
