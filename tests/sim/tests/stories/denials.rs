//! Launches whose hook may not be answered.

use fitout_core::{
    aws::{LifecycleActionResult, Transition},
    config::Phase,
    records::Outcome,
};
use fitout_engine::cloud::ErrorKind;
use fitout_sim::{Faults, Group, Sim, Steps};

use crate::support::*;

const COMPLETE: &str = "autoscaling:CompleteLifecycleAction";

/// One launch whose group loses its tag while the steps run, and may get it back.
fn launch_without_the_right_to_answer(steps: Steps, restored_at: Option<u64>) -> Sim {
    let mut sim = launched(
        0,
        "",
        steps,
        Group {
            boot: (5, 5),
            ..one_launch()
        },
        Faults::default(),
    );
    sim.world().scale_to("web", 1);
    sim.world().in_seconds(15, |world| {
        world.groups.values_mut().for_each(|group| group.tag = None)
    });
    if let Some(second) = restored_at {
        let tag = Group::default().tag;
        sim.world().in_seconds(second, move |world| {
            world.groups.values_mut().for_each(|group| group.tag = tag)
        });
    }
    sim.settle(3600);
    sim
}

#[test]
fn a_launch_whose_hook_may_not_be_answered_is_a_failure_and_alerts_once() {
    // The steps end before the hook times out, or are still running then.
    for seconds in [20, 900] {
        let sim = launch_without_the_right_to_answer(Steps { seconds, ..A }, None);
        let run = only_run(&sim);
        assert_eq!(run.outcome(), Some(Outcome::Failed));
        assert_eq!(run.failure().unwrap().code.as_str(), "hook-denied");
        assert_eq!(run.answer(), None);
        // The second is about the termination that follows.
        assert_eq!(
            sim.world().alerts,
            [
                "fitout: a launch failed in web",
                "fitout: web has not opted in"
            ]
        );
        assert!(serving(&sim).is_empty());
    }
}

#[test]
fn a_launch_survives_if_the_right_to_answer_comes_back_in_time() {
    let sim = launch_without_the_right_to_answer(Steps { seconds: 400, ..A }, Some(220));
    assert_each_ran_once(&sim, 1);
    assert_eq!(only_run(&sim).outcome(), Some(Outcome::Succeeded));
    assert_eq!(sim.world().alerts.len(), 1);
}

#[test]
fn steps_do_not_run_again_if_the_right_to_answer_comes_back_after_the_run_has_failed() {
    let sim = launch_without_the_right_to_answer(A, Some(120));
    let world = sim.world();
    let instance = world.instances.values().next().unwrap();
    assert_eq!(instance.executions.len(), 1);
    assert_eq!(
        instance.answers[0],
        (Transition::Launch, LifecycleActionResult::Abandon)
    );
}

#[test]
fn a_launch_that_is_lost_before_its_answer_is_accepted_is_no_success() {
    let mut sim = launched(
        0,
        "",
        A,
        Group {
            boot: (5, 5),
            ..one_launch()
        },
        Faults::default(),
    );
    sim.world().scale_to("web", 1);
    sim.world().in_seconds(15, |world| {
        world.failing_call = Some((COMPLETE, ErrorKind::Throttled))
    });
    sim.world().in_seconds(60, |world| {
        let instance = world.instances.keys().next().unwrap().clone();
        world.terminate(&instance);
    });
    sim.world()
        .in_seconds(90, |world| world.failing_call = None);
    settle(&mut sim);
    let run = sim
        .world()
        .runs()
        .into_iter()
        .find(|run| run.kind.phase() == Phase::Launch)
        .unwrap();
    assert_eq!(run.outcome(), Some(Outcome::Cancelled));
    assert!(run.result().unwrap().ok);
}

#[test]
fn a_heartbeat_whose_reply_was_lost_does_not_let_a_denied_launch_run_again() {
    let mut sim = launched(
        0,
        "",
        Steps {
            seconds: 250,
            ..BROKEN
        },
        one_launch(),
        Faults::default(),
    );
    sim.world().scale_to("web", 1);
    sim.world().in_seconds(60, |world| {
        world.unanswered_call = Some("autoscaling:RecordLifecycleActionHeartbeat")
    });
    for (second, tag) in [(240, None), (340, Group::default().tag)] {
        sim.world().in_seconds(second, move |world| {
            world.unanswered_call = None;
            world.groups.values_mut().for_each(|group| group.tag = tag)
        });
    }
    sim.settle(3600);
    assert_eq!(executions(&sim, Phase::Launch).len(), 1);
}
