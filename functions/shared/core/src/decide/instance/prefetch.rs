//! Has an instance download its release while its launch waits for other instances.

use std::ops::{ControlFlow::Continue, Range};

use super::{
    decision::{Effect, Fact, Flow, act},
    facts::Facts,
    membership::is_in_place,
};
use crate::{
    records::{Run, Stage, Waiting},
    time::{self, Seconds},
};

/// How long after the agent's registration it is tried. After a shorter wait, the run's own command would download
/// the same files beside it. SSM may refuse the instance for a while.
const TRIED: Range<Seconds> = 3..33;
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
            .is_some_and(|seen| TRIED.contains(&time::between(seen, facts.now)));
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
