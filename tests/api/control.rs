//! The loop. Everything about time is tested on the caller's clock.

use std::sync::mpsc;

use spinal::Values::All;
use spinal::{
    Action, Callbacks, Cause, Clock, Inputs, Instance, Loop, LoopOptions, Outputs, Pipeline, Reader, Reading, Request,
    Sampling, Setting, Status, Writer,
};

use crate::allocations::assert_none_during;
use crate::common::data;
use crate::probe::*;

const MS: i64 = 1_000_000;

/// A probe in a 50 Hz loop on the caller's clock.
pub struct Rig {
    pub control: Loop,
    pub writer: Writer,
    reader: Reader,
}

impl Rig {
    pub fn new(instance: Instance, options: LoopOptions) -> Self {
        let control = Loop::new(instance, &options.clock(Clock::Manual)).unwrap();
        Self { writer: control.writer(&[POSITION]).unwrap(), reader: control.reader().unwrap(), control }
    }

    /// With a latency of 5 ms.
    pub fn of(instance: Instance) -> Self {
        Self::new(instance, LoopOptions::new().latency(ms(5)))
    }

    fn send(&mut self, position: f32) {
        self.writer.write(POSITION, &[position; 3]).unwrap();
        self.writer.commit(None).unwrap();
    }

    /// Advances, and returns the status and the hip's target, or NaN if there is none.
    pub fn wait(&mut self, milliseconds: u64) -> (Result<(), Status>, f32) {
        self.control.advance(ms(milliseconds)).unwrap();
        let (status, mut target) = (self.reader.read().status, [f32::NAN; 3]);
        assert!(self.reader.get(TARGET, &mut target).is_ok() || self.reader.read().sequence == 0);
        (status, target[0])
    }

    /// Sends a position, and waits for a period.
    pub fn period(&mut self, position: f32) -> (Result<(), Status>, f32) {
        self.send(position);
        self.wait(20)
    }

    fn total(&mut self) -> f32 {
        let mut total = [0.0; 3];
        self.reader.get(TOTAL, &mut total).unwrap();
        total[0]
    }

    fn times(&mut self) -> (i64, i64) {
        let reading = self.reader.read();
        (reading.latch_time, reading.release_time)
    }

    fn cause(&mut self) -> Option<Cause> {
        self.reader.read().fault.map(|fault| fault.cause)
    }

    pub fn ask(&self, request: Request) {
        self.control.request(request).unwrap();
    }

    pub fn compute_takes(&self, milliseconds: u64) {
        self.control.inject_compute(ms(milliseconds)).unwrap();
    }
}

fn with_safe_values(change: impl FnOnce(&mut spinal::Guards) -> spinal::Result<&mut spinal::Guards>) -> Rig {
    Rig::of(guarded(|guards| change(guards)?.safe_values(TARGET, Some(All(-1.0)))))
}

#[test]
fn outputs_leave_at_the_latency_however_long_the_compute_took() {
    let mut rig = Rig::of(instance(&plain()));
    rig.period(0.0).0.unwrap();
    for (tick, compute) in (1..).zip([0, 1, 4, 5]) {
        rig.compute_takes(compute);
        rig.send(tick as f32);
        assert_eq!(rig.wait(4), (Ok(()), tick as f32 - 1.0));
        rig.send(99.0);
        assert_eq!(rig.wait(1), (Ok(()), tick as f32));
        assert_eq!(rig.times(), (20 * tick * MS, (20 * tick + 5) * MS));
        assert_eq!((rig.reader.read().sequence, rig.writer.latched()), (tick as u64 + 1, 2 * tick as u64));
        rig.wait(15).0.unwrap();
    }
    let statistics = rig.control.statistics();
    assert_eq!((statistics.missed_deadlines, statistics.compute.max, statistics.release_error.max), (0, ms(5), ms(0)));
}

