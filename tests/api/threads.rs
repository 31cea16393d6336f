//! A loop on the real clock, among other threads. No test here depends on how long anything takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use spinal::Values::All;
use spinal::{Action, Callbacks, Inputs, Instance, Loop, LoopOptions, Outputs, Request, Status};

use crate::probe::*;

const LONG: Duration = Duration::from_secs(60);

fn robot() -> Instance {
    let mut robot = guarded(|guards| guards.max_output_age(ms(0), Action::Off).safe_values(TARGET, Some(All(-1.0))));
    robot.write(POSITION, &[2f32; 3]).unwrap();
    robot
}

/// Counts each callback twice, so that the count is odd while one runs.
struct Counting(Arc<AtomicU64>);

impl Counting {
    fn count(&self) {
        self.0.fetch_add(1, SeqCst);
        thread::yield_now();
        self.0.fetch_add(1, SeqCst);
    }
}

impl Callbacks for Counting {
    fn latch(&mut self, _: &mut Inputs<'_>) -> bool {
        self.count();
        true
    }

    fn release(&mut self, _: &mut Outputs<'_>) {
        self.count();
    }
}

fn counted() -> (Loop, Arc<AtomicU64>) {
    let (calls, options) = (Arc::<AtomicU64>::default(), LoopOptions::new().period(Duration::from_micros(50)));
    (Loop::with_callbacks(robot(), &options, Counting(Arc::clone(&calls))).unwrap(), calls)
}

#[test]
fn no_callback_runs_once_any_stop_has_returned() {
    let (control, calls) = counted();
    for round in 0..100 {
        let before = calls.load(SeqCst);
        thread::scope(|scope| {
            let drive = if round % 2 == 0 { Loop::start } else { Loop::run };
            let control = &control;
            scope.spawn(move || drive(control).unwrap());
            while calls.load(SeqCst) == before {
                thread::yield_now();
            }
            let stop = || (control.stop(), calls.load(SeqCst)).1;
            let counts = [scope.spawn(stop), scope.spawn(stop)].map(|thread| thread.join().unwrap());
            control.request(Request::Trip).unwrap();
            assert_eq!(control.reader().unwrap().read().status, Err(Status::Faulted));
            control.wait(control.request(Request::Clear).unwrap(), LONG).unwrap();
            assert_eq!(counts, [calls.load(SeqCst); 2]);
        });
        // The later stop may have come after the end, and the next run would obey it. This uses it up.
        control.stop();
        control.run().unwrap();
    }
}

#[test]
fn starts_and_stops_that_race_all_return() {
    let ((control, calls), is_over) = (counted(), AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    assert!(matches!(control.start().map_err(|error| error.status()), Ok(()) | Err(Status::Busy)));
                    thread::yield_now();
                }
            });
        }
        while calls.load(SeqCst) == 0 {
            thread::yield_now();
        }
        (0..500).for_each(|_| (control.stop(), thread::yield_now()).0);
        is_over.store(true, SeqCst);
    });
    control.into_instance().step().unwrap();
}

#[test]
fn a_trip_wakes_a_sleeping_loop_and_a_waiting_reader() {
    let hour = Duration::from_secs(3600);
    for options in [LoopOptions::new().period(hour), LoopOptions::new().period(hour).latency(hour)] {
        let control = Loop::new(robot(), &options).unwrap();
        let (mut reader, mut target) = (control.reader().unwrap(), [0f32; 3]);
        assert_eq!(reader.wait(ms(1)), Err(Status::Timeout));
        control.start().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| while reader.wait(LONG).unwrap().status != Err(Status::Faulted) {});
            thread::sleep(ms(10));
            control.wait(control.request(Request::Trip).unwrap(), LONG).unwrap();
        });
        reader.get(TARGET, &mut target).unwrap();
        assert_eq!(target, [-1.0; 3]);
    }
}

#[test]
fn a_wait_ends_at_each_new_tick_or_status() {
    let control = Loop::new(robot(), &LoopOptions::new().triggered(true)).unwrap();
    let mut reader = control.reader().unwrap();
    control.start().unwrap();
    for sequence in 1..20 {
        control.trigger().unwrap();
        assert_eq!(reader.wait(LONG).map(|reading| (reading.status, reading.sequence)), Ok((Ok(()), sequence)));
    }
    assert_eq!(reader.wait(ms(2)), Err(Status::Timeout));
    assert_eq!(control.wait(control.request(Request::Pause).unwrap(), LONG), Ok(19));
    assert_eq!(reader.wait(ms(0)).unwrap().status, Err(Status::Paused));

    control.set_guards(&guards(|guards| Ok(guards.max_output_age(ms(5), Action::Skip)))).unwrap();
    control.wait(control.request(Request::Resume).unwrap(), LONG).unwrap();
    while reader.wait(LONG).unwrap().status != Err(Status::Stale) {}
}
