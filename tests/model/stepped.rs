//! Sequences of calls on an instance that its caller steps.

use std::time::Duration;

use fastrand::Rng;
use spinal::{CudaSync, Element, Instance, Pipeline, Request, Status};

use super::consumer::{Consumer, Outputs, rule};
use super::settings::{Sensors, Settings};
use super::*;

const PERIOD: i64 = 20 * MS;

impl Outputs for Instance {
    fn copy<T: Element>(&mut self, output: usize, values: &mut [T]) -> bool {
        self.read(output, values).is_ok()
    }
}

pub fn drive(pipeline: &Pipeline, seed: u64, rounds_upward: bool) -> Consumer {
    let (random, mut consumer) = (&mut Rng::with_seed(seed), Consumer::new(seed));
    let (mut instance, mut sensors) = (Instance::new(pipeline).unwrap(), Sensors::FIRST);
    let (mut settings, mut guards) = Settings::random(pipeline, random);
    // How far the consumer has played the last chunk, and whether it goes on.
    let (mut played, mut is_playing, mut ticks) = (0, false, 0);
    for call in 0..60 {
        match if call == 0 { 0 } else { random.u8(..24) } {
            change @ 0..3 => {
                if change == 0 {
                    (settings, guards) = Settings::random(pipeline, random);
                } else {
                    settings.change_limits(&mut guards, random);
                }
                consumer.log(settings);
                instance.set_guards(&guards).unwrap();
                consumer.new_settings(Settings { output_age: None, ..settings }, true, true);
            }
            3 => {
                consumer.log(Request::Trip);
                instance.trip();
                consumer.trip();
            }
            choice @ 4..8 => {
                let request = if choice == 4 { Request::Reset } else { Request::Clear };
                consumer.log(request);
                if request == Request::Reset {
                    instance.reset()
                } else {
                    instance.clear().unwrap()
                }
                consumer.served(request, consumer.trips(), Ok(ticks));
            }
            8 => instance.warm(),
            9..13 => sensors = Sensors::random(random),
            _ => {
                let elapsed = pick(random, &[PERIOD, PERIOD, PERIOD, 7 * MS, 25 * MS, 10_000 * MS]);
                consumer.log((sensors, elapsed));
                consumer.latch();
                sensors.write(|input, values| instance.write(input, values).unwrap());
                let result = rounding(rounds_upward, || match (elapsed, ticks % 2) {
                    (PERIOD, 0) => instance.step(),
                    (PERIOD, _) => instance
                        .submit(0, CudaSync::NONE, CudaSync::NONE)
                        .and_then(|it| instance.wait(it, Duration::MAX)),
                    _ => instance.step_elapsed(0, Duration::from_nanos(elapsed as u64)),
                });
                let (fault, values, old) = (instance.fault(), instance.values(), consumer.last_chunk());
                consumer.log((result, values));
                (ticks, played) = (ticks + 1, played + if is_playing { elapsed } else { 0 });
                let status = if fault.is_some() { Err(Status::Faulted) } else { result };
                consumer.note_status(status, fault);
                consumer.check_cause(fault.filter(|_| result != status), &sensors);
                consumer.check_status(status);
                if let Err(status) = status {
                    consumer.hold(status, values);
                    is_playing &= fault.is_none();
                    continue;
                }
                consumer.good(values, &sensors, [elapsed.min(PERIOD); 2]);
                if let Some((rate, _)) = settings.rate {
                    let (chunk, step) = (values.chunk.unwrap(), rate * ROW_NS as f64 / 1e9);
                    let row = old.map(|old| old[((played - 1).max(0) / ROW_NS).min(ROWS as i64 - 1) as usize]);
                    let mut starts = row.into_iter().chain(consumer.shaped.unwrap().position);
                    let joins = row.is_none() || starts.any(|start| consumer.is_within_reach(start, chunk[0], step));
                    let is_smooth = chunk.windows(2).all(|pair| consumer.is_within_reach(pair[0], pair[1], step));
                    rule!(consumer, 4, joins && is_smooth, "{chunk:?} after {row:?} has a step over {step}");
                }
                (played, is_playing) = (0, true);
            }
        }
    }
    consumer
}
