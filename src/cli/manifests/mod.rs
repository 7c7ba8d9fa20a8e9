//! Reading manifests as people keep them, and remembering where everything stood.
//!
//! An [`Input`] is the text of one file, and that holds [`Document`]s.

pub mod directory;
mod document;
mod input;
mod node;
mod parse;
mod position;
mod respell;

pub use self::{
    document::Document,
    input::Input,
    parse::Booleans,
    position::{Mistake, Position},
};
