//! A failed request: what was tried, on which object, and what the API server said.

use std::{error::Error as _, fmt};

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {verb} {what}: {cause}")]
pub struct Error {
    verb: &'static str,
    what: String,
    cause: String,
    /// The HTTP status, if the API server answered.
    code: Option<u16>,
    changed_nothing: bool,
}

impl Error {
    pub fn new(verb: &'static str, what: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self { verb, what: what.to_string(), cause: cause.to_string(), code: None, changed_nothing: false }
    }

    pub fn of_client(verb: &'static str, what: impl fmt::Display, error: &kube::Error) -> Self {
        if let kube::Error::Api(status) = error {
            return Self::of_status(verb, what, status);
        }
        let innermost = std::iter::successors(error.source(), |error| (*error).source()).last();
        Self::new(verb, what, innermost.map_or_else(|| error.to_string(), ToString::to_string))
    }

    pub fn of_status(verb: &'static str, what: impl fmt::Display, status: &kube::core::Status) -> Self {
        // A proxy on the way may answer with no words.
        let said = Some(status.message.trim()).filter(|message| !message.is_empty());
        let cause = said.map_or_else(|| format!("HTTP status {}", status.code), str::to_owned);
        let error = Self { code: Some(status.code), ..Self::new(verb, what, cause) };
        let cause = if error.is_forbidden() { format!("{}; grant that in RBAC", error.cause) } else { error.cause };
        Self { cause, ..error }
    }

    /// serde's own message may quote the body, so only the position is passed on.
    pub fn malformed(verb: &'static str, what: impl fmt::Display, error: &serde_json::Error) -> Self {
        Self::new(verb, what, format!("the answer is malformed at line {}, column {}", error.line(), error.column()))
    }

    /// The API server gave no verdict, so a write may have been stored even so.
    pub fn is_unanswered(&self) -> bool {
        matches!(self.code, None | Some(500..)) && !self.changed_nothing
    }

    /// For a caller that knows its work to be undone, whatever became of this request.
    #[must_use]
    pub fn with_nothing_done(self) -> Self {
        Self { changed_nothing: true, ..self }
    }

    pub fn code(&self) -> Option<u16> {
        self.code
    }

    pub fn is_not_found(&self) -> bool {
        self.code == Some(404)
    }

    /// Refused by RBAC, which an admission policy's 403 is not.
    pub fn is_forbidden(&self) -> bool {
        self.code == Some(403) && self.cause.contains(" cannot ")
    }

    /// The same request may well succeed in a moment.
    pub fn is_passing(&self) -> bool {
        matches!(self.code, None | Some(429 | 500..))
    }

    /// Of a create: another write to the namespace's quota came between.
    pub fn is_quota_conflict(&self) -> bool {
        self.code == Some(409) && self.cause.contains("resourcequotas")
    }

    /// An eviction was refused for the sake of availability.
    pub fn is_disruption_budget(&self) -> bool {
        self.code == Some(429) && self.cause.contains("disruption budget")
    }

    /// The object has changed or is gone. The API server answers a patch's failed `test` with a generic 422.
    pub fn is_outdated(&self) -> bool {
        matches!(self.code, Some(404 | 409))
            || (self.code == Some(422) && self.cause.starts_with("the server rejected our request"))
    }
}

pub type Result<T> = std::result::Result<T, Error>;
