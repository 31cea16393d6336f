//! Mailboxes
//!
//! Writers and readers exchange the latest values with a loop. Neither holds the other up, or sees a torn set. One
//! thread at a time may use each; a second gets SPINAL_BUSY. Keep a bound tensor's data alive until it is replaced or
//! its writer or reader is freed. Only a commit, read or sample touches it, on the caller's thread.

use std::ffi::c_char;
use std::time::Duration;

use super::boundary::{
    Exclusive, Growable, Handle, array, borrow, create, free, growable, handle, known_flags, offer, present, setup,
    text, timeout,
};
use super::control::{spinal_loop, spinal_reading};
use super::errors::spinal_status;
use super::guards::spinal_fault;
use super::operations::{spinal_cuda_sync, take_sync};
use super::tensors::{read_tensor, spinal_mapping, take_mapping};
use crate::error::{Status, require};
use crate::tensor::dlpack::DLTensor;
use crate::{Reader, Reading, Sampling, Writer};

/// As a time, the present on the loop's clock.
pub const SPINAL_NOW: i64 = 9223372036854775807;

/// A sampling flag: move linearly from row to row, instead of holding each until the next.
pub const SPINAL_SAMPLE_INTERPOLATE: u64 = 1;

/// How to sample an output with a temporal axis. Null means the defaults, which are all zero.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct spinal_sampling {
    pub struct_size: usize,
    /// Row k applies at its latch time + `offset_ns` + k row periods.
    pub offset_ns: i64,
    /// How long to move linearly from the last chunk to a new one. Keep it within the loop's period.
    pub cross_fade_ns: i64,
    /// 0 or SPINAL_SAMPLE_INTERPOLATE.
    pub flags: u64,
}

growable!(spinal_sampling);

/// The only writer of some of a loop's inputs.
pub struct spinal_writer(Exclusive<Writer>);

/// One thread's view of a loop's outputs.
pub struct spinal_reader(Exclusive<(Reader, Option<Reading>)>);

handle!(spinal_writer, "writer", Writer, message);
handle!(spinal_reader, "reader", (Reader, Option<Reading>), 0.message);

/// Creates the writer of some inputs. An input has one writer at a time, and the loop waits until every input has
/// arrived once. The caller frees the writer. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_writer_create(
    r#loop: *mut spinal_loop,
    inputs: *const usize,
    input_count: usize,
    writer: *mut *mut spinal_writer,
) -> spinal_status {
    let make = || borrow(r#loop, "loop")?.control.writer(array(inputs, input_count, "inputs")?);
    setup(|| create(writer, "writer", || Ok(spinal_writer(Exclusive::new(make()?)))))
}

/// Frees a writer. Its inputs keep their last values, and age. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_writer_free(writer: *mut spinal_writer) {
    free(writer);
}

/// Explains the last call on this writer that failed. The text is the writer's. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_writer_last_error(writer: *const spinal_writer) -> *const c_char {
    Handle::last_error(writer)
}

/// Has every commit read one of the writer's inputs from a tensor. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_writer_bind(
    writer: *mut spinal_writer,
    input: usize,
    tensor: *const DLTensor,
    mapping: *const spinal_mapping,
) -> spinal_status {
    spinal_writer::setup(writer, |it| it.bind(input, &read_tensor(tensor)?, &take_mapping(mapping)?))
}

/// As spinal_writer_bind, for the input that is called "node/port", or "port" if only one node has it. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_writer_bind_named(
    writer: *mut spinal_writer,
    name: *const c_char,
    tensor: *const DLTensor,
    mapping: *const spinal_mapping,
) -> spinal_status {
    spinal_writer::setup(writer, |it| {
        it.bind_named(text(name, "name")?, &read_tensor(tensor)?, &take_mapping(mapping)?)
    })
}

/// Copies all of the writer's inputs to the loop as one set. `time_ns` is when they were measured, or SPINAL_NOW. A
/// time in the future counts as now only the first time it is seen. `sequence`, which may be null, gets the set's
/// number, from 1. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_writer_commit(
    writer: *mut spinal_writer,
    time_ns: i64,
    sequence: *mut u64,
) -> spinal_status {
    spinal_writer::real_time(writer, |it| it.commit(Some(time_ns)).map(|number| offer(sequence, number)))
}

/// As spinal_writer_commit, once the work that fills the writer's CUDA tensors is complete. It blocks until then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_writer_commit_after(
    writer: *mut spinal_writer,
    sync: *const spinal_cuda_sync,
    time_ns: i64,
    sequence: *mut u64,
) -> spinal_status {
    spinal_writer::real_time(writer, |it| {
        let producer = take_sync(sync, &mut it.message)?;
        it.commit_after(producer, Some(time_ns)).map(|number| offer(sequence, number))
    })
}

/// Gives the number of the last set that the loop has taken, or 0. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_writer_latched(writer: *mut spinal_writer, sequence: *mut u64) -> spinal_status {
    spinal_writer::real_time(writer, |it| {
        present(sequence, "sequence", &mut it.message).map(|out| out.write(it.latched()))
    })
}

