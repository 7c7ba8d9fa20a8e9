//! Which sources a group follows, and which of those need no reading.
//!
//! No selector picks many objects by name, so a list of the followed Secrets would bring all the others too. But a
//! Secret that still has the uid and the version of the record's witness has the record's digest, and metadata
//! shows that. The controller renews the witness after each write, so at rest no Secret is read at all.

use std::sync::Arc;

use super::listing::Listing;
use crate::model::{
    decide::Wanted,
    group::Group,
    policy::{Need, Policy},
    record::Record,
    source::{Likeness, Source, SourceKind, SourceRef},
};

pub struct Demand {
    pub policy: Policy,
    /// Each with what stands in for it, unless it has to be read.
    pub sources: Vec<(SourceRef, Option<Arc<Source>>)>,
}

impl Demand {
    pub fn of(group: &Group, policy: Policy, listing: &Listing) -> Self {
        let (wanted, record) = (Wanted::of(group, &policy, listing).sources, group.record());
        let stand_in = |source: &SourceRef| {
            let outline = listing.outline(source).filter(|_| source.kind == SourceKind::Secret)?;
            // With no record there is nothing to compare values with.
            let Some(record) = &record else { return Some(outline.clone()) };
            // Only the values can name the snapshot that is in doubt.
            let is_pin_in_doubt = policy.pins.get(source).is_some_and(|pin| wanted.contains(&pin.target(source)));
            as_recorded(source, outline, group, &policy, record).filter(|_| !is_pin_in_doubt).map(Arc::new)
        };
        let sources = wanted.iter().map(|source| (source.clone(), stand_in(source))).collect();
        Self { policy, sources }
    }
}

/// The outline with the record's digest, if the witness proves that to be today's.
fn as_recorded(name: &SourceRef, outline: &Source, group: &Group, policy: &Policy, record: &Record) -> Option<Source> {
    let (entry, followed) =
        (record.sources.get(name)?, policy.follows(name, group.usages(), Some(outline.visibility))?);
    // The witness says nothing of other keys, not even that they exist.
    let covers_all = entry.keys == followed.keys
        && !matches!(&followed.need, Need::Required(keys) if keys.iter().any(|key| !entry.keys.contains(key)));
    let (digest, is_same) = (entry.digest?, entry.witness?.compare(name, outline, &entry.keys) == Likeness::SameData);
    (covers_all && is_same).then(|| outline.clone().with_digest(followed.keys, digest))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        cli::finder,
        model::{
            decide::{Decision, Reading, Writer},
            policy::Scope,
            tests::world::{World, manifest},
            workload::kind::DEPLOYMENT,
        },
    };

    const DB: &str = "secret/db";

    fn metadata(uid: &str, version: &str, keys: &Value) -> Value {
        let managers = json!([{"fieldsV1": {"f:data": keys}}]);
        json!({"metadata": {"name": "db", "uid": uid, "resourceVersion": version, "managedFields": managers}})
    }

    fn as_stamped() -> Value {
        metadata("first", "7", &json!({".": {}, "f:password": {}}))
    }

    fn stamped(annotations: &Value, container: &Value) -> World {
        let mut world = World::new(&DEPLOYMENT);
        world.put(DB, &[("password", "1")]);
        world.metadata.insert(DB.parse().unwrap(), as_stamped());
        world.write(manifest(&DEPLOYMENT, annotations, &json!({"containers": [container]})), Writer::Other);
        world
    }

    /// Whether the Secret's stand-in matches the record. `None` if it has to be read.
    fn matches(world: &World, secret: &Value) -> Option<bool> {
        let (group, mut listing) = (world.group(), Listing::default());
        listing.add(&Scope::default(), SourceKind::Secret, secret);
        let Demand { policy, sources } = Demand::of(&group, finder::policy(&group).unwrap(), &listing);
        let fetched: Vec<_> = sources.into_iter().filter(|(_, stand_in)| stand_in.is_some()).collect();
        let reading = fetched.first().map(|_| Reading::new(&group, &policy, &fetched))?;
        let decision = Decision::new(&group, &policy, &reading, &world.key, None, world.now).unwrap();
        Some(!decision.is_behind() && decision.is_stored(&decision.running))
    }

    #[test]
    fn a_secret_goes_unread_only_while_the_witness_covers_all_that_counts() {
        let (auto, whole) = (json!({"restamp.dev/auto": "true"}), json!({"envFrom": [{"secretRef": {"name": "db"}}]}));
        let mut world = stamped(&auto, &whole);
        assert_eq!(matches(&world, &as_stamped()), Some(true));
        let keys = json!({"f:password": {}});
        for other in [metadata("first", "8", &keys), metadata("second", "7", &keys), metadata("first", "7", &json!({}))]
        {
            assert_eq!(matches(&world, &other), None, "{other}");
        }
        world.object_mut()["metadata"]["annotations"]["restamp.dev/ignore"] = "secret/db:password".into();
        assert_eq!(matches(&world, &as_stamped()), None);

        let mut by_key = whole;
        by_key["env"] = json!([{"name": "A", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}}]);
        let ignoring = json!({"restamp.dev/auto": "true", "restamp.dev/ignore": "secret/db:password"});
        assert_eq!(matches(&stamped(&ignoring, &by_key), &as_stamped()), None);
    }
}
