//! Checks the loop's lock-free parts under every interleaving, with loom.
#![cfg(test)]
#![allow(dead_code, reason = "the loop uses the rest")]

#[path = "../../../src/control/lifecycle.rs"]
mod lifecycle;
#[path = "../../../src/control/mailbox.rs"]
mod mailbox;
#[path = "../../../src/control/queue.rs"]
mod queue;
mod running;
mod sync;
#[path = "../../../src/control/trips.rs"]
mod trips;
#[path = "../../../src/control/wakeup.rs"]
mod wakeup;

use loom::thread;
use queue::Answer;

#[test]
fn a_mailbox_never_races_tears_or_goes_back() {
    loom::model(|| {
        let (mut sender, mut receiver) = mailbox::mailbox(|| [0, 0]);
        let writer = thread::spawn(move || (1..=4).for_each(|value| sender.send(|pair| *pair = [value, value])));
        let mut last = 0;
        for _ in 0..3 {
            let is_fresh = receiver.receive();
            let [value, twin] = receiver.with(|pair| *pair);
            assert!(value == twin && if is_fresh { value > last } else { value == last });
            last = value;
        }
        writer.join().unwrap();
        receiver.receive();
        assert_eq!(receiver.with(|pair| *pair), [4, 4]);
    });
}

#[test]
fn requests_from_two_threads_are_each_served_once() {
    loom::model(|| {
        let (queue, mut server) = queue::queue::<u64, 2>();
        let requesters = [10, 20].map(|request| {
            let queue = queue.clone();
            thread::spawn(move || (queue.push(request).unwrap(), request))
        });
        let mut serve = || server.take().map(|request| server.answer(request + 1));
        serve();
        let sent = requesters.map(|requester| requester.join().unwrap());
        while serve().is_some() {}
        for (ticket, request) in sent {
            assert_eq!(queue.answer(ticket), Answer::Given(request + 1));
        }
        assert_eq!(queue.answer(2), Answer::Unknown);
    });
}

#[test]
fn a_ticket_never_gets_a_later_laps_answer() {
    loom::model(|| {
        let (queue, mut server) = queue::queue::<u64, 2>();
        let (first, theirs) = (queue.push(10).unwrap(), queue.clone());
        queue.push(20).unwrap();
        assert_eq!(queue.push(30), Err(30));
        let lapper = thread::spawn(move || {
            while let Some(request) = server.take() {
                server.answer(request);
                if request == 10 {
                    theirs.push(30).unwrap();
                }
            }
        });
        assert!(matches!(queue.answer(first), Answer::Pending | Answer::Given(10) | Answer::Expired));
        lapper.join().unwrap();
        assert_eq!(queue.answer(first), Answer::Expired);
    });
}