/// Creates a reader; there may be any number. The caller frees it. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_reader_create(
    r#loop: *mut spinal_loop,
    reader: *mut *mut spinal_reader,
) -> spinal_status {
    setup(|| {
        create(reader, "reader", || {
            Ok(spinal_reader(Exclusive::new((borrow(r#loop, "loop")?.control.reader()?, None))))
        })
    })
}

/// Frees a reader. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_reader_free(reader: *mut spinal_reader) {
    free(reader);
}

/// Explains the last call on this reader that did not give SPINAL_OK. The text is the reader's. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_reader_last_error(reader: *const spinal_reader) -> *const c_char {
    Handle::last_error(reader)
}

/// Has every read write an output to a tensor. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_reader_bind(
    reader: *mut spinal_reader,
    output: usize,
    tensor: *const DLTensor,
    mapping: *const spinal_mapping,
) -> spinal_status {
    spinal_reader::setup(reader, |(it, _)| it.bind(output, &read_tensor(tensor)?, &take_mapping(mapping)?))
}

/// As spinal_reader_bind, for the output that is called "node/port", or "port" if only one node has it. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_reader_bind_named(
    reader: *mut spinal_reader,
    name: *const c_char,
    tensor: *const DLTensor,
    mapping: *const spinal_mapping,
) -> spinal_status {
    spinal_reader::setup(reader, |(it, _)| {
        it.bind_named(text(name, "name")?, &read_tensor(tensor)?, &take_mapping(mapping)?)
    })
}

/// Writes the latest outputs, all from one tick, to the bound tensors, and returns their status. Their age is checked
/// here, so a hung loop gives SPINAL_STALE and the safe values. Before the first good tick, only safe values
/// are written. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_reader_read(reader: *mut spinal_reader) -> spinal_status {
    spinal_reader::real_time(reader, |(it, last)| last.insert(it.read()).status)
}

/// Waits until there is a new good tick or another status since the last read or sample, and then reads. SPINAL_TIMEOUT
/// leaves the tensors untouched. The timeout is in real time, and a negative one is for ever. It blocks, and allocates
/// nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_reader_wait(reader: *mut spinal_reader, timeout_ns: i64) -> spinal_status {
    spinal_reader::real_time(reader, |(it, last)| last.insert(it.wait(timeout(timeout_ns))?).status)
}

/// Has every sample of an output go to a tensor, whose shape is the output's without its temporal axis. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_reader_bind_row(
    reader: *mut spinal_reader,
    output: usize,
    tensor: *const DLTensor,
    mapping: *const spinal_mapping,
) -> spinal_status {
    spinal_reader::setup(reader, |(it, _)| it.bind_row(output, &read_tensor(tensor)?, &take_mapping(mapping)?))
}

/// Fills in the defaults. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_sampling_init(sampling: *mut spinal_sampling, size: usize) -> spinal_status {
    Growable::init(sampling, size)
}

/// As spinal_reader_read, but writes only the row of one output that applies at `time_ns`, or at SPINAL_NOW. Past the
/// chunk's end its last row holds, and the reading says so. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_reader_sample(
    reader: *mut spinal_reader,
    output: usize,
    time_ns: i64,
    sampling: *const spinal_sampling,
) -> spinal_status {
    spinal_reader::real_time(reader, |(it, last)| {
        let given = spinal_sampling::take(sampling, &mut it.message)?;
        let flags =
            known_flags(given.flags.try_into().unwrap_or(u32::MAX), SPINAL_SAMPLE_INTERPOLATE as u32, &mut it.message)?;
        require!(given.cross_fade_ns >= 0, it.message, InvalidArgument, "`cross_fade_ns` is negative");
        it.require_bound_row(output)?;
        let fade = Duration::from_nanos(given.cross_fade_ns as u64);
        let sampling = Sampling::new().offset(given.offset_ns).interpolate(flags != 0).cross_fade(fade);
        last.insert(it.sample(output, Some(time_ns).filter(|&time| time != SPINAL_NOW), &sampling)?).status
    })
}

/// Prepares the struct for a getter. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_reading_init(reading: *mut spinal_reading, size: usize) -> spinal_status {
    Growable::init(reading, size)
}

/// Describes the outputs of the last read or sample. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_reader_get_reading(
    reader: *mut spinal_reader,
    reading: *mut spinal_reading,
) -> spinal_status {
    spinal_reader::real_time(reader, |(it, last)| {
        let unread = spinal_reading { status: Status::NotReady as i32, ..spinal_reading::defaults() };
        last.as_ref().map_or(unread, spinal_reading::from).give(reading, &mut it.message)
    })
}

/// Describes the fault that stood at the last read or sample, if any. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_reader_get_fault(
    reader: *mut spinal_reader,
    fault: *mut spinal_fault,
) -> spinal_status {
    spinal_reader::real_time(reader, |(it, last)| {
        spinal_fault::from(last.and_then(|last| last.fault)).give(fault, &mut it.message)
    })
}
