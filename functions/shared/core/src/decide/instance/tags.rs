//! The instance's EC2 tags. Readiness, converges and the sweep read them. A failed write does not stop the
//! run: it is tried again, and the sweep repairs a status that is left behind.

use std::ops::ControlFlow::Continue;

use super::{
    decision::{Effect, Flow, act, update},
    facts::Facts,
};
use crate::{
    aws::{Ec2Instance, InstanceStatus, LifecycleState, Tags, names::STATUS_TAG},
    records::{InstanceRecord, Run, Stage, Waiting},
};

fn write_once(facts: &Facts, tags: Tags) -> Flow {
    if facts.of_run.tags_tried.contains(&tags) {
        Continue(())
    } else {
        act(Effect::Tag(tags))
    }
}

pub(super) fn has_written_tags(run: &Run) -> bool {
    run.wanted_tags()
        .iter()
        .all(|(key, value)| run.written_tags.get(key) == Some(value))
}

pub(super) fn update_tags(facts: &Facts, run: &Run) -> Flow {
    if has_written_tags(run) {
        Continue(())
    } else {
        write_once(facts, run.wanted_tags())
    }
}

/// For a run that waits for its agent. Only a failure is saved, since `confirm_first_tags` will see a success.
pub(super) fn write_first_tags(facts: &Facts, run: &Run) -> Flow {
    if !facts.has_updated && !run.owes_tags {
        return Continue(());
    }
    update_tags(facts, run)?;
    let owes_tags = !has_written_tags(run);
    if owes_tags == run.owes_tags {
        Continue(())
    } else {
        update(run, |run| run.owes_tags = owes_tags)
    }
}

pub(super) fn confirm_first_tags(facts: &Facts, run: &Run) -> Flow {
    let has_waited = matches!(
        run.stage(),
        Stage::Preparing {
            waiting: Some(Waiting::Agent { .. })
        }
    );
    let wanted = run.wanted_tags();
    let shows_them = |machine: &Ec2Instance| {
        wanted
            .iter()
            .all(|(key, value)| machine.tags.get(key) == Some(value))
    };
    if has_waited && !has_written_tags(run) && facts.machine()?.is_some_and(shows_them) {
        return update(run, |run| run.written_tags = wanted);
    }
    Continue(())
}

/// Writes a closed run's tags again if a slow invocation has overwritten them with earlier ones.
pub(super) fn repair_tags(facts: &Facts, record: &InstanceRecord) -> Flow {
    let is_serving = facts
        .member()?
        .is_some_and(|member| member.state.is(LifecycleState::IN_SERVICE));
    if !is_serving {
        return Continue(());
    }
    let Some(machine) = facts.machine()? else {
        return Continue(());
    };
    let mut wanted = record.run.wanted_tags();
    // A run such as a check gives no status. The status of a run under way then yields to the last one given.
    if let Some(InstanceStatus::Provisioning | InstanceStatus::Held) = machine.status()
        && let Some(status) = record.status
    {
        wanted
            .entry(STATUS_TAG.into())
            .or_insert(status.to_string());
    }
    if let Some(status) = wanted.get(STATUS_TAG)
        && machine.tags.get(STATUS_TAG) != Some(status)
    {
        return write_once(facts, wanted);
    }
    Continue(())
}
