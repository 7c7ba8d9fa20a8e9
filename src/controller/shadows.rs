//! `--dry-run`: marks that are kept in memory, in place of the ones on the objects.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::model::{
    group::Group,
    marks::Marks,
    workload::{Workload, WorkloadId},
};

#[derive(Default)]
pub struct Shadows(Mutex<HashMap<WorkloadId, (String, Marks)>>);

impl Shadows {
    pub fn cast(&self, group: &Group) -> Group {
        let shadows = self.0.lock();
        let shade = |member: &Arc<Workload>| {
            let shadow = shadows.get(&member.id).filter(|(uid, _)| *uid == member.uid);
            let marks = shadow.map_or_else(|| member.marks.opted_out(), |(_, marks)| marks.clone());
            Arc::new(Workload { marks, ..Workload::clone(member) })
        };
        Group::new(shade(&group.holder), group.referrers.iter().map(shade))
    }

    pub fn write(&self, workload: &Workload, marks: &Marks) -> Workload {
        self.0.lock().insert(workload.id.clone(), (workload.uid.clone(), marks.clone()));
        Workload { marks: marks.clone(), ..workload.clone() }
    }

    pub fn forget(&self, id: &WorkloadId) {
        self.0.lock().remove(id);
    }
}
