//! The flags and variables that name where notifications go.

use std::path::PathBuf;

use anyhow::{Context as _, bail, ensure};
use clap::ValueEnum as _;

use crate::observe::notifications::{Address, DEFAULT, Destination, Format, is_name};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Notifications")]
pub struct NotificationFlags {
    /// Where to send restarts and holds by default. It is a credential, so prefer the variable
    #[arg(long, env = "RESTAMP_NOTIFY_URL", value_name = "URL", hide_env_values = true)]
    notify_url: Option<String>,
    /// The kind of service at that URL
    #[arg(long, env = "RESTAMP_NOTIFY_FORMAT", default_value = "json", value_name = "FORMAT", ignore_case = true)]
    notify_format: Format,
    /// A prefix for each message, to tell clusters apart
    #[arg(long, env = "RESTAMP_NOTIFY_PREFIX", value_name = "TEXT")]
    notify_prefix: Option<String>,
    // Not parsed by clap, whose errors would repeat a URL that is given here by mistake.
    #[arg(long, env = "RESTAMP_NOTIFY_DESTINATIONS", value_name = "NAME=FORMAT", value_delimiter = ',')]
    #[arg(hide_env_values = true)]
    #[arg(help = "The destinations that a Namespace may choose with restamp.dev/notify, as in team-a=slack. \
                  Its URL is in RESTAMP_NOTIFY_URL_TEAM_A, or else in the file team-a in --notify-dir")]
    notify_destinations: Vec<String>,
    /// A directory with each destination's URL in a file of its name, such as a mounted Secret
    #[arg(long, env = "RESTAMP_NOTIFY_DIR", value_name = "DIR")]
    notify_dir: Option<PathBuf>,
}

impl NotificationFlags {
    /// `fallback` is the default if these flags give none.
    pub fn destinations(
        &self,
        fallback: Option<Destination>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> anyhow::Result<Vec<Destination>> {
        let default = |url| self.destination(DEFAULT, Address::Given(url), self.notify_format);
        let mut destinations = Vec::from_iter(self.notify_url.clone().map(default));
        for entry in self.notify_destinations.iter().filter(|entry| !entry.trim().is_empty()) {
            let named = self.named(entry, &variable).context("cannot use --notify-destinations")?;
            let is_new = destinations.iter().all(|other| other.name != named.name);
            ensure!(is_new, "the destination {} is given twice; remove one from --notify-destinations", named.name);
            destinations.push(named);
        }
        if destinations.iter().all(|destination| destination.name != DEFAULT) {
            destinations.extend(fallback);
        }
        Ok(destinations)
    }

    fn named(&self, entry: &str, variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<Destination> {
        let (name, format) = entry.split_once('=').map_or((entry, None), |(name, format)| (name, Some(format.trim())));
        let name = name.trim().to_ascii_lowercase();
        ensure!(is_name(&name), "use NAME=FORMAT, with a name of up to 63 letters, digits and dashes");
        let Ok(format) = format.map_or(Ok(self.notify_format), |format| Format::from_str(format, true)) else {
            bail!("use json, slack, teams, gchat or text as the format of {name}; its URL does not go here");
        };
        let key = format!("RESTAMP_NOTIFY_URL_{}", name.to_ascii_uppercase().replace('-', "_"));
        let file = || self.notify_dir.as_ref().map(|directory| Address::File(directory.join(&name)));
        let address = variable(&key).map(Address::Given).or_else(file);
        let address = address
            .with_context(|| format!("{name} has no URL; set {key}, or --notify-dir with a file {name} in it"))?;
        Ok(self.destination(&name, address, format))
    }

    fn destination(&self, name: &str, address: Address, format: Format) -> Destination {
        Destination { name: name.to_owned(), address, format, proxy: None, prefix: self.notify_prefix.clone() }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser as _;

    use super::*;

    #[derive(clap::Parser)]
    struct Command {
        #[command(flatten)]
        flags: NotificationFlags,
    }

    /// Reloader's variables and one of restamp's are set.
    fn destinations(flags: &str) -> Result<Vec<String>, String> {
        let flags = Command::parse_from(["run"].into_iter().chain(flags.split_whitespace())).flags;
        let fallback = flags.destination(DEFAULT, Address::Given("http://alert".into()), Format::Text);
        let variable = |name: &str| (name == "RESTAMP_NOTIFY_URL_TEAM_A").then(|| "http://a".to_owned());
        let describe = |Destination { name, address, format, .. }| match address {
            Address::Given(url) => format!("{name} {format:?} {url}"),
            Address::File(path) => format!("{name} {format:?} {}", path.display()),
        };
        let found = flags.destinations(Some(fallback), variable).map_err(|error| format!("{error:#}"))?;
        Ok(found.into_iter().map(describe).collect())
    }

    #[test]
    fn a_url_comes_from_its_variable_or_else_from_its_file() {
        assert_eq!(
            destinations("--notify-destinations=Team-A=Slack,b, --notify-format=gchat --notify-dir=/urls").unwrap(),
            ["team-a Slack http://a", "b Gchat /urls/b", "default Text http://alert"]
        );
        assert_eq!(destinations("--notify-url=http://own").unwrap(), ["default Json http://own"]);
        assert_eq!(
            destinations("--notify-destinations=default=teams --notify-dir=/urls").unwrap(),
            ["default Teams /urls/default"]
        );
    }

    #[test]
    fn a_mistake_is_explained_and_no_url_is_repeated() {
        for (flags, cure) in [
            ("team-a=https://chat/hunter2", "its URL does not go here"),
            ("https://chat/hunter2?key=x", "use NAME=FORMAT"),
            ("../a=slack --notify-dir=/urls", "use NAME=FORMAT"),
            ("team-b=slack", "set RESTAMP_NOTIFY_URL_TEAM_B"),
            ("team-a=slack,team-a=teams", "team-a is given twice"),
            ("default --notify-dir=/urls --notify-url=https://chat/hunter2", "default is given twice"),
        ] {
            let error = destinations(&format!("--notify-destinations={flags}")).unwrap_err();
            assert!(error.contains(cure) && !error.contains("hunter2"), "{flags}: {error}");
        }
    }
}
