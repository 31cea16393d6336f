//! What the host and our kernels exchange. `scripts/build-kernels` turns the constants, enums and structs of this
//! file into a C++ header, so each is declared once.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

/// The threads in each block of our kernels.
pub const BLOCK_THREADS: u32 = 256;
/// How many steps one launch holds in shared memory.
pub const STEPS_PER_LAUNCH: u32 = 128;
/// The rows and the columns of a block's part of a tiled product, and how much of the depth it takes at a time.
pub const TILE: u32 = 64;
pub const TILE_DEPTH: u32 = 16;
pub const MAP_INSTRUCTIONS: u32 = 16;
/// The most time that the device counts, so that adding a period cannot overflow.
pub const LONGEST_NS: i64 = 0x4000000000000000;
/// Marks an [`Address`] as an offset into the weights.
pub const IN_WEIGHTS: u64 = 0x8000000000000000;

/// An offset into the arena or the weights, so that instances can share their steps.
pub type Address = u64;
pub type Array<T, const N: usize> = [T; N];

/// An address on the device. Zero is null.
#[repr(transparent)]
pub struct Pointer<T>(pub u64, PhantomData<T>);

impl<T> From<u64> for Pointer<T> {
    fn from(address: u64) -> Self {
        Self(address, PhantomData)
    }
}

impl<T> Clone for Pointer<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Pointer<T> {}
// SAFETY: it is a `u64`.
unsafe impl<T> Zeroable for Pointer<T> {}
// SAFETY: likewise.
unsafe impl<T: 'static> Pod for Pointer<T> {}

