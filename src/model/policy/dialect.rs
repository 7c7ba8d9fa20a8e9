//! The flags that change how annotations are read.

use super::reloader::ReloaderKeys;

#[derive(Clone, Copy, Debug, Default)]
pub struct Dialect {
    pub reloader: ReloaderKeys,
    /// Every workload follows what it references, unless it says otherwise.
    pub auto_all: bool,
    /// A plain name in one of Reloader's patterns is a named source: its coming and going counts.
    pub names_come_and_go: bool,
    /// Wave's lists may name sources in other namespaces.
    pub cross_namespace: bool,
}
