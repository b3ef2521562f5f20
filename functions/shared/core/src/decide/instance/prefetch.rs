//! Has an instance download its release while its launch waits for other instances.

use std::ops::ControlFlow::Continue;

use super::{
    decision::{Effect, Fact, Flow, act},
    facts::Facts,
    membership::is_in_place,
};
use crate::{
    records::{Run, Stage, Waiting},
    time::{self, Seconds},
};

/// SSM may refuse an instance whose agent has just registered. After this long it is not asked again.
const TRIED_FOR: Seconds = 30;
/// With more messages than this on the queue, SSM's rate is better kept for commands that run steps.
const QUIET_QUEUE: u32 = 100;

pub(super) fn prefetch(facts: &Facts, run: &Run) -> Flow {
    let waits_for_others = matches!(
        run.stage(),
        Stage::Preparing {
            waiting: Some(Waiting::Members { .. } | Waiting::Needs { .. } | Waiting::Once { .. })
        }
    );
    let is_due = waits_for_others
        && run.kind.is_launch()
        && run.times.prefetched.is_none()
        && !facts.of_run.prefetch_tried
        && run
            .times
            .agent_seen
            .is_some_and(|seen| time::between(seen, facts.now) < TRIED_FOR);
    if !is_due || *facts.queue_depth.or_observe(Fact::QueueDepth)? > QUIET_QUEUE {
        return Continue(());
    }
    let is_verified = is_in_place(run, facts.member()?)
        && facts.is_attached(&run.asg)?
        && facts
            .machine()?
            .is_some_and(|machine| machine.belongs_to(&facts.stack.name));
    if is_verified {
        act(Effect::Prefetch)
    } else {
        Continue(())
    }
}
