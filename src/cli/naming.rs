//! How a line names an object: with its namespace, if the command looks in all of them.

use std::{collections::HashMap, fmt};

use crate::model::text::{list, without_pod_names};

/// Fewer that fare alike keep a line each, with the names of their pods.
const MANY: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    /// `None` if it goes without saying.
    namespace: Option<String>,
    object: String,
}

impl Name {
    /// `within` is the one namespace that the command looks in, if there is one.
    pub fn new(object: impl fmt::Display, namespace: &str, within: Option<&str>) -> Self {
        Self { namespace: within.is_none().then(|| namespace.to_owned()), object: object.to_string() }
    }

    /// Another object of the same namespace.
    pub fn sibling(&self, object: impl fmt::Display) -> Self {
        Self { namespace: self.namespace.clone(), object: object.to_string() }
    }

    /// For a command that a message suggests.
    pub fn as_arguments(&self) -> String {
        self.namespace.as_ref().map_or_else(|| self.object.clone(), |it| format!("{} -n {it}", self.object))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.object)?;
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))
    }
}

/// `NAME: TEXT` for each, but one line with a count for many whose texts differ only in the pods that they name.
pub fn alike(texts: impl IntoIterator<Item = (Name, String)>) -> Vec<String> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for (index, (name, text)) in texts.into_iter().enumerate() {
        groups.entry(without_pod_names(&text)).or_default().push((index, name, text));
    }
    let lines = |(gist, group): (String, Vec<(usize, Name, String)>)| match &*group {
        [(first, ..), ..] if group.len() >= MANY => {
            vec![(
                *first,
                format!("{} workloads ({}): {gist}", group.len(), list(group.iter().map(|(_, name, _)| name))),
            )]
        }
        _ => group.into_iter().map(|(index, name, text)| (index, format!("{name}: {text}"))).collect(),
    };
    let mut lines: Vec<_> = groups.into_iter().flat_map(lines).collect();
    lines.sort_unstable();
    lines.into_iter().map(|(_, line)| line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thirty_that_fail_alike_are_one_line() {
        let text = |n| format!("pods web-{n}-a, web-{n}-b and 3 more crashed (exit code {})", n / 30);
        assert_eq!(
            alike((0..31).map(|n| (Name::new(n, "shop", Some("shop")), text(n)))),
            [
                "30 workloads (0, 1, 2, 3, 4 and 25 more): pods crashed (exit code 0)".to_owned(),
                format!("30: {}", text(30))
            ]
        );
    }
}
