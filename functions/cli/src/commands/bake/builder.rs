//! The builder instance and the AMI made from it: how each is made, and how each is cleared up.

use std::cell::{Cell, OnceCell, RefCell};

use fitout_aws::{Aws, operator::Builder};
use fitout_core::{
    Code, InstanceId, RunId,
    aws::{Tags, names::RUN_TAG},
    records::{Release, Run},
    time::{self, HOUR, Seconds, Time},
    wire::{GroupRef, InstanceInfo, Job, RunResult, Steps},
};
use fitout_engine::{
    cloud::{CloudResult, Commands, ErrorKind, Scaling},
    jobs::{self, StepsSpec},
};
use serde_json::Value;

use crate::{
    context::{Context, RETRY_PAUSE, pause},
    error::{Error, Leftover, Result},
    remote,
};

/// How long EC2 may take to make the AMI. The first snapshot of a large disk is slow.
pub(super) const IMAGE_WITHIN: Seconds = 2 * HOUR;
/// The pauses before a failed read is tried again. With the SDK's own retries they span about a minute.
const READ_PAUSES: [Seconds; 4] = [1, 2, 4, 8];
/// The pause between polls of the AMI grows by a second in each such period.
const BACKOFF_PERIOD: Seconds = 10;
/// Small beside the minutes that an AMI takes.
const MAX_PAUSE: Seconds = 15;

/// An hour's work must not be lost to one failed read.
pub(super) async fn insist<T>(read: impl AsyncFn() -> CloudResult<T>) -> CloudResult<T> {
    for seconds in READ_PAUSES {
        match read().await {
            Err(_) => pause(seconds.into()).await,
            reply => return reply,
        }
    }
    read().await
}

/// Starts the builder. If the reply is lost, the builder is found by its client token.
pub(super) async fn launch(aws: &Aws, builder: Builder) -> Result<InstanceId> {
    let token = builder.token.clone();
    let error = match aws.launch(builder).await {
        Err(error) if error.kind == ErrorKind::Unknown => error,
        launched => return Ok(launched?),
    };
    if let Ok(Some(instance)) = aws.launched_with(&token).await {
        return Ok(instance);
    }
    Err(Error::from(error).leaving(vec![Leftover {
        what: "perhaps a builder, which EC2 may have started all the same".into(),
        id: None,
        command: format!("aws ec2 describe-instances --filters Name=client-token,Values={token}"),
    }]))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AmiState {
    NotAskedFor,
    /// It was asked for, and is not known to have been made or to have failed.
    Pending,
    Available,
    Failed,
}

/// One bake, from the builder's launch on.
pub(super) struct BakeJob<'a> {
    pub(super) context: &'a Context,
    pub(super) aws: &'a Aws,
    pub(super) region: &'a str,
    /// The tags that the group's instances get.
    pub(super) group_tags: Tags,
    pub(super) source: GroupRef<'a>,
    pub(super) release: &'a Release,
    /// The AMI's tags, but for its source.
    pub(super) tags: Tags,
    pub(super) allow_secrets: bool,
    pub(super) run: RunId,
    /// The bake as the history is to have it.
    pub(super) record: RefCell<Run>,
    /// What the steps came to, even if no AMI follows.
    pub(super) report: OnceCell<RunResult>,
    /// The builder's AMI. `--from` may name it through a parameter.
    pub(super) source_ami: RefCell<String>,
    pub(super) name: String,
    pub(super) builder: InstanceId,
    pub(super) ami: OnceCell<String>,
    pub(super) ami_state: Cell<AmiState>,
}

