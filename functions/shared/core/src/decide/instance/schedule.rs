//! When to reconcile again.

use std::ops::{ControlFlow::Break, Range};

use super::{
    decision::{Decision, Fact, Flow},
    facts::Facts,
};
use crate::{
    ids::spread,
    records::{Run, Stage},
    time::{self, Seconds, Time},
    wire::Trigger,
};

/// AWS publishes no rate for SSM's and Auto Scaling's calls. If all messages on the queue were of runs that are yet to
/// be sent, a burst would spread their reconciles to about this many a second. That keeps SendCommand busy until the
/// last is sent, and leaves room for heartbeats.
const PREPARING_PER_SECOND: u32 = 50;
/// The same for runs whose steps are under way. An event will announce their end, so they can wait longest.
const RUNNING_PER_SECOND: u32 = 20;
/// The same for runs whose steps have ended. They are few, since they end only as fast as they were sent.
const ENDING_PER_SECOND: u32 = 80;
/// A longer heartbeat timeout is treated as this one, so that every run is checked on every few minutes.
const MAX_HEARTBEAT_TIMEOUT: Seconds = 300;
/// How far into its timeout a heartbeat is due. The rest is left for retries, and for the sweep to replace a
/// lost timer. Each run has its own point in the range, so runs that began together come due apart.
const HEARTBEAT_PERCENT: Range<u32> = 40..60;
/// A short timeout must also leave room for the messages of a dead invocation to come back.
const EARLY_HEARTBEAT_PERCENT: Range<u32> = 20..40;
/// An overdue heartbeat is tried about this many more times before the hook times out.
const TRIES_BEFORE_TIMEOUT: u32 = 4;
/// The same for a lifecycle event that has not become a run yet.
const EVENT_TRIES_BEFORE_TIMEOUT: u32 = 3;
/// A throttled service is not helped by being asked more often than this.
pub(super) const MIN_RETRY_PAUSE: Seconds = 2;
/// An event that is older than its hook's timeout is still retried, but no more often than this.
const MIN_EVENT_RETRY_PAUSE: Seconds = 5;
/// No pause grows beyond this, because it adds to the time of a launch.
const MAX_PAUSE: Seconds = 20;
/// A polling pause grows by a second for each such period of waiting, so it adds about 2% to the wait.
const POLL_BACKOFF_PERIOD: Seconds = 45;
/// A retry's pause grows by a second after this many deliveries of the message.
const DELIVERIES_PER_BACKOFF: u32 = 8;

pub(super) fn heartbeat_due(run: &Run) -> Time {
    let timeout = run
        .pending_action
        .as_ref()
        .map(|action| action.heartbeat_timeout);
    let timeout = timeout.unwrap_or(Seconds::MAX).min(MAX_HEARTBEAT_TIMEOUT);
    let range = if timeout < MAX_HEARTBEAT_TIMEOUT {
        EARLY_HEARTBEAT_PERCENT
    } else {
        HEARTBEAT_PERCENT
    };
    let percent = range.start + spread(run.id.as_str()) % (range.end - range.start);
    time::after(run.times.last_heartbeat, timeout * percent / 100)
}

/// A time between half of `seconds` and all of it from now.
fn jittered(facts: &Facts, seconds: Seconds) -> Time {
    let jitter = facts.random % (seconds / 2 + 1);
    time::after(facts.now, (seconds - jitter).max(1))
}

/// `wanted`, or sooner if a heartbeat is due. One that is overdue is retried ever more often as the hook runs out.
fn in_time_for_heartbeat(facts: &Facts, run: &Run, wanted: Time) -> Time {
    let due = heartbeat_due(run);
    match &run.pending_action {
        _ if due > facts.now => wanted.min(due),
        Some(action) => {
            let left = time::between(
                facts.now,
                time::after(run.times.last_heartbeat, action.heartbeat_timeout),
            );
            wanted.min(jittered(
                facts,
                (left / TRIES_BEFORE_TIMEOUT).max(MIN_RETRY_PAUSE),
            ))
        }
        None => wanted,
    }
}

