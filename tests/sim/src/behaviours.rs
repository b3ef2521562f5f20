//! Holds this model of AWS to tests/aws-behaviours.toml, as the local cloud is held to it too.

use std::{cell::RefCell, rc::Rc};

use fitout_core::{
    Digest, InstanceId, RunId,
    aws::{LifecycleAction, LifecycleActionResult, Registration, TargetState},
    format::Versioned,
    records::keys,
    wire::{Job, LogUrls},
};
use fitout_engine::cloud::{
    Balancing, CloudResult, Commands, Condition, ErrorKind, Monitoring, Scaling, SendCommand, Store,
};
use futures::{FutureExt, future::AbortHandle};
use serde::Deserialize;

use crate::{
    Balancer,
    connection::Connection,
    scaling::Group,
    world::{Millis, SECOND, STACK, World},
};

const ASG: &str = "web";
const KEY: &str = "key";
/// Several times the table's heartbeat timeout.
const STATE_WITHIN: Millis = 200 * SECOND;

#[derive(Deserialize)]
struct Table {
    behaviour: Vec<Behaviour>,
}

#[derive(Deserialize)]
struct Behaviour {
    name: String,
    steps: Vec<Step>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Step {
    r#do: Option<String>,
    agent: Option<bool>,
    tagged: Option<bool>,
    becomes: Option<String>,
    never: Vec<String>,
    call: Option<String>,
    gives: Option<String>,
    hook: Option<String>,
    by: Option<String>,
    result: Option<LifecycleActionResult>,
    r#if: Option<String>,
    commands: Option<usize>,
}

struct Model {
    cloud: Connection,
    instance: Option<InstanceId>,
    /// The key's ETags, oldest first.
    etags: Vec<String>,
}

impl Model {
    fn new() -> Self {
        let mut world = World::new(0);
        world.groups.insert(
            ASG.into(),
            Group {
                heartbeat: 30,
                boot: (0, 0),
                launches_left: 1,
                ..Group::default()
            },
        );
        let invocation = RefCell::new((0, AbortHandle::new_pair().0));
        Self {
            cloud: Connection {
                world: Rc::new(RefCell::new(world)),
                invocation,
            },
            instance: None,
            etags: vec!["made-up".into()],
        }
    }

    fn instance(&self) -> &InstanceId {
        self.instance
            .as_ref()
            .expect("an instance has been launched")
    }

    /// Lets virtual time pass until the call has its reply.
    fn finish<T>(&self, call: impl Future<Output = T>) -> T {
        let mut call = Box::pin(call);
        loop {
            if let Some(reply) = call.as_mut().now_or_never() {
                return reply;
            }
            assert!(self.cloud.world.borrow_mut().step(Millis::MAX));
        }
    }

    fn act(&mut self, what: &str, step: &Step) {
        let mut world = self.cloud.world.borrow_mut();
        let group = world.groups.get_mut(ASG).unwrap();
        match what {
            "launch" => {
                group.no_agent = if step.agent == Some(false) { 1.0 } else { 0.0 };
                self.instance = world.launch(ASG, "AutoScalingGroup");
            }
            "untag" => group.tag = None,
            "balance" => {
                group.balancer = Some(Balancer {
                    is_tagged: step.tagged != Some(false),
                    ..Balancer::default()
                })
            }
            "scale-in" => world.terminate(self.instance()),
            _ => panic!("unknown step {step:?}"),
        }
    }

    fn reaches(&self, wanted: &str, never: &[String]) -> bool {
        let mut world = self.cloud.world.borrow_mut();
        let limit = world.now + STATE_WITHIN;
        loop {
            let state = world.instances[self.instance()].state();
            if state == wanted || never.iter().any(|other| other == state) || !world.step(limit) {
                return state == wanted;
            }
        }
    }

    fn action(&self, step: &Step) -> LifecycleAction {
        let launch_token = self.cloud.world.borrow().instances[self.instance()].actions[0]
            .0
            .clone();
        LifecycleAction {
            asg: ASG.into(),
            hook: format!("{STACK}-{}", step.hook.as_deref().unwrap_or("launch")),
            instance: self.instance().clone(),
            token: (step.by.as_deref() != Some("instance")).then_some(launch_token),
        }
    }