impl BakeJob<'_> {
    pub(super) async fn bake(&self) -> Result<RunResult> {
        self.await_agent().await?;
        let seen = Some(Time::now());
        self.record.borrow_mut().times.agent_seen = seen;
        self.record.borrow_mut().times.sent = seen;
        let mut report = self.run_steps().await?;
        self.report.get_or_init(|| report.clone());
        let made = if report.ok {
            self.make_image().await
        } else {
            Ok(())
        };
        // Only now, because the command that collects the log writes to the builder's disk.
        if self.ami_state.get() != AmiState::Pending {
            remote::collect_log(
                self.context,
                self.aws,
                self.release,
                &self.builder,
                &self.run,
                &mut report,
            )
            .await;
        }
        made.map(|()| report)
    }

    async fn await_agent(&self) -> Result<()> {
        let builder = &self.builder;
        let began = Time::now();
        while insist(async || self.aws.online(std::slice::from_ref(builder)).await)
            .await?
            .is_empty()
        {
            if time::between(began, Time::now()) > self.source.group.agent_timeout {
                return Err(Error::failed(
                    Code::NoAgent,
                    format!("the SSM agent of the builder {builder} did not register"),
                    "check that the AMI runs amazon-ssm-agent, the instance profile, and the subnet's route to SSM",
                ));
            }
            self.context
                .progress
                .doing(format!("waiting for the SSM agent of {builder}"));
            pause(RETRY_PAUSE).await;
        }
        Ok(())
    }

    async fn run_steps(&self) -> Result<RunResult> {
        let Self {
            aws,
            builder,
            source,
            release,
            run,
            ..
        } = self;
        self.context.progress.doing(format!(
            "running the image steps; `fitout logs {run}` has the log"
        ));
        let mut host = match insist(async || aws.machines(std::slice::from_ref(builder)).await)
            .await?
            .pop()
        {
            Some(machine) => {
                if let Some(ami) = machine.ami() {
                    self.source_ami.replace(ami.into());
                }
                InstanceInfo::new(&machine, "", self.region)
            }
            None => InstanceInfo {
                id: builder.to_string(),
                ..InstanceInfo::default()
            },
        };
        // An aws_ec2 inventory must put the builder into the groups of the instances that it is baking for.
        if let Some(Value::Object(tags)) = host.ec2.get_mut("tags") {
            tags.extend(
                self.group_tags
                    .iter()
                    .map(|(key, value)| (key.clone(), value.as_str().into())),
            );
        }
        let timeout = source.group.timeout;
        let spec = StepsSpec::for_image(run.clone(), *source, release, host);
        let steps = jobs::steps(*aws, spec).await?;
        remote::carry_out(
            aws,
            release,
            builder,
            &Job::Steps(Steps {
                seal: true,
                disposable: true,
                allow_secrets: self.allow_secrets,
                ..steps
            }),
            timeout,
        )
        .await
    }

    async fn make_image(&self) -> Result<()> {
        let ami = self.ask_for_image().await?;
        let began = Time::now();
        self.context.progress.doing(format!("making {ami}"));
        loop {
            // A new image can be missing from EC2's reads for a moment.
            let image = insist(async || self.aws.image(ami).await).await?;
            let state = image.map_or("pending".into(), |image| image.state);
            let waited = time::between(began, Time::now());
            let message = format!("{ami} is {state} after {}", time::show(waited));
            match state.as_str() {
                "available" => {
                    self.ami_state.set(AmiState::Available);
                    return Ok(());
                }
                "pending" if waited < IMAGE_WITHIN => {
                    pause((waited / BACKOFF_PERIOD).clamp(1, MAX_PAUSE).into()).await
                }
                "pending" => {
                    return Err(Error::failed(
                        Code::AmiFailed,
                        message,
                        "wait for it, or bake again",
                    ));
                }
                _ => {
                    self.ami_state.set(AmiState::Failed);
                    return Err(Error::failed(Code::AmiFailed, message, "bake again"));
                }
            }
        }
    }

    /// CreateImage has no client token. After a lost reply, the SDK's retry is refused for the name that the
    /// first try took, so the AMI is looked for by its tag.
    async fn ask_for_image(&self) -> Result<&str> {
        let mut tags = self.tags.clone();
        tags.insert("fitout:source".into(), self.source_ami.borrow().clone());
        self.ami_state.set(AmiState::Pending);
        let ami = match self
            .aws
            .create_image(&self.builder, &self.name, &tags)
            .await
        {
            Ok(ami) => ami,
            Err(error) if error.kind == ErrorKind::Unknown => {
                self.find_image().await?.ok_or(error)?
            }
            Err(error) => {
                let own = if error.has_code("InvalidAMIName.Duplicate") {
                    self.find_image().await?
                } else {
                    None
                };
                own.ok_or(error)
                    .inspect_err(|_| self.ami_state.set(AmiState::NotAskedFor))?
            }
        };
        Ok(self.ami.get_or_init(|| ami))
    }

    async fn find_image(&self) -> CloudResult<Option<String>> {
        /// Time for a new image to reach EC2's reads.
        const LISTED_WITHIN: u64 = 2;
        pause(LISTED_WITHIN).await;
        insist(async || {
            self.aws
                .own_image(&format!("tag:{RUN_TAG}"), self.run.as_str())
                .await
        })
        .await
    }

    /// Removes what is of no more use, and returns all that is left but a finished AMI.
    pub(super) async fn clear_up(&self, was_interrupted: bool) -> Vec<Leftover> {
        let state = self.ami_state.get();
        if state == AmiState::Pending && !was_interrupted {
            // Terminating the builder could make the AMI fail.
            return vec![
                self.pending_ami(),
                self.running_builder("which the AMI may still need"),
            ];
        }
        // The interruption may have come between the request for the AMI and its reply.
        if state == AmiState::Pending
            && self.ami.get().is_none()
            && let Ok(Some(ami)) = self.find_image().await
        {
            self.ami.get_or_init(|| ami);
        }
        let mut left = vec![];
        self.context.progress.doing("terminating the builder");
        if let Err(error) = self.aws.terminate(&self.builder).await {
            left.push(self.running_builder(&format!("because {error}")));
        }
        match (state, self.ami.get()) {
            (AmiState::Pending | AmiState::Failed, Some(ami)) => {
                left.extend(self.delete_image(ami).await)
            }
            (AmiState::Pending, None) => left.push(self.pending_ami()),
            _ => {}
        }
        left
    }

    async fn delete_image(&self, ami: &str) -> Option<Leftover> {
        let error = self.aws.delete_image(ami).await.err()?;
        Some(Leftover {
            what: format!("the unfinished {ami} or its snapshots, because {error}"),
            id: Some(ami.into()),
            command: format!(
                "aws ec2 deregister-image --image-id {ami} --delete-associated-snapshots"
            ),
        })
    }

    fn pending_ami(&self) -> Leftover {
        let id = self.ami.get().cloned();
        let what = match &id {
            Some(ami) => format!("{ami}, which EC2 may yet finish"),
            None => format!("perhaps an AMI named {}", self.name),
        };
        let command = format!(
            "aws ec2 describe-images --owners self --filters Name=tag:{RUN_TAG},Values={}",
            self.run
        );
        Leftover { what, id, command }
    }

    fn running_builder(&self, why: &str) -> Leftover {
        let builder = &self.builder;
        Leftover {
            what: format!("the builder {builder}, {why}"),
            id: Some(builder.to_string()),
            command: format!("aws ec2 terminate-instances --instance-ids {builder}"),
        }
    }
}
