//! A Git repository of manifests, or of a chart made of them.

use std::{fs, path::PathBuf, process::Command};

use super::{
    manifest::Manifest,
    process::{run, scratch},
};

pub struct Repository(pub PathBuf);

impl Repository {
    pub fn new() -> Self {
        let repository = Self(scratch("git"));
        repository.git(&["init", "--initial-branch=main"]);
        repository
    }

    /// Makes these the manifests in `templates/`, which is both a plain directory and a chart's.
    /// Returns the commit.
    pub fn commit(&self, manifests: &[Manifest]) -> String {
        let templates = self.0.join("templates");
        let _ = fs::remove_dir_all(&templates);
        fs::create_dir(&templates).unwrap();
        // Git keeps no empty directory.
        fs::write(templates.join(".keep"), "").unwrap();
        fs::write(self.0.join("Chart.yaml"), "{apiVersion: v2, name: app, version: 1.0.0}").unwrap();
        for manifest in manifests {
            let yaml = serde_saphyr::to_string(&manifest.0).unwrap();
            fs::write(templates.join(manifest.id().replace('/', "-")).with_extension("yaml"), yaml).unwrap();
        }
        self.git(&["add", "--all"]);
        self.git(&["commit", "--allow-empty", "--message=change"]);
        self.git(&["rev-parse", "HEAD"]).trim().to_owned()
    }

    pub fn git(&self, arguments: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(&self.0).env("GIT_CONFIG_GLOBAL", "/dev/null");
        run(git.args(["-c", "user.name=test", "-c", "user.email=test@example.invalid"]).args(arguments)).ok()
    }
}