#[test]
fn latency_runs_from_zero_to_the_whole_period() {
    for (latency, release) in [(0, 23), (20, 40)] {
        let mut rig = Rig::new(instance(&plain()), LoopOptions::new().latency(ms(latency)));
        rig.compute_takes(3);
        assert_eq!([rig.period(1.0), rig.period(2.0)], [(Ok(()), 1.0), (Ok(()), 2.0)]);
        assert_eq!(rig.times(), (20 * MS, release * MS));
    }
    let error =
        |pipeline, options: LoopOptions| Loop::new(Instance::new(pipeline).unwrap(), &options).map(drop).unwrap_err();
    let (probe, tiny) = (plain(), Pipeline::load(data("tiny")).unwrap());
    assert_says(error(&probe, LoopOptions::new().latency(ms(21))), "longer than the period");
    assert_says(error(&probe, LoopOptions::new().period(ms(0))), "period");
    assert_says(error(&probe, LoopOptions::new().priority(100)), "1 to 99");
    assert_says(error(&tiny, LoopOptions::new()), "no frequency");
}

#[test]
fn the_epoch_sets_the_phase() {
    for (epoch, first) in [(-33, 7), (7, 7), (47, 47)] {
        let mut rig = Rig::new(instance(&plain()), LoopOptions::new().epoch(epoch * MS));
        rig.send(1.0);
        assert_eq!(rig.wait(first).0, Err(Status::NotReady));
        rig.wait(21).0.unwrap();
        assert_eq!(rig.times().0, (first as i64 + 20) * MS);
    }
}

#[test]
fn it_waits_for_every_input_and_takes_a_set_whole() {
    let control = Loop::new(Instance::new(&plain()).unwrap(), &LoopOptions::new().clock(Clock::Manual)).unwrap();
    let (mut pair, mut index) = (control.writer(&[GAIN, POSITION]).unwrap(), control.writer(&[INDEX]).unwrap());
    assert_eq!(control.writer(&[GAIN]).map(drop).unwrap_err().status(), Status::Busy);
    assert_eq!(index.write(GAIN, &[1f32]), Err(Status::InvalidArgument));
    pair.write(GAIN, &[2f32]).unwrap();
    assert_eq!(pair.commit(None), Err(Status::Unbound));
    pair.write(POSITION, &[3f32; 3]).and(pair.commit(None)).unwrap();
    control.advance(ms(100)).unwrap();
    assert_eq!(control.statistics().ticks, 0);
    index.write(INDEX, &[0i64]).and(index.commit(None)).unwrap();
    pair.write(GAIN, &[100f32]).unwrap();
    control.advance(ms(20)).unwrap();
    // More readers than the queue of requests is long, all of them latecomers.
    for mut reader in (0..100).map(|_| control.reader().unwrap()).collect::<Vec<_>>() {
        let mut target = [0f32; 3];
        reader.read().status.and(reader.get(TARGET, &mut target)).unwrap();
        assert_eq!(target, [6.0; 3]);
    }
    drop(pair);
    control.writer(&[GAIN]).unwrap();
}

#[test]
fn an_overrun_skips_to_the_next_period_and_never_bursts() {
    let mut rig = Rig::of(instance(&plain()));
    rig.compute_takes(47);
    assert_eq!(rig.period(1.0).0, Err(Status::NotReady));
    rig.compute_takes(0);
    rig.wait(40).0.unwrap();
    assert_eq!((rig.times(), rig.control.statistics().ticks), ((0, 47 * MS), 1));
    rig.wait(20).0.unwrap();
    assert_eq!(rig.times(), (60 * MS, 65 * MS));
    let it = rig.control.statistics();
    assert_eq!((it.ticks, it.missed_deadlines, it.skipped_periods, it.release_error.max), (2, 1, 2, ms(42)));
}

#[test]
fn too_many_misses_in_a_row() {
    for (action, outcome, total) in [
        (Action::Clamp, (Ok(()), 7.0), 12.0),
        (Action::Skip, (Err(Status::DeadlineMissed), 1.0), 5.0),
        (Action::Latch, (Err(Status::Faulted), -1.0), 5.0),
    ] {
        let mut rig = with_safe_values(|guards| Ok(guards.max_misses(2, action)));
        for compute in [6, 6, 0, 6, 6] {
            rig.compute_takes(compute);
            rig.period(1.0).0.unwrap();
        }
        assert_eq!(rig.period(7.0), outcome);
        assert_eq!(rig.cause(), (action == Action::Latch).then_some(Cause::Deadline));
        rig.compute_takes(0);
        rig.ask(Request::Clear);
        assert_eq!((rig.period(1.0).0, rig.total()), (Ok(()), total), "a withheld tick left no feedback");
    }
}

