//! What every entry point shares: the panic guard, null checks, messages, growable structs and exclusive handles.

use std::cell::{RefCell, UnsafeCell};
use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::error::{Error, Message, Panic, Result, Status, catch_panic, ensure, error, require};

/// No struct will grow past this. A larger `struct_size` was never initialised.
const MOST_STRUCT_BYTES: usize = 4096;

thread_local! {
    /// A thread's first touch of this may allocate, so real-time calls keep away from it.
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

pub fn last_error() -> *const c_char {
    LAST_ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// Guards a set-up call, whose message goes to `spinal_last_error`.
pub fn setup(call: impl FnOnce() -> Result<()>) -> i32 {
    let Err(error) = catch_panic(call).unwrap_or_else(|panic| Err(panic.into())) else { return 0 };
    // A thread that is ending has nowhere to keep it.
    let _ = LAST_ERROR.try_with(|text| text.replace(c_string(&error.to_string())));
    error.status() as i32
}

/// Guards a real-time call that has no object to leave a message in.
pub fn silent(call: impl FnOnce(&mut Message) -> Result<(), Status>) -> i32 {
    Status::code(catch_panic(|| call(&mut Message::default())).unwrap_or(Err(Status::Internal)))
}

/// Checks a pointer in a real-time call.
pub fn present<T>(pointer: *const T, name: &str, message: &mut Message) -> Result<NonNull<T>, Status> {
    NonNull::new(pointer.cast_mut())
        .ok_or_else(|| message.fail(Status::InvalidArgument, format_args!("`{name}` is null")))
}

/// Checks a pointer in a set-up call.
pub fn required<T>(pointer: *const T, name: &str) -> Result<NonNull<T>> {
    Message::capture(|message| present(pointer, name, message))
}

pub unsafe fn borrow<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    Ok(required(pointer, name)?.as_ref())
}

/// Checks an out-parameter, and only then makes its value.
pub unsafe fn produce<T>(out: *mut T, name: &str, make: impl FnOnce() -> Result<T>) -> Result<()> {
    let out = required(out, name)?;
    out.write(make()?);
    Ok(())
}

/// [`produce`], for a new handle.
pub unsafe fn create<T>(out: *mut *mut T, name: &str, make: impl FnOnce() -> Result<T>) -> Result<()> {
    produce(out, name, || Ok(Box::into_raw(Box::new(make()?))))
}

/// Writes an out-parameter that the caller may do without.
pub unsafe fn offer<T>(out: *mut T, value: T) {
    if let Some(out) = NonNull::new(out) {
        out.write(value);
    }
}

pub unsafe fn free<T>(handle: *mut T) {
    if !handle.is_null() {
        let _ = catch_panic(|| drop(Box::from_raw(handle)));
    }
}

pub unsafe fn array<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    ensure!(count <= isize::MAX as usize / size_of::<T>(), InvalidArgument, "`{name}` cannot have {count} entries");
    Ok(if count == 0 { &[] } else { std::slice::from_raw_parts(required(pointer, name)?.as_ptr(), count) })
}

pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    CStr::from_ptr(required(pointer, name)?.as_ptr())
        .to_str()
        .map_err(|_| error!(InvalidArgument, "`{name}` is not UTF-8"))
}

pub unsafe fn texts<'a>(pointers: *const *const c_char, count: usize, name: &str) -> Result<Vec<&'a str>> {
    let entries = array(pointers, count, name)?.iter().enumerate();
    entries.map(|(index, &entry)| text(entry, &format!("{name}[{index}]"))).collect()
}

pub unsafe fn path<'a>(pointer: *const c_char, name: &str) -> Result<&'a Path> {
    Ok(OsStr::from_bytes(CStr::from_ptr(required(pointer, name)?.as_ptr()).to_bytes()).as_ref())
}

pub fn duration(nanoseconds: i64, name: &str) -> Result<Duration> {
    ensure!(nanoseconds >= 0, InvalidArgument, "`{name}` is negative: {nanoseconds}");
    Ok(Duration::from_nanos(nanoseconds as u64))
}

/// A negative one is for ever.
pub fn timeout(nanoseconds: i64) -> Duration {
    nanoseconds.try_into().map_or(Duration::MAX, Duration::from_nanos)
}

