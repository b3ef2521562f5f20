//! Waiting for an instance's SSM agent, and for SSM to take commands for it.

use std::ops::ControlFlow::Continue;

use super::{
    decision::{Fact, Flow, update},
    facts::Facts,
    membership::check_not_terminated,
    schedule::{MIN_RETRY_PAUSE, poll, poll_from},
    tags::write_first_tags,
    waiting::{keep_waiting, wait},
};
use crate::{
    Code,
    aws::names::STACK_TAG,
    config::Group,
    decide::boots,
    records::{Run, Stage, Waiting},
    time::{self, MINUTE, Seconds},
};

/// An instance that has been running has its agent up already, or has lost it.
const SETTLED_AGENT_WAIT: Seconds = MINUTE;
/// The agent's registration is what a launch usually waits for, so every second of this pause is felt.
const AGENT_PAUSE: Seconds = 1;
/// A stack update changes the document and then the function. In between, the two may not match.
const STACK_UPDATE_LASTS: Seconds = 5 * MINUTE;
/// A refused command is sent again after a quarter of the time for which it has been refused, up to this.
const MAX_REFUSAL_PAUSE: Seconds = 15;

fn agent_wait(run: &Run, group: &Group) -> Seconds {
    if run.kind.is_launch() {
        group.agent_timeout
    } else {
        group.agent_timeout.min(SETTLED_AGENT_WAIT)
    }
}

pub(super) fn await_agent(facts: &Facts, run: &Run, group: &Group) -> Flow {
    if run.times.agent_seen.is_some() {
        return Continue(());
    }
    if *facts.of_run.agent_online.or_observe(Fact::AgentOnline)? {
        return update(run, |run| run.times.agent_seen = Some(facts.now));
    }
    let until = match run.stage() {
        Stage::Preparing {
            waiting: Some(Waiting::Agent { until }),
        } => *until,
        _ => time::after(facts.now, agent_wait(run, group)),
    };
    if run.kind.is_launch() && run.times.agent_expected.is_none() {
        let history = facts
            .of_run
            .history
            .or_observe(Fact::ReleaseHistory(run.group_or_asg().into()))?;
        return update(run, |run| {
            run.times.agent_expected = Some(boots::agent_expected(history, run))
        });
    }
    if run.until() != Some(until) {
        return update(run, |run| run.wait_for(Waiting::Agent { until }));
    }
    write_first_tags(facts, run)?;
    let mut advice = "No step ran. Check that the image runs amazon-ssm-agent, that the instance profile allows \
                      ssm:UpdateInstanceInformation and ssmmessages:*, and that the subnet reaches the ssm and \
                      ssmmessages endpoints.";
    // EC2 is asked only with each heartbeat and at the end, and not at every poll.
    if facts.now >= until || run.times.last_heartbeat == facts.now {
        let machine = facts.machine()?;
        check_not_terminated(facts, run, machine)?;
        if machine.is_some_and(|machine| !machine.has_profile) {
            advice = "No step ran. The instance has no instance profile: add one to the launch template.";
        }
    }
    let waiting = Waiting::Agent { until };
    match run.times.agent_expected {
        Some(expected) if time::between(facts.now, expected) >= AGENT_PAUSE => {
            keep_waiting(facts, run, waiting, Code::NoAgent, advice)?;
            let next = expected.min(time::after(facts.now, boots::EARLY_PAUSE));
            poll_from(facts, run, next, until)
        }
        _ => wait(facts, run, waiting, AGENT_PAUSE, Code::NoAgent, advice),
    }
}

/// SSM refuses an instance for a while after it lists it as online, and it throttles bursts.
pub(super) fn await_ssm(facts: &Facts, run: &Run, group: &Group) -> Flow {
    let has_just_tried = facts.of_run.send_tried;
    let Some(refusal) = &run.refusal else {
        return if has_just_tried {
            poll(facts, run, MIN_RETRY_PAUSE)
        } else {
            Continue(())
        };
    };
    let pause = (time::between(refusal.since, refusal.last) / 4).clamp(1, MAX_REFUSAL_PAUSE);
    // Jitter can halve a pause.
    if !has_just_tried && facts.now >= time::after(refusal.last, pause / 2) {
        return Continue(());
    }
    let mut allowed = agent_wait(run, group);
    let mut advice =
        format!("Check its agent, and that it has the tag {STACK_TAG} (`fitout doctor`).");
    if refusal.by_document {
        allowed = allowed.max(STACK_UPDATE_LASTS);
        advice = "The stack's document is missing, or does not match its function. Run `fitout doctor`, \
                  or `sam build && sam deploy`."
            .into();
    }
    let waiting = Waiting::Ssm {
        why: refusal.why.clone(),
        until: time::after(refusal.since, allowed),
    };
    wait(facts, run, waiting, pause, Code::SendRefused, &advice)
}