#[test]
fn a_stale_input() {
    for (action, outcome) in [
        (Action::Clamp, (Ok(()), 3.0)),
        (Action::Skip, (Err(Status::Stale), 3.0)),
        (Action::Latch, (Err(Status::Faulted), -1.0)),
    ] {
        let mut rig = with_safe_values(|guards| guards.max_input_age(POSITION, ms(20), action));
        assert_eq!([rig.period(3.0), rig.wait(20), rig.wait(20)], [(Ok(()), 3.0), (Ok(()), 3.0), outcome]);
        // It is the time of the measurement that counts.
        rig.writer.commit(Some(39 * MS)).unwrap();
        assert_eq!(rig.wait(20), outcome);
        assert_eq!(rig.control.statistics().stale_inputs, 2);
        assert_eq!(rig.period(4.0), if action == Action::Latch { outcome } else { (Ok(()), 4.0) });
        let fault = rig.reader.read().fault.map(|fault| (fault.cause, fault.tick, fault.port));
        assert_eq!(fault, (action == Action::Latch).then_some((Cause::StaleInput, 2, Some(POSITION))));
    }
}

#[test]
fn a_hung_loop_is_stale_to_its_reader() {
    let stale = Err(Status::Stale);
    for (action, hung, afterwards) in [
        (None, (stale, -1.0), (Ok(()), 3.0)),
        (Some(Action::Off), (Ok(()), 1.0), (Ok(()), 3.0)),
        (Some(Action::Clamp), (stale, 1.0), (Ok(()), 3.0)),
        (Some(Action::Latch), (stale, -1.0), (Err(Status::Faulted), -1.0)),
    ] {
        let mut rig = with_safe_values(|guards| {
            Ok(action.into_iter().fold(guards, |guards, action| guards.max_output_age(ms(65), action)))
        });
        rig.period(1.0).0.unwrap();
        rig.compute_takes(1000);
        rig.send(2.0);
        assert_eq!([rig.wait(45), rig.wait(1)], [(Ok(()), 1.0), hung]);
        rig.compute_takes(0);
        let _ = rig.wait(994);
        assert_eq!(rig.period(3.0), afterwards);
        rig.ask(Request::Clear);
        assert_eq!(rig.period(4.0), (Ok(()), 4.0));
    }
}

#[test]
fn outputs_that_hold_for_too_long_go_stale() {
    for (action, status) in [(Action::Skip, Status::Stale), (Action::Latch, Status::Faulted)] {
        let mut rig = with_safe_values(|guards| Ok(guards.max_output_age(ms(44), action)));
        rig.period(1.0).0.unwrap();
        assert_eq!([rig.period(f32::NAN), rig.period(f32::NAN)], [(Err(Status::NonFinite), 1.0), (Err(status), -1.0)]);
    }
}

#[test]
fn requests_apply_between_ticks_and_are_acknowledged() {
    let mut rig = with_safe_values(|guards| Ok(guards.max_output_age(ms(50), Action::Latch)));
    rig.send(1.0);
    assert_eq!(rig.wait(2).0, Err(Status::NotReady));
    let pause = rig.control.request(Request::Pause).unwrap();
    assert_eq!((rig.wait(2).0, rig.control.acknowledged(pause)), (Err(Status::NotReady), Err(Status::Timeout)));
    assert_eq!((rig.wait(996), rig.control.acknowledged(pause)), ((Err(Status::Paused), 1.0), Ok(1)));
    rig.ask(Request::Resume);
    assert_eq!((rig.period(2.0), rig.total()), ((Ok(()), 2.0), 1.0));
    rig.ask(Request::Reset);
    assert_eq!(rig.period(f32::NAN), (Err(Status::NonFinite), 2.0));
    assert_eq!((rig.period(3.0), rig.total()), ((Ok(()), 3.0), 0.0));
    rig.ask(Request::Trip);
    assert_eq!((rig.wait(0), rig.cause()), ((Err(Status::Faulted), -1.0), Some(Cause::Tripped)));
    assert_eq!(rig.wait(1000), (Err(Status::Faulted), -1.0));
    rig.ask(Request::Clear);
    rig.control.set_guards(&guards(|guards| guards.limits(TARGET, All(0.0), All(0.5), Action::Clamp))).unwrap();
    assert_eq!((rig.period(4.0), rig.total(), rig.control.statistics().clamps), ((Ok(()), 0.5), 3.0, 3));

    (0..64).for_each(|_| rig.ask(Request::Resume));
    assert_eq!(rig.control.request(Request::Resume), Err(Status::Busy));
    assert_eq!(rig.control.acknowledged(pause), Err(Status::Expired));
}

