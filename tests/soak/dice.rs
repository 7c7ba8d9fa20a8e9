//! The soak's only source of chance.

/// `SplitMix64`.
#[derive(Clone)]
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        usize::try_from((mixed ^ (mixed >> 31)) % bound as u64).unwrap()
    }

    /// For a part of the soak whose number of throws depends on the timing.
    pub fn fork(&mut self) -> Self {
        Self(self.below(usize::MAX) as u64)
    }

    pub fn shuffled<T>(&mut self, cards: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut cards: Vec<_> = cards.into_iter().collect();
        cards.sort_by_cached_key(|_| self.below(usize::MAX));
        cards
    }
}