macro_rules! records {
    ($($(#[$doc:meta])* struct $name:ident { $($(#[$note:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Pod, Zeroable)]
        #[repr(C)]
        pub struct $name { $($(#[$note])* pub $field: $type),* }
    )*};
}

/// What a [`Step`] does. Its body is the record of the same name, unless a record says that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub enum Kind {
    Pack, Rearrange, Fill, Map, Instruction, Reduce, Product, Convolve, Tiles, SumSlices, Gather, Scatter,
    Begin, Feed, Sample, Admit, Backup, Stage, Commit, Finish,
    FillIndexed, Scan, Sum, Sort, RunLengths, Build, Transpose, Compress,
}

#[derive(Clone, Copy)]
#[rustfmt::skip]
pub enum Function { Unary, Binary, Compare, Select, Cast }

#[derive(Clone, Copy)]
#[rustfmt::skip]
pub enum Operand { Elements, Scalar, Cycle, Result }

#[derive(Clone, Copy)]
#[rustfmt::skip]
pub enum Reduction { Fold, Scan, Position }

/// Why a computation failed.
#[derive(Clone, Copy)]
#[rustfmt::skip]
pub enum FailureKind { Division, Index, Budget, Matrix }

// The plan's primitives.
records! {
    struct Step { kind: u32, /** Its position in the plan. */ label: u32, body: Array<u64, 24> }

    /// The first failure of a tick's computation.
    struct Failure {
        /// The step's label plus one, or zero.
        step: u32,
        kind: u32,
        index: i64,
        len: u64,
        /// The turns that recorded loops have taken.
        turns: u64,
        /// Like `step`, for a foreign call. The host sets it.
        foreign_step: u32,
        padding: u32,
    }

    struct Frame { arena: Pointer<u8>, weights: Pointer<u8>, failure: Pointer<Failure> }

    /// The elements from `first` on come from `from`, which is in bytes, and lie `stride` elements apart.
    struct Run { first: u32, from: u32, stride: i32 }

    /// One run is held in `run`, and more in `runs`.
    struct Pack { to: Address, from: Address, runs: Address, run_count: u32, len: u32, size: u32, run: Run }

    struct CopyAxis { len: u32, from: i32, to: u32 }

    /// A box of `len` elements. Its `axes` start with the outermost.
    struct Rearrange { to: Address, from: Address, axes: Address, rank: u32, len: u32, size: u32, padding: u32 }

    struct Fill { to: Address, pattern: Address, pattern_len: u32, len: u32, size: u32, padding: u32 }

    /// The next `count` steps are its instructions.
    struct Map { len: u32, count: u32 }

    struct Instruction {
        to: Address,
        /// For a result, the earlier instruction's position.
        arguments: Array<Address, 3>,
        operands: Array<u32, 3>,
        types: Array<u32, 3>,
        /// For a cycle: how often each element serves, and how many there are.
        repeats: Array<u32, 3>,
        periods: Array<u32, 3>,
        argument_count: u32,
        function: u32,
        op: u32,
        dtype: u32,
        is_stored: u32,
        padding: u32,
    }

    struct Reduce {
        to: Address,
        from: Address,
        reduction: u32,
        op: u32,
        largest: u32,
        last: u32,
        dtype: u32,
        lines: u32,
        len: u32,
        inner: u32,
        /// How many threads share a line of a fold: a power of two.
        slices: u32,
        padding: u32,
    }

    /// How a window moves along one axis of an image.
    struct Window { len: u32, stride: u32, places: u32, taps: u32, step: u32, dilation: u32, before: u32 }

    /// Rows of a left matrix that are read where they lie. A row is an image and a place, and the depth is the taps and
    /// then the channels.
    struct Windows { down: Window, across: Window, image_stride: u32, channels: u32, channel_stride: u32 }

    /// A stored integer stands for `(integer − zero) × scale`, in four adjacent columns.
    struct Quantization { zeros: Array<f32, 4>, scales: Array<f32, 4> }

    /// Also the body of `Convolve`, `Tiles` and `SumSlices`. A convolution has a matrix for each group of channels.
    struct Product {
        to: Address,
        left: Address,
        right: Address,
        /// These two lie in the weights, and are zero if they are absent.
        scales: Address,
        shifts: Address,
        addend: Address,
        /// Likewise: for each matrix of the weights and each group of four columns.
        quantization: Address,
        /// For `Convolve` and `Tiles`.
        windows: Address,
        /// Scratch memory: each slice's sums, laid out as the result is.
        slice_sums: Address,
        /// From one matrix of the result to the next, and from one row to the next.
        to_strides: Array<u32, 2>,
        left_strides: Array<u32, 3>,
        right_strides: Array<u32, 3>,
        batch: u32,
        rows: u32,
        depth: u32,
        columns: u32,
        dtype: u32,
        has_addend: u32,
        low: f32,
        high: f32,
        has_activation: u32,
        activation: u32,
        /// Whether each row of `right` is padded to whole, aligned groups of four. Only then may its type be another.
        is_packed: u32,
        right_dtype: u32,
        /// How many share the depth: a power of two of threads, or any number of tiles.
        slices: u32,
        padding: u32,
    }

    /// The body of a gather and of a scatter, whose `from` holds the updates.
    struct Indexed {
        to: Address,
        from: Address,
        indices: Address,
        /// Their lengths, as `u32`.
        axes: Address,
        rank: u32,
        places: u32,
        outer: u32,
        count: u32,
        run: u32,
        dtype: u32,
        combines: u32,
        op: u32,
    }
}

// What Warp's library does itself. Strides are in bytes.
records! {
    struct FillAxis { count: u32, extent: u32, stride: u32, is_indexed: u32, indices: Address }

    struct FillIndexed { to: Address, value: Address, axes: Address, len: u64, rank: u32, value_bytes: u32 }

    /// The body of a scan, and of a sum or, with `multiplies`, an inner product.
    struct Vectors {
        to: Address,
        from: Address,
        times: Address,
        to_stride: u32,
        from_stride: u32,
        times_stride: u32,
        count: u32,
        components: u32,
        dtype: u32,
        is_inclusive: u32,
        multiplies: u32,
    }

    struct Ranked { rank: u64, index: u64 }

    struct Sort {
        keys: Address,
        values: Address,
        /// Scratch memory: a [`Ranked`] for each pair.
        order: Address,
        starts: Address,
        ends: Address,
        is_segmented: u32,
        segments: u32,
        count: u32,
        key_dtype: u32,
        value_bytes: u32,
        first_bit: u32,
        end_bit: u32,
        padding: u32,
    }

    struct RunLengths { from: Address, values: Address, lengths: Address, run_count: Address, count: u64 }

    /// An array of `i32`.
    struct List { at: Address, len: u32, is_present: u32 }

    struct Topology { offsets: List, counts: List, columns: List }

    /// A `len` of zero stands for none.
    struct Blocks { values: Address, significant_bits: u64, len: u32, scalar_bytes: u32, prunes: u32, padding: u32 }

    /// What each operation on a sparse matrix has. `keys` is scratch memory: a [`Ranked`] for each block.
    struct Sparse { matrix: Topology, keys: Address, rows: u32, columns: u32, capacity: u32, padding: u32 }

    struct Build {
        sparse: Sparse,
        blocks: Blocks,
        count: List,
        rows: Address,
        columns: Address,
        ends: Address,
        order: Address,
        is_masked: u64,
    }

    struct Transpose { sparse: Sparse, result: Topology, sources: List, status: List, fixed_offsets: Address }

    /// `spare` is scratch memory for all the values.
    struct Compress { sparse: Sparse, blocks: Blocks, spare: Address, moves_values: u32, closes_gaps: u32 }
}

// The edges of a tick.
records! {
    /// A caller's tensor as its port sees it. Without `layout` it is packed. With it, `rank` pairs of a length and a
    /// stride in bytes lie there; or, if `rank` is zero, the offset of each element.
    struct Transfer { data: Pointer<u8>, layout: Pointer<i64>, dtype: u32, rank: u32 }

    /// One copy between a tensor and a port's packed bytes. It is left out if `gate` leads to zero.
    struct Exchange {
        tensor: Transfer,
        packed: Pointer<u8>,
        gate: Pointer<u32>,
        /// Takes the place of a null `tensor.layout`, unless the rank is zero.
        axes: Array<i64, 32>,
        dtype: u32,
        len: u32,
        writes_tensor: u32,
        padding: u32,
    }

    /// An input, an output or a feedback value.
    struct Slot {
        /// Its place in the arena; for feedback, that of the next value.
        memory: Pointer<u8>,
        /// Where a feedback value is committed to.
        state: Pointer<u8>,
        /// Zero if a row lasts a tick.
        row_ns: f64,
        /// Its first byte among the packed ports, and its first element among all of its side's.
        packed: u32,
        first: u32,
        dtype: u32,
        /// Zero unless it has a temporal axis.
        rows: u32,
        row_stride: u32,
        /// An input's first pair among all inputs' limits.
        first_limit: u32,
    }

    struct Side { slots: Pointer<Slot>, count: u32, elements: u32 }

    struct Limits { low: f64, high: f64 }

    /// Here and below, each guard is its `Action`.
    struct InputGuards {
        tolerance: f64,
        least_cosine: f64,
        non_finite: u32,
        limits: u32,
        limit_count: u32,
        unit_length: u32,
        tilt: u32,
        /// As in the host's `Rotation`.
        length: u32,
        stride: u32,
        component_count: u32,
        components: Array<u32, 4>,
        /// Whether a blend starts from it.
        is_measured: u32,
        padding: u32,
    }

    struct OutputGuards {
        blend_ns: i64,
        non_finite: u32,
        limits: u32,
        rate: u32,
        has_pose: u32,
        has_safe_values: u32,
        /// The input that a blend starts from plus one, or zero.
        measured: u32,
    }

    /// `measured` is an element of that input. `evidence` receives the value that broke a limit.
    struct ElementGuards { limits: Limits, per_second: f64, pose: f64, safe: f64, measured: u64, evidence: f64 }

    /// The host's struct of this name, byte for byte. So is the next.
    struct OutputState { blend_ns: i64, is_ready: u32, has_left: u16, has_new_pose: u16 }

    struct Pace { period_ns: i64, elapsed_ns: i64, delay_ns: i64, playback: u64 }

    /// As much of the host's interlock as queued ticks need, and the guards that belong to no port.
    struct Progress {
        blended_ns: i64,
        played_ns: i64,
        /// An `Origin`, or zero.
        next_blend: u32,
        is_playing: u32,
        is_returning: u32,
        has_accepted: u32,
        is_faulted: u32,
        remembers_inputs: u32,
        non_finite_state: u32,
        failed_tick: u32,
    }

    /// How a tick ended. `cause` is a `Cause`, or zero if there was no breach.
    struct Report {
        failure: Failure,
        value: f64,
        cause: u32,
        latches: u32,
        port: u32,
        element: u32,
        is_good: u32,
        is_behind: u32,
        has_computed: u32,
        has_accepted: u32,
        input_clamps: u32,
        output_clamps: u32,
    }

    /// What the host asks of one launch. A [`Transfer`] follows for each input, each output and the status word.
    struct Request {
        report: Pointer<Report>,
        /// Unless they are null, these receive the packed outputs, and the inputs that blends start from. Without a
        /// commit, the outputs are as they were computed.
        outputs: Pointer<u8>,
        inputs: Pointer<u8>,
        pace: Pace,
        /// Whether to start by taking over the last computation's feedback, and under which `Action`.
        feeds: u32,
        feedback_guard: u32,
        computes: u32,
        commits: u32,
        /// Computes, and leaves no trace.
        is_dry_run: u32,
        /// A `Cause` for which the host skips the tick, or zero.
        imposed_cause: u32,
    }

    /// The tick in progress. A breach is a number that is smaller the sooner the CPU would have found it.
    struct Tick {
        /// The breaches to computing, and to committing.
        before: u64,
        after: u64,
        /// Which of the ring's requests is next.
        cursor: u32,
        input_clamps: u32,
        output_clamps: u32,
        has_segments: u32,
        is_behind: u32,
        padding: u32,
    }

    /// Where an instance keeps all of the above. It is the body of each part of a tick.
    struct DeviceState {
        /// In pinned memory: `depth` requests, each `request_words` long with its transfers.
        ring: Pointer<u64>,
        request: Pointer<Request>,
        tick: Pointer<Tick>,
        progress: Pointer<Progress>,
        ports: Pointer<OutputState>,
        input_guards: Pointer<InputGuards>,
        input_limits: Pointer<Limits>,
        output_guards: Pointer<OutputGuards>,
        element_guards: Pointer<ElementGuards>,
        /// Packed inputs: as they were sampled or written, and the last that passed their guards.
        sampled: Pointer<u8>,
        accepted: Pointer<u8>,
        /// Packed outputs: of this tick, as they last left, and as they were when the blends began.
        staged: Pointer<u8>,
        outputs: Pointer<u8>,
        origin: Pointer<u8>,
        /// For each element of the outputs: of this tick, and of what last left.
        staged_carry: Pointer<f32>,
        carry: Pointer<f32>,
        inputs_side: Side,
        outputs_side: Side,
        feedback_side: Side,
        depth: u32,
        request_words: u32,
    }

    /// Copies a segment's memory, if the tick is to leave no trace in it.
    struct Backup { request: Pointer<Request>, tick: Pointer<Tick>, to: Pointer<u64>, from: Pointer<u64>, words: u64 }
}

impl Step {
    pub fn new<Body: Pod>(kind: Kind, body: &Body) -> Self {
        let mut step = Self { kind: kind as u32, ..Self::zeroed() };
        const { assert!(size_of::<Body>() <= size_of::<Array<u64, 24>>()) };
        bytemuck::bytes_of_mut(&mut step.body)[..size_of::<Body>()].copy_from_slice(bytemuck::bytes_of(body));
        step
    }
}