#[test]
fn a_swap_misses_no_tick_keeps_the_guards_and_hands_back_the_old_instance() {
    let mut rig = Rig::of(guarded(|guards| guards.blend(TARGET, ms(40), None)));
    assert_eq!([rig.period(4.0), rig.period(4.0)], [(Ok(()), 4.0); 2]);
    assert_says(
        rig.control.swap(Instance::new(&Pipeline::load(data("tiny")).unwrap()).unwrap()).unwrap_err(),
        "not the loop's",
    );
    let ticket = rig.control.swap(Instance::new(&doubled()).unwrap()).unwrap();
    assert_eq!(rig.control.reclaim(ticket).map(drop).unwrap_err().status(), Status::Timeout);
    assert_eq!([rig.wait(20), rig.wait(20)], [(Ok(()), 6.0), (Ok(()), 8.0)]);
    assert_eq!((rig.control.acknowledged(ticket), rig.reader.read().tick, rig.total()), (Ok(2), 3, 4.0));
    let mut old = rig.control.reclaim(ticket).unwrap();
    old.step().unwrap();
    assert_eq!(read(&mut old, TOTAL), [8.0; 3]);

    rig.ask(Request::Trip);
    rig.control.swap(old).unwrap();
    assert_eq!(rig.period(1.0).0, Err(Status::Faulted), "a swap ends no fault");
}

#[test]
fn a_swap_between_kinds_is_refused() {
    let control = Loop::new(Instance::new(&relay()).unwrap(), &LoopOptions::new()).unwrap();
    let swap = |kind| control.swap(Instance::new(&relay_with("target/joint/position", kind)).unwrap());
    assert_says(swap("target/joint/effort").unwrap_err(), "'relay/echo' is of kind 'target/joint/effort', not");
    swap("joint/position").unwrap();
}

#[test]
fn a_clear_ends_no_fault_that_came_after_it() {
    let mut rig = with_safe_values(|guards| guards.non_finite_input(POSITION, Action::Latch));
    rig.period(1.0).0.unwrap();
    rig.send(f32::NAN);
    assert_eq!(rig.wait(2), (Ok(()), 1.0));
    let tickets = [Request::Clear, Request::Reset].map(|request| rig.control.request(request).unwrap());
    assert_eq!(rig.period(1.0), (Err(Status::Faulted), -1.0));
    assert_eq!(tickets.map(|ticket| rig.control.acknowledged(ticket)), [Err(Status::Faulted); 2]);
    rig.ask(Request::Clear);
    assert_eq!([rig.wait(4), rig.wait(20)], [(Err(Status::Paused), -1.0), (Ok(()), 1.0)]);
}

#[test]
fn a_trip_holds_on_a_stopped_loop_and_a_restart_blends() {
    let mut rig = with_safe_values(|guards| guards.blend(TARGET, ms(40), Some(All(0.0))));
    assert_eq!([rig.period(4.0), rig.period(4.0)], [(Ok(()), 2.0), (Ok(()), 4.0)]);
    rig.control.stop();
    assert_eq!([rig.period(4.0), rig.period(4.0)], [(Ok(()), 2.0), (Ok(()), 4.0)]);
    rig.control.stop();
    rig.ask(Request::Trip);
    assert_eq!(rig.cause(), Some(Cause::Tripped));
    assert_eq!(rig.period(4.0), (Err(Status::Faulted), -1.0));
    assert_eq!(rig.control.into_instance().step(), Err(Status::Faulted));
}