fn reconciles_per_second(facts: &Facts) -> u32 {
    let seems_ended = matches!(facts.trigger, Trigger::CommandEnded { .. })
        || facts.of_run.has_log.get() == Some(&true);
    match facts.record().map(|record| record.run.stage()) {
        None | Some(Stage::Preparing { .. }) => PREPARING_PER_SECOND,
        Some(Stage::Running { .. }) if !seems_ended => RUNNING_PER_SECOND,
        Some(_) => ENDING_PER_SECOND,
    }
}

/// After about `pause`. With a long queue, at a random time within twice the time needed to drain it.
fn spread_over_queue(facts: &Facts, pause: Seconds) -> Time {
    let window = 2 * facts.queue_depth.get().unwrap_or(&0) / reconciles_per_second(facts);
    // `jittered` has used the low byte.
    let offset = (facts.random >> u8::BITS) % (window + 1);
    jittered(facts, pause).max(time::after(facts.now, offset))
}

/// Wakes the run at `wanted`, or sooner for its heartbeat or its deadline.
pub(super) fn wake_at<T>(facts: &Facts, run: &Run, wanted: Time) -> Flow<T> {
    let has_deadline = run.verdict().is_none() && run.times.deadline > facts.now;
    let wanted = if has_deadline {
        wanted.min(run.times.deadline)
    } else {
        wanted
    };
    Break(Decision::Wait {
        until: in_time_for_heartbeat(facts, run, wanted),
    })
}

pub(super) fn wake_in<T>(facts: &Facts, run: &Run, seconds: Seconds) -> Flow<T> {
    wake_at(facts, run, time::after(facts.now, seconds))
}

/// Wakes the run after about `pause`, or later when the queue is long, but not after `limit` if that is ahead.
pub(super) fn poll_until<T>(facts: &Facts, run: &Run, pause: Seconds, limit: Time) -> Flow<T> {
    facts.queue_depth.or_observe(Fact::QueueDepth)?;
    let wanted = spread_over_queue(facts, pause);
    wake_at(
        facts,
        run,
        if limit > facts.now {
            wanted.min(limit)
        } else {
            wanted
        },
    )
}

/// Like `poll_until`, for something that is not expected before `expected`, so that no jitter may bring it forward.
pub(super) fn poll_from<T>(facts: &Facts, run: &Run, expected: Time, limit: Time) -> Flow<T> {
    facts.queue_depth.or_observe(Fact::QueueDepth)?;
    wake_at(
        facts,
        run,
        spread_over_queue(facts, 1).max(expected).min(limit),
    )
}

pub(super) fn poll<T>(facts: &Facts, run: &Run, pause: Seconds) -> Flow<T> {
    poll_until(facts, run, pause, Time::MAX)
}

/// One second while something is expected at any moment, and longer as the wait goes on.
pub(super) fn backoff(facts: &Facts, waiting_since: Time) -> Seconds {
    (time::between(waiting_since, facts.now) / POLL_BACKOFF_PERIOD).clamp(1, MAX_PAUSE)
}

/// The pause after a call has failed, for a message that has been delivered this many times.
pub fn retry_pause(deliveries: u32) -> Seconds {
    (MIN_RETRY_PAUSE + deliveries / DELIVERIES_PER_BACKOFF).min(MAX_PAUSE)
}

/// When to reconcile again after a call has failed or was throttled.
pub fn retry_at(facts: &Facts, deliveries: u32) -> Time {
    let wanted = spread_over_queue(facts, retry_pause(deliveries));
    match (
        facts.record().filter(|record| record.run.is_open()),
        &facts.trigger,
    ) {
        (Some(record), _) if facts.drives_run() => {
            in_time_for_heartbeat(facts, &record.run, wanted)
        }
        // Nobody heartbeats for an action that has no run yet, and its hook's timeout is not known.
        (_, Trigger::Hook(event)) => {
            let left = time::between(facts.now, time::after(event.time, MAX_HEARTBEAT_TIMEOUT));
            wanted.min(jittered(
                facts,
                (left / EVENT_TRIES_BEFORE_TIMEOUT).max(MIN_EVENT_RETRY_PAUSE),
            ))
        }
        _ => wanted,
    }
}
