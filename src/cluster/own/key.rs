//! The hashing key's Secret.

use anyhow::Context as _;

use super::secret::{Content, Data};
use crate::model::source::HashingKey;

const FIELD: &str = "key";

pub fn random<const N: usize>() -> anyhow::Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).ok().context("the system gave no random bytes")?;
    Ok(bytes)
}

impl Content for HashingKey {
    const SECRET: &'static str = "restamp-key";

    fn decode(data: &Data) -> anyhow::Result<Self> {
        let bytes = data.get(FIELD).and_then(|bytes| bytes.as_slice().try_into().ok());
        bytes.map(Self).with_context(|| format!("it needs a field {FIELD:?} of 32 bytes"))
    }

    fn encode(&self) -> Data {
        [(FIELD.to_owned(), self.0.to_vec())].into()
    }
}
