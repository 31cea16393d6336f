//! A latest-value mailbox between two threads: a triple buffer. Both ends are wait-free, and no value is torn.

use crossbeam::utils::CachePadded;

use crate::sync::{Arc, AtomicU8, Ordering, UnsafeCell};

/// Set in `middle` while its slot holds a value that the receiver has not taken.
const FRESH: u8 = 4;

/// At every moment the sender owns one slot, the receiver another, and `middle` names the third.
struct Shared<T> {
    slots: [CachePadded<UnsafeCell<T>>; 3],
    middle: CachePadded<AtomicU8>,
}

// SAFETY: a slot is used only by the end that owns it, and changes hands through `middle`.
unsafe impl<T: Send> Sync for Shared<T> {}

pub struct Sender<T> {
    shared: Arc<Shared<T>>,
    slot: u8,
}

pub struct Receiver<T> {
    shared: Arc<Shared<T>>,
    slot: u8,
}

pub fn mailbox<T>(empty: impl Fn() -> T) -> (Sender<T>, Receiver<T>) {
    let shared = Arc::new(Shared {
        slots: std::array::from_fn(|_| UnsafeCell::new(empty()).into()),
        middle: AtomicU8::new(1).into(),
    });
    (Sender { shared: Arc::clone(&shared), slot: 0 }, Receiver { shared, slot: 2 })
}

impl<T> Sender<T> {
    /// Replaces the mailbox's value. `fill` gets an old one to overwrite in full.
    pub fn send(&mut self, fill: impl FnOnce(&mut T)) {
        // SAFETY: this end owns the slot.
        self.shared.slots[usize::from(self.slot)].with_mut(|value| fill(unsafe { &mut *value }));
        // Release hands over what was just written; acquire orders the receiver's last reads before our next writes.
        self.slot = self.shared.middle.swap(self.slot | FRESH, Ordering::AcqRel) & !FRESH;
    }
}

impl<T> Receiver<T> {
    /// Moves on to the latest value, and says whether it is new.
    pub fn receive(&mut self) -> bool {
        // Relaxed: only this end clears the flag, and the swap below does the ordering.
        let is_fresh = self.shared.middle.load(Ordering::Relaxed) & FRESH != 0;
        if is_fresh {
            // Acquire takes what the sender wrote; release orders our reads of the old slot before its reuse.
            self.slot = self.shared.middle.swap(self.slot, Ordering::AcqRel) & !FRESH;
        }
        is_fresh
    }

    /// Looks at the value last received.
    pub fn with<R>(&mut self, read: impl FnOnce(&T) -> R) -> R {
        // SAFETY: this end owns the slot.
        self.shared.slots[usize::from(self.slot)].with(|value| read(unsafe { &*value }))
    }
}