    fn registration(&self) -> Registration {
        Registration {
            target_group: ASG.into(),
            target: self.instance().to_string(),
            port: None,
        }
    }

    fn put(&mut self, step: &Step) -> CloudResult {
        let condition = match step.r#if.as_deref() {
            Some("absent") => Condition::Absent,
            Some("current") => Condition::Matches(&self.etags[self.etags.len() - 1]),
            Some("stale") => Condition::Matches(&self.etags[self.etags.len().saturating_sub(2)]),
            _ => panic!("unknown step {step:?}"),
        };
        let etag = self.finish(self.cloud.put(
            KEY,
            self.etags.len().to_string().into(),
            condition,
        ))?;
        self.etags.push(etag);
        Ok(())
    }

    fn send(&self) -> CloudResult {
        let run = RunId::new(self.cloud.world.borrow().time(), 0);
        let job = Job::Collect {
            run,
            log: LogUrls {
                url: String::new(),
                partial_url: String::new(),
            },
            follow: false,
        }
        .encode();
        let digest = Digest::of(&job);
        self.cloud
            .world
            .borrow_mut()
            .store(&keys::job(&digest), job);
        let parameters = [("jobSha256", digest.to_string())].into();
        let command = SendCommand {
            instance: self.instance().clone(),
            comment: String::new(),
            parameters,
        };
        self.finish(self.cloud.send(&command)).map(drop)
    }

    fn call(&mut self, call: &str, step: &Step) -> &'static str {
        let reply = match call {
            "heartbeat" => self.finish(self.cloud.heartbeat(&self.action(step))),
            "complete" => self.finish(
                self.cloud
                    .complete(&self.action(step), step.result.unwrap()),
            ),
            "put" => self.put(step),
            "send" => self.send(),
            "register" => self.finish(self.cloud.register(&self.registration())),
            "deregister" => self.finish(self.cloud.deregister(&self.registration())),
            "target" => {
                let targets = self.finish(self.cloud.targets(ASG)).unwrap();
                return match targets.first().map(|target| target.state) {
                    None => "missing",
                    Some(TargetState::Draining) => "draining",
                    Some(_) => "ok",
                };
            }
            "alarm" => {
                let found = self.finish(self.cloud.alarms(&[KEY.into()])).unwrap();
                return found.first().map_or("missing", |_| "ok");
            }
            "get" => {
                return self
                    .finish(self.cloud.get(KEY))
                    .unwrap()
                    .map_or("missing", |_| "ok");
            }
            _ => panic!("unknown step {step:?}"),
        };
        match reply.err().map(|error| error.kind) {
            None => "ok",
            Some(ErrorKind::NotFound) => "no-action",
            Some(ErrorKind::Denied) => "denied",
            Some(ErrorKind::Conflict) => "conflict",
            Some(ErrorKind::Refused) => "refused",
            Some(other) => panic!("{other:?} at {step:?}"),
        }
    }
}

#[test]
fn the_simulation_has_each_behaviour_of_the_table() {
    let table: Table = toml::from_str(include_str!("../../aws-behaviours.toml")).unwrap();
    for Behaviour { name, steps } in table.behaviour {
        let mut model = Model::new();
        for step in steps {
            match (&step.r#do, &step.becomes, &step.call) {
                (Some(what), None, None) => model.act(what, &step),
                (None, Some(state), None) => {
                    assert!(model.reaches(state, &step.never), "{name}: {step:?}")
                }
                (None, None, Some(call)) => assert_eq!(
                    Some(model.call(call, &step)),
                    step.gives.as_deref(),
                    "{name}: {step:?}"
                ),
                _ => panic!("unknown step {step:?}"),
            }
            if let Some(commands) = step.commands {
                assert_eq!(
                    model.cloud.world.borrow().commands.len(),
                    commands,
                    "{name}: {step:?}"
                );
            }
        }
    }
}
