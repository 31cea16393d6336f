//! What is found out about the machine once, when the library is loaded and before any real-time thread exists.

use std::sync::LazyLock;

use crate::backend::cpu::Isa;
use crate::telemetry::monotonic_ns;

/// What reading the clock costs. The first read also maps the kernel's page of time, which is a page fault.
pub(crate) static CLOCK_COST_NS: LazyLock<i64> = LazyLock::new(|| {
    let stamps = [(); 64].map(|()| monotonic_ns());
    stamps.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap_or(0)
});

ctor::declarative::ctor! {
    /// A static link may drop this, so each probe also runs when it is first needed.
    #[ctor(unsafe)]
    fn probe() {
        LazyLock::force(&CLOCK_COST_NS);
        Isa::widest();
    }
}
