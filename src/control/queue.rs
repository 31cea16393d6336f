//! A bounded queue of requests from any thread to one, which answers each with a number.
//!
//! Nobody waits for anybody. A requester that is preempted midway only delays the requests behind its own.

use crossbeam::utils::CachePadded;

use crate::sync::{Arc, AtomicU64, Ordering, UnsafeCell};

/// For the ticket `t` that maps to it, `stamp` is `t` while the slot is free, `t + 1` once it holds the request, and
/// `t + N`, which frees it for the next lap, once it holds the answer.
struct Slot<T> {
    stamp: AtomicU64,
    request: UnsafeCell<Option<T>>,
    answer: AtomicU64,
}

pub struct Queue<T, const N: usize> {
    slots: [Slot<T>; N],
    next_ticket: CachePadded<AtomicU64>,
}

// SAFETY: a slot's request is used only by the one thread that its stamp and `next_ticket` entitle.
unsafe impl<T: Send, const N: usize> Sync for Queue<T, N> {}

/// The one end that takes requests.
pub struct Server<T, const N: usize> {
    queue: Arc<Queue<T, N>>,
    ticket: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    Given(u64),
    Pending,
    /// A later request has taken its slot.
    Expired,
    /// No such ticket was issued.
    Unknown,
}

pub fn queue<T, const N: usize>() -> (Arc<Queue<T, N>>, Server<T, N>) {
    let slot =
        |index| Slot { stamp: AtomicU64::new(index as u64), request: UnsafeCell::new(None), answer: AtomicU64::new(0) };
    let queue = Arc::new(Queue { slots: std::array::from_fn(slot), next_ticket: AtomicU64::new(0).into() });
    (Arc::clone(&queue), Server { queue, ticket: 0 })
}

impl<T, const N: usize> Queue<T, N> {
    fn slot(&self, ticket: u64) -> &Slot<T> {
        &self.slots[ticket as usize % N]
    }

    /// Returns the request's ticket, or the request itself if the queue is full.
    pub fn push(&self, request: T) -> Result<u64, T> {
        // Acquire: the server has finished with the slot. A stamp from a later lap means that the ticket is stale,
        // and then the exchange fails.
        let claim = |ticket| (self.slot(ticket).stamp.load(Ordering::Acquire) >= ticket).then_some(ticket + 1);
        let Ok(ticket) = self.next_ticket.fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim) else {
            return Err(request);
        };
        let slot = self.slot(ticket);
        // SAFETY: the ticket is ours alone, and the server keeps off until the stamp changes.
        slot.request.with_mut(|place| unsafe { *place = Some(request) });
        // Release: the server that sees the stamp sees the request.
        slot.stamp.store(ticket + 1, Ordering::Release);
        Ok(ticket)
    }

    pub fn answer(&self, ticket: u64) -> Answer {
        if ticket >= self.next_ticket.load(Ordering::Relaxed) {
            return Answer::Unknown;
        }
        let (slot, next_lap) = (self.slot(ticket), ticket + N as u64);
        // Acquire: the answer was stored before the stamp.
        if slot.stamp.load(Ordering::Acquire) < next_lap {
            return Answer::Pending;
        }
        // Acquire: if this is the next lap's answer, then the load below sees that its ticket was issued.
        let answer = slot.answer.load(Ordering::Acquire);
        if self.next_ticket.load(Ordering::Relaxed) > next_lap { Answer::Expired } else { Answer::Given(answer) }
    }
}

impl<T, const N: usize> Server<T, N> {
    /// Takes the next request, if it is there. Answer it before taking another.
    pub fn take(&mut self) -> Option<T> {
        let slot = self.queue.slot(self.ticket);
        // Acquire: pairs with the release in `push`.
        let is_there = slot.stamp.load(Ordering::Acquire) == self.ticket + 1;
        // SAFETY: the stamp hands the slot to the one server.
        is_there.then(|| slot.request.with_mut(|place| unsafe { (*place).take() }))?
    }

    /// Answers the request last taken.
    pub fn answer(&mut self, answer: u64) {
        let slot = self.queue.slot(self.ticket);
        assert_eq!(slot.stamp.load(Ordering::Acquire), self.ticket + 1, "no request was taken");
        // Release, both: they pair with the loads in `Queue::answer` and `push`.
        slot.answer.store(answer, Ordering::Release);
        slot.stamp.store(self.ticket + N as u64, Ordering::Release);
        self.ticket += 1;
    }
}
