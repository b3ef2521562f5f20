//! `detach` and `destroy`. Each step can be repeated, so either can be run again after an interruption.

mod destroy;
mod detach;

use clap::Args;
pub(crate) use destroy::Destroy;
pub(crate) use detach::Detach;
use fitout_aws::{
    Aws, Resources,
    operator::{Account, Deployed},
};
use fitout_core::{InstanceId, aws::Stack, time::Seconds};
use serde::Serialize;

use crate::{
    args::length,
    context::Context,
    error::Result,
    guards,
    output::{Output, Page, plural},
    stack_faults::{self, Parts},
};

#[derive(Args)]
struct TimeoutArg {
    /// How long to wait for runs under way
    #[arg(long, default_value = "45m", value_parser = length)]
    timeout: Seconds,
}

#[derive(Default, Serialize)]
struct Removed {
    detached: Vec<String>,
    untagged: Vec<InstanceId>,
    object_versions: usize,
    deleted_stack: Option<String>,
    #[serde(skip)]
    stack: String,
}

impl Removed {
    fn new(context: &Context) -> Self {
        Self {
            stack: context.address.stack.clone(),
            ..Self::default()
        }
    }
}

/// The stack, or what is left of it.
struct Teardown<'a> {
    context: &'a Context,
    account: Account,
    aws: Aws,
    stack: Stack,
    deployed: Option<Deployed>,
    /// Whether the function is still there to finish the runs under way.
    is_working: bool,
}

impl<'a> Teardown<'a> {
    async fn find(context: &'a Context) -> Result<Self> {
        let account = context.account(&context.address).await?;
        let name = &context.address.stack;
        let deployed = account.stack(name).await?;
        let resources = deployed
            .as_ref()
            .and_then(|deployed| deployed.resources.clone());
        let seems_whole = resources.is_some()
            && deployed
                .as_ref()
                .and_then(stack_faults::in_status)
                .is_none();
        let aws = account.connect(resources.unwrap_or(Resources {
            stack: name.clone(),
            ..Resources::default()
        }));
        let is_working = seems_whole && Parts::probe(&account, &aws).await?.fault(name).is_none();
        if is_working {
            guards::check_environment(&aws, &context.address).await?;
        }
        let stack = Stack {
            name: name.clone(),
            account: String::new(),
            region: account.region().into(),
        };
        Ok(Self {
            context,
            account,
            aws,
            stack,
            deployed,
            is_working,
        })
    }
}

impl Output for Removed {
    fn show(&self, page: &mut Page) {
        let mut lines: Vec<_> = self
            .detached
            .iter()
            .map(|asg| format!("Detached {asg}."))
            .collect();
        lines.extend(
            (!self.untagged.is_empty())
                .then(|| format!("Untagged {}.", plural(self.untagged.len(), "instance"))),
        );
        let deleted = |stack| {
            format!(
                "Deleted stack {stack} and {}.",
                plural(self.object_versions, "object version")
            )
        };
        lines.extend(self.deleted_stack.as_ref().map(deleted));
        page.prose(
            0,
            if lines.is_empty() {
                format!("Nothing was left to remove of stack {}. If you meant another, give --stack or --region.", self.stack)
            } else {
                lines.join("\n")
            },
        );
    }
}
