//! Putting each workload that holds a template together with the Rollouts that refer to it.

use std::{collections::BTreeMap, ptr, sync::Arc};

use super::{copies, namespaces::Namespaces, object::Object};
use crate::model::{
    group::{Group, Member},
    policy::Dialect,
    workload::{Kind, WorkloadId},
};

pub struct Workload<'a> {
    pub object: &'a Object,
    pub member: Arc<Member>,
}

/// One template as one environment has it.
pub struct Template<'a> {
    pub holder: &'a Workload<'a>,
    pub referrers: Vec<&'a Workload<'a>>,
    /// The one to show it at: the holder, unless environments share that.
    pub shown: &'a Workload<'a>,
}

type Name<'a> = (&'static Kind, &'a str);

impl<'a> Workload<'a> {
    pub fn of(object: &'a Object, namespaces: &Namespaces, dialect: &Dialect) -> Option<Self> {
        let member = Member::of(object.kind?, object.namespace(), object.value(), dialect)?;
        Some(Self { object, member: member.within(&namespaces.defaults_for(object)).into() })
    }
}

impl<'a> Template<'a> {
    /// Also the Rollouts whose target is not there.
    pub fn all(workloads: &'a [Workload<'a>]) -> (Vec<Self>, Vec<&'a Workload<'a>>) {
        let mut by_name = BTreeMap::<Name, Vec<_>>::new();
        for workload in workloads.iter().filter(|workload| !workload.object.is_patch) {
            by_name.entry(name(workload.member.id())).or_default().push(workload);
        }
        let (mut referrers, mut dangling) = (BTreeMap::<_, BTreeMap<_, Vec<_>>>::new(), Vec::new());
        for (rollout_name, rollouts) in &by_name {
            for rollout in rollouts {
                let Some(target) = rollout.member.workload.target() else { continue };
                let holders = holders(rollout, rollouts, by_name.get(&name(target)).map_or(&[], Vec::as_slice));
                dangling.extend(holders.is_empty().then_some(*rollout));
                for holder in holders {
                    referrers.entry(ptr::from_ref(holder)).or_default().entry(rollout_name).or_default().push(*rollout);
                }
            }
        }
        let holders = workloads.iter().filter(|it| !it.object.is_patch && it.member.workload.target().is_none());
        let templates = holders.flat_map(|holder| {
            let copies: Vec<_> = referrers.remove(&ptr::from_ref(holder)).unwrap_or_default().into_values().collect();
            Self::for_each_copy(holder, &copies)
        });
        (templates.collect(), dangling)
    }

    /// Overlays may share one holder, and each have their own copy of a Rollout.
    fn for_each_copy(holder: &'a Workload<'a>, rollouts: &[Vec<&'a Workload<'a>>]) -> Vec<Self> {
        let most = rollouts.iter().max_by_key(|copies| copies.len()).filter(|copies| copies.len() > 1);
        let template = |(index, shown): (usize, &&'a Workload<'a>)| {
            let referrers = rollouts.iter().filter_map(|copies| copies.get(index).or(copies.last()).copied());
            Self { holder, referrers: referrers.collect(), shown }
        };
        most.map_or(&[holder][..], Vec::as_slice).iter().enumerate().map(template).collect()
    }

    pub fn members(&self) -> impl Iterator<Item = &'a Workload<'a>> {
        std::iter::once(self.holder).chain(self.referrers.iter().copied())
    }

    pub fn group(&self) -> Group {
        let referrers = self.referrers.iter().map(|referrer| referrer.member.clone()).collect();
        Group::of(self.holder.member.clone(), referrers)
    }
}

fn name(id: &WorkloadId) -> Name<'_> {
    (id.kind, &id.name)
}

/// The copies of its target that `rollout` goes with. `rollouts` are all copies of itself.
fn holders<'a>(rollout: &Workload, rollouts: &[&Workload], targets: &[&'a Workload<'a>]) -> Vec<&'a Workload<'a>> {
    let near = copies::nearest(rollout.object, targets, |target| target.object);
    let rivals = near.first().map(|target| copies::nearest(target.object, rollouts, |copy| copy.object));
    // As many of each that are equally near, as in one stream of two environments, pair off in order.
    let rank = rivals.filter(|rivals| rivals.len() == near.len());
    let rank = rank.and_then(|rivals| rivals.iter().position(|rival| ptr::eq(rival.object, rollout.object)));
    let paired = near.into_iter().enumerate().filter(|(index, _)| rank.is_none_or(|rank| rank == *index));
    paired.map(|(_, target)| *target).collect()
}