#[test]
fn a_gap_between_triggers_counts_as_the_last_interval_where_nothing_gives_a_period() {
    let pipeline = relay_with("configs: {frequency: 50}", "configs: {}");
    let control =
        Loop::new(Instance::new(&pipeline).unwrap(), &LoopOptions::new().triggered(true).clock(Clock::Manual));
    let control = control.unwrap();
    control.set_guards(spinal::Guards::new(&pipeline).rate_limit(0, All(1000.0), Action::Clamp).unwrap()).unwrap();
    let (mut writer, mut reader) = (control.writer(&[0, 1, 2, 3, 4]).unwrap(), control.reader().unwrap());
    assert_says(control.check_inputs().unwrap_err(), "'relay/goal'");
    let positions = [(0.0, 5), (1e4, 10_000), (1e4, 5)].map(|(goal, gap)| {
        for (input, port) in pipeline.inputs().iter().enumerate() {
            writer.write(input, &vec![goal as f32; port.element_count()]).unwrap();
        }
        writer.commit(None).and(control.trigger()).unwrap();
        control.advance(ms(gap)).and_then(|()| control.check_inputs()).unwrap();
        let mut echo = [0f32; 2];
        reader.read().status.and(reader.get(0, &mut echo)).unwrap();
        echo[0]
    });
    assert_eq!(positions, [0.0, 5.0, 10.0]);
}

#[test]
fn a_loop_blends_in_an_instance_that_has_run_before() {
    let mut robot = guarded(|guards| guards.blend(TARGET, ms(40), Some(All(0.0))));
    assert_eq!([(); 2].map(|()| target(&mut robot, [4.0; 3])[0]), [2.0, 4.0]);
    assert_eq!(Rig::of(robot).period(4.0), (Ok(()), 2.0));
}

#[test]
fn ticks_that_keep_failing_after_a_clear_latch_again() {
    let mut rig = with_safe_values(|guards| Ok(guards.max_output_age(ms(44), Action::Latch)));
    rig.period(1.0).0.unwrap();
    rig.ask(Request::Trip);
    rig.ask(Request::Clear);
    assert_eq!((rig.period(f32::NAN).0, rig.cause()), (Err(Status::NonFinite), None));
    assert_eq!((rig.wait(60).0, rig.cause()), (Err(Status::Faulted), Some(Cause::StaleOutput)));
}

#[test]
fn a_triggered_loop_ticks_once_for_each_trigger_that_it_has_time_for() {
    let robot = guarded(|guards| guards.rate_limit(TARGET, All(1000.0), Action::Clamp));
    let mut rig = Rig::new(robot, LoopOptions::new().triggered(true).latency(ms(2)));
    assert_eq!(rig.period(0.0).0, Err(Status::NotReady));
    rig.control.trigger().unwrap();
    assert_eq!(rig.wait(1).0, Err(Status::NotReady));
    rig.send(99.0);
    (0..3).for_each(|_| rig.control.trigger().unwrap());
    assert_eq!([rig.wait(1), rig.wait(30)], [(Ok(()), 0.0), (Ok(()), 2.0)]);
    assert_eq!((rig.times(), rig.control.statistics().skipped_periods), ((22 * MS, 24 * MS), 2));
    assert_eq!(Rig::of(instance(&plain())).control.trigger(), Err(Status::InvalidArgument));
}