/// Refuses flags that this version does not know.
pub fn known_flags(flags: u32, known: u32, message: &mut Message) -> Result<u32, Status> {
    require!(flags & !known == 0, message, InvalidArgument, "the flags {:#x} mean nothing here", flags & !known);
    Ok(flags)
}

/// A struct that may grow.
///
/// # Safety
/// It is `repr(C)`, starts with `struct_size: usize`, has no padding, and is valid with any bytes, zeroes included.
pub(super) unsafe trait Growable: Copy {
    const NAME: &'static str;

    fn defaults() -> Self {
        // SAFETY: the trait's contract.
        unsafe { std::mem::zeroed() }
    }

    /// The body of `_init`.
    unsafe fn init(pointer: *mut Self, size: usize) -> i32 {
        silent(|message| {
            let pointer = present(pointer, Self::NAME, message)?;
            pointer.cast::<u8>().write_bytes(0, check_size::<Self>(size, message)?);
            pointer.cast::<usize>().write(size);
            Self::defaults().give(pointer.as_ptr(), message)
        })
    }

    /// Reads the caller's struct. What it lacks keeps its default, and null is all defaults.
    unsafe fn take(pointer: *const Self, message: &mut Message) -> Result<Self, Status> {
        let mut value = Self::defaults();
        if !pointer.is_null() {
            let size = check_size::<Self>(pointer.cast::<usize>().read(), message)?;
            let (known, unknown) =
                std::slice::from_raw_parts(pointer.cast::<u8>(), size).split_at(size.min(size_of::<Self>()));
            let is_understood = unknown.iter().all(|&byte| byte == 0);
            require!(is_understood, message, Unsupported, "{} sets a field that needs a newer Spinal", Self::NAME);
            (&raw mut value).cast::<u8>().copy_from_nonoverlapping(known.as_ptr(), known.len());
        }
        Ok(value)
    }

    /// [`Growable::take`], in a set-up call.
    unsafe fn read(pointer: *const Self) -> Result<Self> {
        Message::capture(|message| Self::take(pointer, message))
    }

    /// Fills in as much as the caller's struct has room for.
    unsafe fn give(self, pointer: *mut Self, message: &mut Message) -> Result<(), Status> {
        let pointer = present(pointer, Self::NAME, message)?;
        let size = check_size::<Self>(pointer.cast::<usize>().read(), message)?.min(size_of::<Self>());
        let start = size_of::<usize>();
        pointer
            .cast::<u8>()
            .as_ptr()
            .add(start)
            .copy_from_nonoverlapping((&raw const self).cast::<u8>().add(start), size - start);
        Ok(())
    }

    /// [`Growable::give`], in a set-up call.
    unsafe fn write(self, pointer: *mut Self) -> Result<()> {
        Message::capture(|message| self.give(pointer, message))
    }
}

fn check_size<T: Growable>(size: usize, message: &mut Message) -> Result<usize, Status> {
    let is_possible = (size_of::<usize>()..=MOST_STRUCT_BYTES).contains(&size) && size.is_multiple_of(4);
    require!(is_possible, message, InvalidArgument, "{0} has struct_size {size}; call {0}_init first", T::NAME);
    Ok(size)
}

/// Declares structs [`Growable`], with defaults of zero.
macro_rules! growable {
    ($($type:ident),*) => {$(
        // SAFETY: the ABI test pins each struct's layout, and finds no padding. Its fields are numbers and pointers.
        unsafe impl $crate::ffi::boundary::Growable for $type {
            const NAME: &'static str = stringify!($type);
        }
    )*};
}

pub(super) use growable;

/// An object that one thread at a time may use. A second gets [`Status::Busy`].
pub struct Exclusive<T> {
    is_busy: AtomicBool,
    /// `None` once a loop has taken it, just before the handle is freed.
    object: UnsafeCell<Option<T>>,
    text: UnsafeCell<[u8; 512]>,
}

struct Claim<'a>(&'a AtomicBool);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        // Release: the next claim sees all that was done under this one.
        self.0.store(false, Ordering::Release);
    }
}

