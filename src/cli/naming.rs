//! How a line names an object: with its namespace, if the command looks in all of them.

use std::fmt;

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