#[test]
fn a_chunk_is_sampled_interpolated_and_cross_faded() {
    let mut rig = Rig::of(guarded(|guards| guards.safe_values(CHUNK, Some(All(-1.0)))));
    let sample = |rig: &mut Rig, time: i64, sampling: Sampling| {
        let (reading, mut row) = (rig.reader.sample(CHUNK, Some(time * MS), &sampling).unwrap(), [0f32; 3]);
        rig.reader.get_row(CHUNK, &mut row).unwrap();
        (row[2], reading.is_past_end)
    };
    let (held, smooth) = (Sampling::new(), Sampling::new().interpolate(true));
    assert_eq!(rig.reader.sample(CHUNK, None, &held).unwrap().status, Err(Status::NotReady));
    assert_eq!(rig.reader.sample(TARGET, None, &held), Err(Status::InvalidArgument));
    rig.period(10.0).0.unwrap();
    assert_eq!(
        [-5, 19, 30, 31].map(|time| sample(&mut rig, time, held)),
        [(10.0, false), (11.0, false), (13.0, false), (13.0, true)]
    );
    assert_eq!([sample(&mut rig, 15, smooth).0, sample(&mut rig, 15, smooth.offset(10 * MS)).0], [11.5, 10.5]);

    rig.period(20.0).0.unwrap();
    let fading = smooth.cross_fade(ms(10));
    assert_eq!([25, 30, 35].map(|time| sample(&mut rig, time, fading).0), [12.5, 17.0, 21.5]);
    // The old chunk serves until the new one is due.
    assert_eq!([25, 30].map(|time| sample(&mut rig, time, smooth.offset(10 * MS)).0), [11.5, 20.0]);
    rig.ask(Request::Trip);
    assert_eq!((rig.wait(0).0, sample(&mut rig, 30, fading).0), (Err(Status::Faulted), -1.0));
}

/// Feeds each tick its own number, reports each release, and stops after ten ticks.
struct Counting(mpsc::Sender<(Reading, f32, std::thread::ThreadId)>);

impl Callbacks for Counting {
    fn latch(&mut self, inputs: &mut Inputs<'_>) -> bool {
        inputs.write(POSITION, &[inputs.tick() as f32; 3]).unwrap();
        if inputs.tick() % 10 == 9 {
            inputs.stop();
        }
        true
    }

    fn release(&mut self, outputs: &mut Outputs<'_>) {
        let mut total = [0.0; 3];
        outputs.read(TOTAL, &mut total).unwrap();
        self.0.send((*outputs.reading(), total[0], std::thread::current().id())).unwrap();
    }
}

#[test]
fn it_runs_on_the_callers_thread_or_its_own_and_warming_changes_no_state() {
    let (sender, releases) = mpsc::channel();
    let options = LoopOptions::new().period(ms(2)).lead(ms(1)).latency(ms(2));
    // On a busy machine, outputs could otherwise grow stale before their release.
    let robot = guarded(|guards| Ok(guards.max_output_age(ms(0), Action::Off)));
    let control = Loop::with_callbacks(robot, &options, Counting(sender)).unwrap();
    control.run().unwrap();
    control.start().unwrap();
    for (tick, (reading, total, thread)) in (0..20).zip(releases) {
        assert_eq!((reading.tick, total), (tick, (0..tick).sum::<u64>() as f32));
        assert_eq!(thread == std::thread::current().id(), tick < 10);
    }
    assert_eq!(read(&mut control.into_instance(), TARGET), [19.0; 3]);
}

#[test]
fn readers_on_other_threads_see_whole_ticks_of_whole_sets() {
    let control = Loop::new(instance(&plain()), &LoopOptions::new().triggered(true)).unwrap();
    let mut writer = control.writer(&[POSITION, GAIN]).unwrap();
    control.start().unwrap();
    std::thread::scope(|scope| {
        let watch = || {
            let (mut reader, mut target, mut chunk) = (control.reader().unwrap(), [0f32; 3], [0f32; 12]);
            while reader.read().sequence < 50 {
                if reader.get(TARGET, &mut target).and(reader.get(CHUNK, &mut chunk)).is_ok() {
                    assert_eq!(target, [chunk[0] * chunk[11] - 3.0 * chunk[0]; 3]);
                }
                std::thread::yield_now();
            }
        };
        let watchers = [scope.spawn(watch), scope.spawn(watch)];
        for value in (0..1000u16).cycle().map(f32::from).take_while(|_| !watchers.iter().all(|it| it.is_finished())) {
            writer.write(POSITION, &[value; 3]).and(writer.write(GAIN, &[value])).and(writer.commit(None)).unwrap();
            control.trigger().unwrap();
            std::thread::yield_now();
        }
    });
}

