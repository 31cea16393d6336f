//! Finds, vets and starts ONNX Runtime's library: once for the process.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use ort::environment::Environment;
use ort::logging::LogLevel;

use crate::error::{Result, bail, ensure, error};

const VARIABLE: &str = "SPINAL_ORT_LIBRARY";
const FILE_NAME: &str = "libonnxruntime.so";
/// Official builds upload telemetry from this minor version on, unless told not to before they start.
const FIRST_WITH_TELEMETRY: u32 = 31;

type Entry = unsafe extern "C" fn() -> *const ort::sys::OrtApiBase;

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub library: Option<PathBuf>,
    pub accept_telemetry: bool,
}

/// A library that is open, but has not been started.
pub(crate) struct Library {
    pub path: PathBuf,
    pub version: String,
    /// Tells two paths to one library from two libraries.
    entry_point: Entry,
}

static STARTED: Mutex<Option<(Library, &'static Environment)>> = Mutex::new(None);

/// Whether a version is `1.minor` or later.
pub(super) fn is_at_least(version: &str, minor: u32) -> bool {
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(u32::MAX));
    (numbers.next(), numbers.next()) >= (Some(1), Some(minor))
}

impl Settings {
    /// That of the library that runs, which this starts.
    pub(super) fn version(&self) -> Result<String> {
        self.environment()?;
        let started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(started.iter().map(|(library, _)| &library.version[..]).collect())
    }

    pub(super) fn environment(&self) -> Result<&'static Environment> {
        let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((running, environment)) = &*started {
            if let Some(wanted) = self.find_override()? {
                ensure!(
                    std::ptr::fn_addr_eq(wanted.entry_point, running.entry_point),
                    InvalidArgument,
                    "this process already uses the ONNX Runtime at {}, and cannot also use {}; name the same one everywhere",
                    running.path.display(),
                    wanted.path.display()
                );
            }
            return Ok(environment);
        }
        let library = self.find()?;
        self.check_telemetry(&library)?;
        let environment = Box::leak(Box::new(library.start()?));
        Ok(started.insert((library, environment)).1)
    }

    /// By option, then by variable, then beside Spinal, then on the system.
    pub fn find(&self) -> Result<Library> {
        if let Some(library) = self.find_override()? {
            return Ok(library);
        }
        if let Some(beside) = own_folder().and_then(|folder| library_in(&folder)) {
            return Library::open(&beside);
        }
        let on_system =
            [FILE_NAME, "libonnxruntime.so.1"].into_iter().find_map(|name| Library::open(Path::new(name)).ok());
        on_system.ok_or_else(|| {
            error!(
                Unsupported,
                "ONNX Runtime was not found; install it (`pip install onnxruntime` has it under capi/), \
                 and set {VARIABLE} to its {FILE_NAME}"
            )
        })
    }

    fn find_override(&self) -> Result<Option<Library>> {
        let (path, source) = match (&self.library, std::env::var_os(VARIABLE).filter(|path| !path.is_empty())) {
            (Some(path), _) => (path.clone(), "the option `ort_library`"),
            (None, Some(path)) => (path.into(), VARIABLE),
            (None, None) => return Ok(None),
        };
        let path = library_in(&path).unwrap_or(path);
        let opened = Library::open(&path.canonicalize().unwrap_or(path));
        opened.map(Some).map_err(|cause| error!(InvalidArgument, "{source} is wrong: {cause}; correct or unset it"))
    }

    fn check_telemetry(&self, library: &Library) -> Result<()> {
        ensure!(
            !library.uploads_telemetry()
                || self.accept_telemetry
                || std::env::var_os("ORT_DISABLE_TELEMETRY").is_some_and(|value| value == "1"),
            Unsupported,
            "ONNX Runtime {} uploads telemetry; set ORT_DISABLE_TELEMETRY=1 before the program starts, \
             or set the option `accept_ort_telemetry`",
            library.version
        );
        Ok(())
    }
}

