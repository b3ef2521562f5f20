//! `fitout detach`: lets a group's runs end, and takes the hooks and tags off it.

use clap::Args;
use fitout_core::{
    Code, InstanceId,
    aws::{AsgInstance, Ec2Instance, names::STACK_TAG, target_group_name},
    decide::{
        detach::{must_wait_for, must_wait_to_untag},
        suspension,
    },
    records::{InstanceRecord, keys},
    time::{self, Time},
};
use fitout_engine::{
    cloud::{CloudResult, ErrorKind, Scaling},
    store,
};

use super::{Removed, Teardown, TimeoutArg};
use crate::{
    commands::attach::{find_asg, our_hooks},
    context::{Context, pause},
    error::{Error, Result},
    history,
};

/// Take fitout's hooks and tags off an Auto Scaling group
#[derive(Args)]
#[command(after_help = "Example:\n  fitout detach shop-web")]
pub(crate) struct Detach {
    /// The Auto Scaling group's name
    asg: String,
    #[command(flatten)]
    wait: TimeoutArg,
}

impl Detach {
    pub(crate) async fn run(self, context: &Context) -> Result {
        let mut removed = Removed::new(context);
        let until = time::after(Time::now(), self.wait.timeout);
        let teardown = Teardown::find(context).await?;
        teardown.refuse_other_stacks_group(&self.asg).await?;
        teardown.detach(&self.asg, until, &mut removed).await?;
        context.finish(&removed)
    }
}

impl Teardown<'_> {
    /// Deleting a launch hook abandons every instance that waits for it, so they are let through first.
    pub(super) async fn drain(&self, asg: &str, until: Time) -> Result<()> {
        let is_tagged = find_asg(&self.aws, asg).await?.stack.as_ref() == Some(&self.stack.name);
        if !self.is_working
            || !is_tagged
            || our_hooks(&self.aws, &self.stack, asg).await?.is_empty()
        {
            return Ok(());
        }
        self.await_idle(asg, until, must_wait_for).await
    }

    async fn await_idle(
        &self,
        asg: &str,
        until: Time,
        must_wait_for: fn(&AsgInstance, &[Ec2Instance], &[&InstanceId]) -> bool,
    ) -> Result<()> {
        loop {
            let markers = store::markers(&self.aws).await?;
            let machines = self.aws.machines_of(&[asg.into()]).await?;
            let members = find_asg(&self.aws, asg).await?.members;
            let mut busy = vec![];
            for (run, instance) in history::busy(&markers) {
                // A repeated event can leave a marker whose run never began.
                if members.iter().any(|member| member.instance == *instance)
                    && let Ok(Some(record)) =
                        store::read::<InstanceRecord>(&self.aws, &keys::instance(instance))
                            .await?
                            .value
                    && record.run.id == *run
                    && record.run.is_open()
                {
                    busy.push(instance);
                }
            }
            let Some(member) = members
                .iter()
                .find(|member| must_wait_for(member, &machines, &busy))
            else {
                return Ok(());
            };
            let instance = &member.instance;
            if Time::now() >= until {
                let help = format!(
                    "see `fitout show {instance}`; if it is held, `fitout resolve` ends that. Then run this again"
                );
                return Err(Error::failed(
                    Code::StillBusy,
                    format!(
                        "{instance} of {asg} is still {} with a run open",
                        member.state
                    ),
                    help,
                ));
            }
            self.context.progress.doing(format!(
                "waiting for {instance} of {asg}, which is {}",
                member.state
            ));
            pause(1).await;
        }
    }

    /// With the wrong --stack there is nothing to remove, and success would say that the hooks are gone.
    async fn refuse_other_stacks_group(&self, asg: &str) -> Result<()> {
        if let Some(other) = find_asg(&self.aws, asg)
            .await?
            .stack
            .filter(|tag| *tag != self.stack.name)
            && our_hooks(&self.aws, &self.stack, asg).await?.is_empty()
            && !self
                .aws
                .machines_of(&[asg.into()])
                .await?
                .iter()
                .any(|machine| machine.belongs_to(&self.stack.name) && !machine.is_gone())
        {
            let message = format!(
                "{asg} is attached to stack {other}, and has nothing of stack {}",
                self.stack.name
            );
            return Err(Error::failed(
                Code::AttachedElsewhere,
                message,
                format!(
                    "if it is {other} that it should leave, run `fitout --stack {other} detach {asg}`"
                ),
            ));
        }
        Ok(())
    }

    pub(super) async fn detach(&self, asg: &str, until: Time, removed: &mut Removed) -> Result<()> {
        let is_tagged = find_asg(&self.aws, asg).await?.stack.as_ref() == Some(&self.stack.name);
        let hooks = our_hooks(&self.aws, &self.stack, asg).await?;
        self.drain(asg, until).await?;
        for hook in &hooks {
            self.aws.delete_hook(asg, &hook.name).await?;
        }
        if is_tagged {
            self.aws.untag_asg(asg).await?;
        }
        // A rollout may have begun one more run meanwhile, which would write its tags again. No later one does.
        if self.is_working && is_tagged {
            self.await_idle(asg, until, must_wait_to_untag).await?;
        }
        self.release_target_groups(asg).await?;
        removed
            .detached
            .extend((is_tagged || !hooks.is_empty()).then(|| asg.to_owned()));
        self.untag(self.aws.machines_of(&[asg.into()]).await?, removed)
            .await
    }

    /// Without the group's tag, the function can no longer undo what a drain has left. A group that has another stack's
    /// tag is that stack's business.
    async fn release_target_groups(&self, asg: &str) -> Result<()> {
        let asg = find_asg(&self.aws, asg).await?;
        if asg.stack.is_some() {
            return Ok(());
        }
        if asg.has_suspended_health_checks() {
            match store::load(&self.aws, &keys::suspension(&asg.name)).await {
                Ok(Some(record)) if suspension::is_held(&record) => {
                    self.aws.resume_health_checks(&asg.name).await?
                }
                Ok(_) => {}
                Err(_) => self.context.progress.note(format!(
                    "The health checks of {} are suspended. Unless you did that, run `{}`.",
                    asg.name,
                    suspension::resume_command(&asg.name)
                )),
            }
        }
        if asg.target_groups.is_empty() {
            return Ok(());
        }
        let others = self.aws.asgs(&self.stack.name).await?;
        for arn in asg.target_groups.iter().filter(|arn| {
            others
                .iter()
                .all(|other| other.name == asg.name || !other.target_groups.contains(arn))
        }) {
            let untag = async {
                if self
                    .aws
                    .stack_of_target_group(arn)
                    .await?
                    .flatten()
                    .as_ref()
                    == Some(&self.stack.name)
                {
                    self.aws.untag_target_group(arn).await?;
                }
                CloudResult::Ok(())
            };
            match untag.await {
                // A policy that cannot see the tag has not set it.
                Err(error) if error.kind == ErrorKind::Denied => {
                    self.context.progress.note(format!(
                        "Target group {} may still have the tag {STACK_TAG}: {error}",
                        target_group_name(arn)
                    ))
                }
                untagged => untagged?,
            }
        }
        Ok(())
    }

    pub(super) async fn untag(
        &self,
        machines: Vec<Ec2Instance>,
        removed: &mut Removed,
    ) -> Result<()> {
        let ours: Vec<_> = machines
            .into_iter()
            .filter(|machine| machine.belongs_to(&self.stack.name) && !machine.is_gone())
            .map(|machine| machine.instance)
            .collect();
        self.aws.untag(&ours).await?;
        removed.untagged.extend(ours);
        Ok(())
    }
}
