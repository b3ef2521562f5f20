//! What to do next about one instance.
//!
//! Each fact costs a call to AWS, so `decide` starts with the instance record alone and asks for a further
//! fact only when it needs one. The engine carries out the decision, adds what it learnt, and asks again.
//!
//! The parts are written as lists of checks. A check returns `Break(decision)` if it has decided what to do,
//! which `?` passes up, and `Continue` if the next check should run.

mod agent;
mod begin;
mod decision;
mod denial;
mod drain;
mod end;
mod events;
mod facts;
mod heartbeat;
mod membership;
mod once;
mod peers;
mod prefetch;
mod prepare;
mod release;
mod running;
mod schedule;
mod spot;
mod tags;
mod terminate;
#[cfg(test)]
mod tests;
mod trigger;
mod turn;
mod waiting;

use std::ops::ControlFlow::Break;

use decision::Decided;
pub use decision::{Decision, Effect, Fact};
pub use facts::{Facts, HookReply, Known, RosterNews};
pub use schedule::{retry_at, retry_pause};

use crate::records::{Run, Stage};

pub fn decide(facts: &Facts) -> Decision {
    let Break(decision) = match &facts.record {
        Err(unreadable) => begin::without_record(facts, unreadable),
        Ok(Some(record)) if record.run.is_open() => advance(facts, &record.run),
        Ok(_) => begin::begin(facts),
    };
    decision
}

fn advance(facts: &Facts, run: &Run) -> Decided {
    spot::interrupt(facts, run)?;
    trigger::skip_unless_needed(facts, run)?;
    heartbeat::keep_alive(facts, run)?;
    once::give_back(run)?;
    match run.stage() {
        Stage::Preparing { .. } => prepare::prepare(facts, run),
        Stage::Claimed { at } => running::claimed(facts, run, *at),
        Stage::Running {
            command,
            sent,
            checked,
        } => running::running(facts, run, command, *sent, *checked),
        Stage::Collecting { asked } => end::collecting(facts, run, *asked),
        Stage::Concluded => {
            drain::put_back(facts, run)?;
            end::apply_failure_policy(facts, run)
        }
        Stage::Held { until } => end::held(facts, run, *until),
        Stage::Answering => end::answering(facts, run),
        Stage::Closing | Stage::Closed => end::closing(facts, run),
    }
}