impl Library {
    fn open(path: &Path) -> Result<Self> {
        let shown = path.display();
        // SAFETY: opening runs the library's initialisers, which is what naming a library asks for.
        let library = unsafe { libloading::Library::new(path) }.map_err(|cause| {
            let detail = std::error::Error::source(&cause).map_or(cause.to_string(), ToString::to_string);
            error!(Io, "cannot open {shown} ({detail})")
        })?;
        // SAFETY: this is the symbol's type in every ONNX Runtime.
        let Ok(entry) = (unsafe { library.get::<Entry>("OrtGetApiBase").map(|symbol| *symbol) }) else {
            bail!(InvalidFile, "{shown} is not ONNX Runtime");
        };
        // SAFETY: both calls return pointers to static data, and start nothing.
        let version = unsafe { CStr::from_ptr(((*entry()).GetVersionString)()) }.to_string_lossy().into_owned();
        // ONNX Runtime does not support being unloaded.
        std::mem::forget(library);
        Ok(Self { path: path.into(), version, entry_point: entry })
    }

    pub fn uploads_telemetry(&self) -> bool {
        is_at_least(&self.version, FIRST_WITH_TELEMETRY)
    }

    /// The execution providers that it was built with. Asking does not start it.
    pub fn providers(&self) -> Result<Vec<String>> {
        // SAFETY: `entry_point` is the library's `OrtGetApiBase`, and its tables are static. The list holds `count`
        // strings, which are copied before it is released.
        unsafe {
            let Some(api) = ((*(self.entry_point)()).GetApi)(ort::sys::ORT_API_VERSION).as_ref() else {
                bail!(Unsupported, "{} is version {}; use 1.17 or later", self.path.display(), self.version);
            };
            let (mut list, mut count) = (std::ptr::null_mut(), 0);
            let is_listed = (api.GetAvailableProviders)(&mut list, &mut count).0.is_null();
            ensure!(is_listed, Unsupported, "{} does not list its providers; install it again", self.path.display());
            let names =
                (0..count as usize).map(|nth| CStr::from_ptr(*list.add(nth)).to_string_lossy().into()).collect();
            let _ = (api.ReleaseAvailableProviders)(list, count);
            Ok(names)
        }
    }

    fn start(&self) -> Result<Environment> {
        let failed = |cause: &dyn std::fmt::Display| {
            error!(
                Unsupported,
                "cannot start the ONNX Runtime at {}: {cause}; use version 1.17 or later",
                self.path.display()
            )
        };
        let builder = ort::init_from(&self.path).map_err(|cause| failed(&cause))?;
        // Its failures come back as errors, and it must not print them as well.
        let silence = Arc::new(|_: LogLevel, _: &str, _: &str, _: &str, _: &str| ());
        let environment = builder.with_name("spinal").with_telemetry(false).with_logger(silence).build();
        let environment = environment.map_err(|cause| failed(&cause))?;
        environment.set_log_level(LogLevel::Fatal);
        Ok(environment)
    }
}

/// A folder's library, with or without a version in its name.
fn library_in(folder: &Path) -> Option<PathBuf> {
    let names = std::fs::read_dir(folder).ok()?.flatten().map(|entry| entry.file_name());
    names.filter(|name| name.as_bytes().starts_with(FILE_NAME.as_bytes())).min().map(|name| folder.join(name))
}

/// The folder of Spinal's shared library, or of the program that Spinal is linked into.
fn own_folder() -> Option<PathBuf> {
    // SAFETY: all zeros is a valid `Dl_info`, and `dladdr` fills it with strings that live as long as this code.
    let file = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(own_folder as *const libc::c_void, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| PathBuf::from(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes())))
    };
    // A program's own name there is however it was typed, and may not be a path at all.
    let shared = file.filter(|file| file.file_name().is_some_and(|name| name.to_string_lossy().contains(".so")));
    Some(shared.or_else(|| std::env::current_exe().ok())?.canonicalize().ok()?.parent()?.into())
}