#[test]
fn a_refused_setting_is_reported_and_is_fatal_only_by_choice() {
    let options = LoopOptions::new().triggered(true).cpus([1023]);
    let lenient = Loop::new(instance(&plain()), &options).unwrap();
    lenient.start().unwrap();
    assert!(matches!(lenient.real_time().affinity, Setting::Refused(why) if why.contains("cpuset")));
    assert_eq!(lenient.real_time().priority, Setting::NotAsked);
    let strict = Loop::new(instance(&plain()), &options.require_real_time(true)).unwrap();
    for attempt in [Loop::start, Loop::run] {
        assert_eq!(attempt(&strict).unwrap_err().status(), Status::PermissionDenied);
    }
}

#[test]
fn running_on_the_callers_thread_leaves_it_as_it_was() {
    let settings = || {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        // SAFETY: the call takes only a number.
        (
            unsafe { libc::sched_getscheduler(0) },
            status.lines().find(|line| line.starts_with("Cpus_allowed_list")).unwrap().to_owned(),
        )
    };
    // SAFETY: the call takes nothing.
    let (before, cpu) = (settings(), unsafe { libc::sched_getcpu() });
    let control = Loop::new(instance(&plain()), &LoopOptions::new().priority(1).cpus([cpu as usize])).unwrap();
    control.stop();
    control.run().unwrap();
    let report = control.real_time();
    assert_eq!((report.affinity, settings()), (Setting::Applied, before));
    assert!(
        report.priority == Setting::Applied
            || matches!(report.priority, Setting::Refused(why) if why.contains("CAP_SYS_NICE"))
    );
}

#[test]
fn an_hour_of_ticks_neither_drifts_nor_allocates() {
    // 60 Hz is no whole number of nanoseconds, nor a divisor of the steps.
    let period = 16_666_667;
    let mut rig =
        Rig::new(instance(&plain()), LoopOptions::new().period(std::time::Duration::from_nanos(period)).latency(ms(3)));
    rig.compute_takes(1);
    let statistics = assert_none_during(|| {
        for _ in 0..3600 {
            rig.send(1.0);
            rig.wait(1000).0.unwrap();
        }
        rig.control.statistics()
    });
    let last = 215_999 * period as i64;
    assert_eq!((statistics.ticks, statistics.skipped_periods, statistics.release_error.max), (216_000, 0, ms(0)));
    assert_eq!((rig.times(), rig.total()), ((last, last + 3 * MS), 215_999.0));
}

#[test]
fn a_repeated_future_stamp_ages_and_one_wild_stamp_outdates_no_others() {
    let mut rig = with_safe_values(|guards| guards.max_input_age(POSITION, ms(50), Action::Skip));
    let mut status_after = |stamp: fn(i64, i64) -> i64| {
        let mut status = Ok(());
        for nth in 0..10 {
            let stamp = stamp(nth, rig.control.now());
            rig.writer.write(POSITION, &[1f32; 3]).and(rig.writer.commit(Some(stamp))).unwrap();
            status = rig.wait(20).0;
        }
        status
    };
    assert_eq!(status_after(|nth, _| (1 << 60) + nth % 2), Err(Status::Stale));
    assert_eq!(status_after(|_, now| now + 1000), Ok(()));
}

#[test]
fn the_first_gap_between_triggers_is_bounded_where_nothing_gives_the_period() {
    let pipeline = Pipeline::load(data("tiny")).unwrap();
    let mut robot = Instance::new(&pipeline).unwrap();
    robot.write(0, &[0f32; 4]).unwrap();
    let control = Loop::new(robot, &LoopOptions::new().clock(Clock::Manual).triggered(true)).unwrap();
    control.set_guards(spinal::Guards::new(&pipeline).blend(0, ms(1000), Some(All(1000.0))).unwrap()).unwrap();
    let (mut reader, mut action) = (control.reader().unwrap(), [0f32]);
    for _ in 0..2 {
        control.trigger().and(control.advance(ms(10_000)).map_err(|error| error.status())).unwrap();
    }
    reader.read().status.and(reader.get(0, &mut action)).unwrap();
    assert!((action[0] - 900.0).abs() < 1.0, "{action:?}");
}
