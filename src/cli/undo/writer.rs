//! Writing an earlier template, only where restamp's webhook will honour it.

use std::{cell::RefCell, collections::HashSet, sync::Arc, time::Duration};

use backon::Retryable as _;
use json_patch::{PatchOperation, RemoveOperation, TestOperation, jsonptr::PointerBuf};
use serde_json::Value;

use super::refusal::Refusal;
use crate::{
    cluster::client::{self, Api, Error, Path},
    model::{
        annotation::{CLI_MANAGER, RECORD},
        group::{Group, Member, UndoTarget},
        json::Lenient,
        record::{Marks, Stored, patch},
        source::Pins,
        workload::{Kind, WorkloadId, template},
    },
    retry,
};

const LONGEST_RETRY: Duration = Duration::from_millis(500);

pub struct Writer<'a> {
    api: &'a Api,
    is_dry_run: bool,
    /// The namespaces and kinds that the webhook has answered for. Its registration goes by those.
    answered: RefCell<HashSet<(Arc<str>, &'static Kind)>>,
}

impl<'a> Writer<'a> {
    pub fn new(api: &'a Api, is_dry_run: bool) -> Self {
        Self { api, is_dry_run, answered: RefCell::default() }
    }

    /// Writes the first of the `targets` that is honoured, in place of `template`. `None` if there are none.
    pub async fn go_back(
        &self,
        group: &Group,
        template: &Value,
        targets: Vec<UndoTarget>,
    ) -> Result<Option<UndoTarget>, Refusal> {
        let mut outcome = Ok(None);
        for target in targets {
            let is_worth_writing = !self.needs_a_dry_run(group, template, &target)
                || self.would_be_honoured(&group.holder, template, &target).await?;
            if is_worth_writing && (self.is_dry_run || self.write(group.id(), template, &target).await?) {
                return Ok(Some(target));
            }
            outcome = Err(Refusal::NotHonoured(target.describe(template)));
        }
        outcome
    }

    /// A webhook that refuses an undo puts the marks back, so a write of marks alone then changes nothing. Anything
    /// else would stay, and so would a Rollout's other spelling. With no webhook, new pods would start unpinned.
    fn needs_a_dry_run(&self, group: &Group, template: &Value, target: &UndoTarget) -> bool {
        let is_harmless = !group.members().any(|member| member.id().kind.custom)
            && template::differ_in_marks_alone(template, &target.template);
        self.is_dry_run || !is_harmless || !self.answered.borrow().contains(&scope(group.id()))
    }

    async fn would_be_honoured(&self, holder: &Member, template: &Value, target: &UndoTarget) -> Result<bool, Refusal> {
        let id = holder.id();
        let mut operations = holder.patch_to(&holder.marks.with_probe());
        operations.retain(|operation| !matches!(operation, PatchOperation::Test(_)));
        operations.extend(patch::swap_template(id.kind, template, &target.template));
        let tried = self.api.dry_run_patch(Path::of(id), operations).await.map_err(|it| Refusal::of_patch(it, id))?;
        if Marks::of(id.kind, &tried).has_probe() {
            return Err(Refusal::NoWebhook);
        }
        self.answered.borrow_mut().insert(scope(id));
        Ok(Pins::on(tried.at(id.kind.template)) == target.pins())
    }

    /// Returns whether the config has gone back.
    async fn write(&self, id: &WorkloadId, template: &Value, target: &UndoTarget) -> Result<bool, Refusal> {
        let operations = patch::swap_template(id.kind, template, &target.template);
        let stored = self.api.patch(Path::of(id), operations).await.map_err(|it| Refusal::of_patch(it, id))?;
        let (stored_template, record) =
            (stored.at(id.kind.template), Stored::parse(stored.annotation(RECORD)).record());
        // The webhook moves the record with the pins. If it has stopped answering, the next dry run shows that.
        if record.is_none_or(|record| record.pins() != Pins::on(stored_template)) {
            self.answered.borrow_mut().clear();
        }
        let is_marks_alone = template::differ_in_marks_alone(template, stored_template);
        if !is_marks_alone {
            disown(self.api, id).await.map_err(Refusal::StillOwned)?;
        }
        match Pins::on(stored_template) == target.pins() {
            false if !is_marks_alone => Err(Refusal::Outdated),
            is_back => Ok(is_back),
        }
    }
}

fn scope(id: &WorkloadId) -> (Arc<str>, &'static Kind) {
    (id.namespace.clone(), id.kind)
}

/// Whoever changes a field becomes its owner, and Helm 4 fails halfway through an upgrade if an image has another.
async fn disown(api: &Api, id: &WorkloadId) -> client::Result<()> {
    let try_once = async || {
        let object: Value = api.get(Path::of(id)).await?.unwrap_or_default();
        let is_own = |entry: &Value| entry.text("manager") == Some(CLI_MANAGER);
        let Some(index) = object.items("metadata.managedFields").iter().position(is_own) else { return Ok(()) };
        let path = PointerBuf::from_tokens(["metadata", "managedFields", &index.to_string()]);
        let test = TestOperation { path: path.with_trailing_token("manager"), value: CLI_MANAGER.into() };
        let operations = vec![PatchOperation::Test(test), PatchOperation::Remove(RemoveOperation { path })];
        api.patch(Path::of(id), operations).await.map(drop)
    };
    // The controller's next write may put the entries in another order.
    try_once.retry(retry::backoff(LONGEST_RETRY).with_max_times(5)).when(Error::is_outdated).await
}
