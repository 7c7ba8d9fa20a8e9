//! The text of a file.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use encoding_rs::UTF_8;

use super::{
    document::Document,
    parse::{self, Booleans, Quoting},
    position::Mistake,
};

const MAX_BYTES: u64 = 32 << 20;

pub struct Input {
    pub name: String,
    pub text: String,
}

impl Input {
    /// `-` is standard input.
    pub fn read(path: &Path) -> Result<Self, Mistake> {
        let name = Self::name_of(path);
        let bytes = bytes_of(path).map_err(|why| Mistake::unreadable(&name, why))?;
        Ok(Self::decode(name, &bytes))
    }

    /// It is UTF-8, unless a byte order mark says UTF-16.
    pub fn decode(name: String, bytes: &[u8]) -> Self {
        // Joined files bring a byte order mark each.
        Self { name, text: UTF_8.decode(bytes).0.replace('\u{feff}', "") }
    }

    pub fn name_of(path: &Path) -> String {
        if path == "-" { "<stdin>".to_owned() } else { path.display().to_string() }
    }

    pub fn documents(&self, booleans: Booleans) -> Result<Vec<Document>, Mistake> {
        self.parse(booleans, Quoting::Allowed)
    }

    /// The same, with an error that repeats nothing of a file which may hold a Secret.
    pub fn documents_in_confidence(&self, booleans: Booleans) -> Result<Vec<Document>, Mistake> {
        let may_hold_a_secret = self.text.to_ascii_lowercase().contains("secret") || self.text.contains("stringData");
        self.parse(booleans, if may_hold_a_secret { Quoting::Never } else { Quoting::Allowed })
    }

    fn parse(&self, booleans: Booleans, quoting: Quoting) -> Result<Vec<Document>, Mistake> {
        // The parser would take the first one for the end of the text.
        if self.text.contains('\0') {
            let why = "it has NUL bytes, as UTF-16 with no byte order mark does; save it as UTF-8";
            return Err(Mistake::unreadable(&self.name, why));
        }
        parse::documents(&self.text, &self.name, booleans, quoting)
    }
}

fn bytes_of(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    if source.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(io::Error::other("it is over the limit of 32 MiB; split it"));
    }
    Ok(bytes)
}