impl<T> Exclusive<T> {
    pub fn new(object: T) -> Self {
        Self { is_busy: AtomicBool::new(false), object: Some(object).into(), text: [0; 512].into() }
    }

    fn claim(&self) -> Option<Claim<'_>> {
        (!self.is_busy.swap(true, Ordering::Acquire)).then(|| Claim(&self.is_busy))
    }

    /// Keeps a message for C, cut to fit. Call it under a claim.
    #[cold]
    unsafe fn keep(&self, message: &str) {
        let text = &mut *self.text.get();
        let length = message.floor_char_boundary(text.len() - 1);
        text[..length].copy_from_slice(&message.as_bytes()[..length]);
        text[length] = 0;
    }
}

/// A C handle around an [`Exclusive`] object.
pub(super) trait Handle: Sized {
    type Object;
    const NAME: &'static str;

    fn exclusive(&self) -> &Exclusive<Self::Object>;

    /// Where the object's real-time calls leave their text.
    fn message(object: &mut Self::Object) -> &mut Message;

    /// Brings the object up to date before any call on it.
    fn prepare(_: &mut Self::Object) {}

    /// Deals with an object that a panic interrupted.
    fn after_panic(object: &mut Self::Object, panic: &Panic) -> Status {
        Self::message(object).fail(Status::Internal, format_args!("{panic}"))
    }

    /// Guards a real-time call, whose message goes to the handle.
    #[inline]
    unsafe fn real_time(handle: *const Self, call: impl FnOnce(&mut Self::Object) -> Result<(), Status>) -> i32 {
        let Some(exclusive) = handle.as_ref().map(Self::exclusive) else { return Status::InvalidArgument as i32 };
        let Some(_claim) = exclusive.claim() else { return Status::Busy as i32 };
        let Some(object) = &mut *exclusive.object.get() else { return Status::InvalidArgument as i32 };
        let result = catch_panic(|| {
            Self::prepare(object);
            call(object)
        });
        let result = result.unwrap_or_else(|panic| Err(Self::after_panic(object, &panic)));
        Status::code(result.inspect_err(|_| exclusive.keep(Self::message(object).as_str())))
    }

    /// Lends the object's place, within a set-up call. A failure's message goes to the handle too.
    unsafe fn with_place<R>(
        handle: *const Self,
        call: impl FnOnce(&mut Option<Self::Object>) -> Result<R>,
    ) -> Result<R> {
        let exclusive = borrow(handle, Self::NAME)?.exclusive();
        let _claim = exclusive.claim().ok_or_else(|| error!(Busy, "another thread is using the {}", Self::NAME))?;
        let place = &mut *exclusive.object.get();
        if let Some(object) = place {
            Self::prepare(object);
        }
        call(place).inspect_err(|error| exclusive.keep(&error.to_string()))
    }

    /// Lends the object, within a set-up call.
    unsafe fn with<R>(handle: *const Self, call: impl FnOnce(&mut Self::Object) -> Result<R>) -> Result<R> {
        Self::with_place(handle, |place| call(place.as_mut().ok_or_else(taken)?))
    }

    /// Guards a set-up call on the object.
    unsafe fn setup(handle: *const Self, call: impl FnOnce(&mut Self::Object) -> Result<()>) -> i32 {
        setup(|| Self::with(handle, call))
    }

    unsafe fn last_error(handle: *const Self) -> *const c_char {
        handle.as_ref().map_or(c"the handle is null".as_ptr(), |handle| handle.exclusive().text.get().cast())
    }
}

pub fn taken() -> Error {
    error!(InvalidArgument, "the instance belongs to a loop")
}

/// Declares a tuple struct around an [`Exclusive`] to be a [`Handle`].
macro_rules! handle {
    ($handle:ident, $name:literal, $object:ty, $($message:tt)+) => {
        impl $crate::ffi::boundary::Handle for $handle {
            type Object = $object;
            const NAME: &'static str = $name;

            fn exclusive(&self) -> &$crate::ffi::boundary::Exclusive<$object> {
                &self.0
            }

            fn message(object: &mut $object) -> &mut $crate::error::Message {
                &mut object.$($message)+
            }
        }
    };
}

pub(super) use handle;
