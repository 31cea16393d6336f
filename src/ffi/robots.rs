//! Robots and feeds
//!
//! A robot's file loads as a pipeline that has modes. A feed is a slow loop whose outputs are a fast one's inputs.

use std::ffi::{CStr, c_char};
use std::sync::Arc;

use super::boundary::{Handle, array, borrow, create, offer, present, produce, setup, text};
use super::control::{real_time, spinal_loop, spinal_ticket};
use super::errors::spinal_status;
use super::instance::spinal_instance;
use super::pipeline::{role_code, spinal_pipeline, spinal_role};
use crate::Role;
use crate::error::{Message, Status, error};

/// An output of a feed, and the input that it becomes.
#[repr(C)]
pub struct spinal_link {
    pub output: usize,
    pub input: usize,
}

unsafe fn mode_name<'a>(name: *const c_char, message: &mut Message) -> Result<&'a str, Status> {
    let name = CStr::from_ptr(present(name, "mode", message)?.as_ptr()).to_str();
    name.map_err(|_| message.fail(Status::InvalidArgument, format_args!("`mode` is not UTF-8")))
}

/// Switches a robot to a mode from the next tick on. Asking for the present one changes nothing. It gives
/// SPINAL_NOT_ALLOWED if the file forbids the switch, SPINAL_FAULTED while a fault stands, and SPINAL_UNBOUND if the
/// mode needs an input that has no value. Real-time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_instance_request_mode(
    instance: *mut spinal_instance,
    mode: *const c_char,
) -> spinal_status {
    spinal_instance::real_time(instance, |it| mode_name(mode, &mut it.message).and_then(|name| it.request_mode(name)))
}

/// Asks a robot for a mode, or gives SPINAL_NOT_FOUND. `ticket`, which may be null, tells whether it was granted: it is
/// refused as on an instance, and with SPINAL_STALE if the mode needs an input that is too old. A ticket's refusal is
/// also logged. Real-time, as spinal_loop_request is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_request_mode(
    r#loop: *mut spinal_loop,
    mode: *const c_char,
    ticket: *mut spinal_ticket,
) -> spinal_status {
    real_time(r#loop, |it, message| it.request_mode(mode_name(mode, message)?).map(|sent| offer(ticket, sent.0)))
}

/// Has each good tick of `feed` give some of the loop's inputs, which count as being as old as the oldest measurement
/// behind them. With no links, every output goes to the input of its short name, if there is one. From now on the loop
/// starts, stops, advances, clears, resets and collects the feed along with itself, and keeps it alive; the caller still
/// frees its handle. Neither may be running. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_add_feed(
    r#loop: *mut spinal_loop,
    feed: *mut spinal_loop,
    links: *const spinal_link,
    link_count: usize,
) -> spinal_status {
    setup(|| {
        let links = Vec::from_iter(array(links, link_count, "links")?.iter().map(|link| (link.output, link.input)));
        borrow(r#loop, "loop")?.control.add_feed(Arc::clone(&borrow(feed, "feed")?.control), &links)
    })
}

/// Gives a new handle to one of a loop's feeds, whose inputs need writers; or SPINAL_NOT_FOUND past the last. Those of a
/// robot's file come first, in its order. `pipeline`, which may be null, gets a handle to the feed's. The caller frees
/// both. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_loop_get_feed(
    r#loop: *const spinal_loop,
    index: usize,
    feed: *mut *mut spinal_loop,
    pipeline: *mut *mut spinal_pipeline,
) -> spinal_status {
    setup(|| {
        let control = &borrow(r#loop, "loop")?.control;
        let missing = || error!(NotFound, "there is no feed {index}: the loop has {}", control.feeds().count());
        let found = control.feeds().nth(index).ok_or_else(missing)?;
        create(feed, "feed", || Ok(Arc::clone(found).into()))?;
        if !pipeline.is_null() {
            create(pipeline, "pipeline", || Ok(spinal_pipeline::new(found.pipeline().clone())))?;
        }
        Ok(())
    })
}

/// Finds the place of the component that has a name, such as "qw" or "lin_vel_x", in ROS's order: x, y, z for a vector,
/// and then w for a rotation. A twist has its linear part first, and a pose its position. Set-up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinal_role_find_component(
    role: spinal_role,
    name: *const c_char,
    place: *mut usize,
) -> spinal_status {
    setup(|| {
        produce(place, "place", || {
            let known = Role::ALL.into_iter().find(|&known| role_code(known) == role);
            let role = known.ok_or_else(|| error!(InvalidArgument, "{role} is not a spinal_role"))?;
            let name = text(name, "name")?;
            role.component(name)
                .ok_or_else(|| error!(NotFound, "'{name}' is no component of a {role:?} that Spinal knows"))
        })
    })
}
