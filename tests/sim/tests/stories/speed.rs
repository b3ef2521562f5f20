//! What saves a launch time or requests, and where it must not be used.

use fitout_core::config::Phase;
use fitout_engine::cloud::ErrorKind;
use fitout_sim::{Group, Sim};
use serde_json::json;

use crate::support::*;

fn disposable(sim: &Sim, phase: Phase) -> Vec<bool> {
    executions(sim, phase)
        .iter()
        .map(|execution| execution.is_disposable)
        .collect()
}

#[test]
fn only_a_launch_that_is_abandoned_when_it_fails_does_without_syncs() {
    for (on_failure, expected) in [("abandon", true), ("continue", false), ("hold", false)] {
        let (mut sim, _) = serving_a(1, &format!("on_failure = '{on_failure}'"));
        sim.world().rerun("web", json!({}));
        settle(&mut sim);
        assert_eq!(disposable(&sim, Phase::Launch), [expected], "{on_failure}");
        assert_eq!(disposable(&sim, Phase::Rerun), [false], "{on_failure}");
    }
}

#[test]
fn a_group_with_a_warm_pool_keeps_its_syncs() {
    let (mut sim, _) = serving_a(0, "");
    sim.world().launch("web", "WarmPool");
    settle(&mut sim);
    sim.world().launch("web", "AutoScalingGroup");
    sim.world().scale_to("web", 1);
    settle(&mut sim);
    assert_eq!(disposable(&sim, Phase::Warm), [false]);
    assert_eq!(disposable(&sim, Phase::Launch), [false]);
}

#[test]
fn a_launch_downloads_its_release_once_while_it_waits_for_what_it_needs() {
    let mut sim = Sim::new(1);
    publish(&sim, "needs = ['db']\n[groups.db]\nlaunch = ['db.yml']", A);
    sim.world().scale_to("web", 1);
    sim.run_for(120);
    assert_eq!(accepted(&sim, "ssm:SendCommand"), 1);
    assert_eq!(executions(&sim, Phase::Launch).len(), 0);

    // One that has nothing to wait for gets only the command with its steps.
    sim.world().scale_to("db", 1);
    settle(&mut sim);
    assert_eq!(accepted(&sim, "ssm:SendCommand"), 3);
    assert_eq!(serving(&sim).len(), 1);
}

#[test]
fn a_prefetch_is_tried_again_only_if_ssm_does_not_know_the_instance_yet() {
    let tries = |kind| {
        let mut sim = Sim::new(1);
        publish(&sim, "needs = ['db']\n[groups.db]\nlaunch = ['db.yml']", A);
        sim.world().failing_call = Some(("ssm:SendCommand", kind));
        sim.world().scale_to("web", 1);
        sim.run_for(120);
        accepted(&sim, "ssm:SendCommand")
    };
    assert_eq!(
        [ErrorKind::Throttled, ErrorKind::Unknown].map(tries),
        [1, 1]
    );
    assert!(tries(ErrorKind::Refused) > 1);
}

/// Launches one more instance, and returns how often SSM was asked for its agent and how late its command was sent.
fn launch_booting_for(sim: &mut Sim, seconds: u64) -> (u64, u64) {
    let asked = |sim: &Sim| accepted(sim, "ssm:DescribeInstanceInformation");
    let (asked_before, began) = (asked(sim), sim.world().seconds());
    let desired = serving(sim).len() + 1;
    let group = Group {
        boot: (seconds, seconds),
        ..Group::default()
    };
    sim.world().groups.insert("web".into(), group);
    sim.world().scale_to("web", desired);
    run_until(sim, |sim| executions(sim, Phase::Launch).len() == desired);
    let late = (sim.world().seconds() - began) as u64 - seconds;
    settle(sim);
    (asked(sim) - asked_before, late)
}

#[test]
fn a_launch_asks_for_its_agent_seldom_until_the_group_s_boots_are_over() {
    let (mut sim, _) = serving_a(0, "");
    let (first_asked, first_late) = launch_booting_for(&mut sim, 60);
    let (second_asked, second_late) = launch_booting_for(&mut sim, 60);
    assert!(
        second_asked * 3 < first_asked,
        "{second_asked} {first_asked}"
    );
    assert!(second_late <= first_late + 1, "{second_late} {first_late}");

    // An image that boots faster costs the first launches some seconds, and then none.
    let late = [20; 4].map(|seconds| launch_booting_for(&mut sim, seconds).1);
    assert!(
        late[0] <= first_late + 14 && late[3] <= first_late + 1,
        "{late:?}"
    );
}
