//! Trip, start and stop, used as the loop uses them.

use loom::thread;

use crate::lifecycle::{EarlierStop, Lifecycle};
use crate::mailbox::mailbox;
use crate::queue::Answer;
use crate::sync::{Arc, AtomicU64, Ordering::Relaxed, start_kernel};
use crate::trips::Trips;
use crate::wakeup::Wakeup;

struct Loop {
    lifecycle: Lifecycle,
    wakeup: Wakeup,
    trips: Trips<2>,
    /// Stands for the callbacks.
    calls: AtomicU64,
}

impl Loop {
    /// Serves trips and sleeps until it is stopped.
    fn drive(&self) {
        if self.lifecycle.attach() {
            self.calls.fetch_add(1, Relaxed);
            loop {
                let wakes = self.wakeup.count();
                let is_stopping = self.lifecycle.is_stopping();
                self.trips.serve(self.trips.count(), 7);
                if is_stopping {
                    break;
                }
                self.wakeup.sleep(wakes, None);
            }
            self.calls.fetch_add(1, Relaxed);
        }
        self.lifecycle.end();
    }

    fn stop(&self) {
        self.lifecycle.stop(&self.wakeup);
    }
}

fn model(test: fn(Arc<Loop>)) {
    let mut checker = loom::model::Builder::new();
    checker.preemption_bound = Some(3);
    checker.check(move || {
        start_kernel();
        let (lifecycle, wakeup) = Default::default();
        test(Arc::new(Loop { lifecycle, wakeup, trips: Trips::new(), calls: AtomicU64::new(0) }));
    });
}

fn spawn<T: 'static>(it: &Arc<Loop>, work: fn(&Loop) -> T) -> thread::JoinHandle<T> {
    let it = Arc::clone(it);
    thread::spawn(move || work(&it))
}

#[test]
fn no_callback_runs_after_either_of_two_stops() {
    model(|it| {
        it.lifecycle.claim(EarlierStop::Forget).unwrap();
        let stop = |it: &Loop| (it.stop(), it.calls.load(Relaxed)).1;
        let (driver, other) = (spawn(&it, Loop::drive), spawn(&it, stop));
        let counts = [stop(&it), other.join().unwrap()];
        driver.join().unwrap();
        assert_eq!(counts, [it.calls.load(Relaxed); 2]);
    });
}

#[test]
fn a_stop_that_races_a_run_ends_it() {
    model(|it| {
        let driver = spawn(&it, |it| it.lifecycle.claim(EarlierStop::Obey).map(|_| it.drive()));
        it.stop();
        let count = it.calls.load(Relaxed);
        driver.join().unwrap().unwrap();
        assert!(it.lifecycle.is_idle() && count == it.calls.load(Relaxed));
    });
}

#[test]
fn a_stop_that_races_a_start_returns_and_two_runs_never_overlap() {
    model(|it| {
        it.lifecycle.claim(EarlierStop::Forget).unwrap();
        let (first, stopper) = (spawn(&it, Loop::drive), spawn(&it, Loop::stop));
        if it.lifecycle.claim(EarlierStop::Forget).is_some() {
            assert!(it.calls.load(Relaxed) % 2 == 0, "the first run has not ended");
            assert!(it.lifecycle.attach(), "the stop was for the first run");
            // The stop returns although this run goes on.
            stopper.join().unwrap();
            it.lifecycle.end();
        } else {
            stopper.join().unwrap();
        }
        first.join().unwrap();
    });
}

#[test]
fn a_trip_wakes_a_sleeping_loop() {
    model(|it| {
        let driver = spawn(&it, |it| {
            loop {
                let wakes = it.wakeup.count();
                if it.trips.count() > 0 {
                    return it.trips.serve(1, 7);
                }
                it.wakeup.sleep(wakes, None);
            }
        });
        let number = it.trips.trip(5);
        it.wakeup.wake();
        assert!(matches!(it.trips.answer(number), Answer::Pending | Answer::Given(7)));
        driver.join().unwrap();
        assert_eq!(it.trips.answer(number), Answer::Given(7));
    });
}

#[test]
fn a_trip_before_a_stop_is_served_by_a_loop_that_ran() {
    model(|it| {
        it.lifecycle.claim(EarlierStop::Forget).unwrap();
        let driver = spawn(&it, Loop::drive);
        let number = it.trips.trip(5);
        it.stop();
        assert!(it.calls.load(Relaxed) == 0 || it.trips.answer(number) == Answer::Given(7));
        driver.join().unwrap();
    });
}

#[test]
fn every_read_after_a_trip_finds_it_whatever_the_loop_releases() {
    model(|it| {
        // A frame says how many trips the loop had served, and whether it is faulted.
        let ((mut sender, mut receiver), theirs) = (mailbox(|| (0, false)), Arc::clone(&it));
        let driver = thread::spawn(move || {
            let mut served = 0;
            for _ in 0..2 {
                let is_good = served == 0 && theirs.trips.allow_release(served);
                served = if is_good { served } else { theirs.trips.count() };
                sender.send(|frame| *frame = (served, !is_good));
            }
        });
        it.trips.trip(5);
        for _ in 0..2 {
            receiver.receive();
            let (served, is_faulted) = receiver.with(|frame| *frame);
            assert!(is_faulted || it.trips.count() > served);
        }
        driver.join().unwrap();
    });
}

#[test]
fn a_release_never_erases_the_time_of_a_trip_that_it_misses() {
    model(|it| {
        it.trips.trip(1);
        let tripper = spawn(&it, |it| it.trips.trip(9));
        let is_released = it.trips.allow_release(1);
        tripper.join().unwrap();
        assert!(!is_released || it.trips.time() == 9);
    });
}
