//! Compiled patterns, within one bound for the whole process.
//!
//! A workload keeps only the text of a pattern. What that compiles to is shared, and is dropped when room
//! is short. So no tenant can use up what another's patterns need, and no answer depends on what is kept.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, LazyLock, Mutex, PoisonError},
};

use regex_automata::{
    nfa::thompson::{
        self,
        pikevm::{Cache, PikeVM},
    },
    util::syntax,
};

/// Costs are in states of the automaton, of which `app-.*-config` has about twenty. Each takes up to 64
/// bytes, and may take a step for each character of a name.
const MAX_STATES: usize = 2048;
const MAX_KEPT: usize = 128 * 1024;
/// What it takes to keep any pattern at all.
const OVERHEAD: usize = 24;
const BYTES_PER_STATE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Invalid,
    TooComplex,
}

/// What `expression` costs, whether or not it can be used.
pub fn check(expression: &Arc<str>) -> (usize, Result<(), Refusal>) {
    with(expression, |compiled| (compiled.cost, compiled.matcher.as_ref().map(drop).map_err(|refusal| *refusal)))
}

pub fn is_match(expression: &Arc<str>, name: &str) -> bool {
    with(expression, |compiled| compiled.matcher.as_mut().is_ok_and(|(matcher, cache)| matcher.is_match(cache, name)))
}

fn with<T>(expression: &Arc<str>, use_it: impl FnOnce(&mut Compiled) -> T) -> T {
    static KEPT: LazyLock<Mutex<Kept>> = LazyLock::new(Mutex::default);
    use_it(KEPT.lock().unwrap_or_else(PoisonError::into_inner).get(expression))
}

struct Compiled {
    cost: usize,
    matcher: Result<(PikeVM, Cache), Refusal>,
}

impl Compiled {
    fn new(expression: &str) -> Self {
        let compile = |unicode| {
            let config = thompson::Config::new().utf8(false).nfa_size_limit(Some(MAX_STATES * BYTES_PER_STATE));
            let syntax = syntax::Config::new().unicode(unicode).utf8(false);
            let built = PikeVM::builder().syntax(syntax).thompson(config).build(expression);
            built.map_err(|error| error.size_limit().map_or(Refusal::Invalid, |_| Refusal::TooComplex))
        };
        // Names are ASCII, for which `\w` is a thousandth of the size. Only `\pL` and its like need more.
        let built =
            compile(false).or_else(|refusal| if refusal == Refusal::Invalid { compile(true) } else { Err(refusal) });
        let matcher = built.map(|matcher| (matcher.create_cache(), matcher)).map(|(cache, matcher)| (matcher, cache));
        let states = match &matcher {
            // The cache has a slot for each group in each state.
            Ok((matcher, cache)) => {
                let nfa = matcher.get_nfa();
                nfa.states().len().max((nfa.memory_usage() + cache.memory_usage()) / BYTES_PER_STATE)
            }
            Err(Refusal::Invalid) => 0,
            Err(Refusal::TooComplex) => usize::MAX,
        };
        if states > MAX_STATES {
            Self { cost: MAX_STATES, matcher: Err(Refusal::TooComplex) }
        } else {
            Self { cost: OVERHEAD + states, matcher }
        }
    }
}

#[derive(Default)]
struct Kept {
    patterns: HashMap<Arc<str>, Box<Compiled>>,
    oldest_first: VecDeque<Arc<str>>,
    cost: usize,
}

impl Kept {
    fn get(&mut self, expression: &Arc<str>) -> &mut Compiled {
        while self.cost > MAX_KEPT
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.cost -= self.patterns.remove(&oldest).map_or(0, |compiled| compiled.cost);
        }
        self.patterns.entry(expression.clone()).or_insert_with(|| {
            let compiled = Compiled::new(expression);
            self.cost += compiled.cost;
            self.oldest_first.push_back(expression.clone());
            compiled.into()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_compiled_once_until_others_need_its_room() {
        let (mut kept, first) = (Kept::default(), Arc::from("^app-.*$"));
        kept.get(&first).matcher = Err(Refusal::Invalid);
        assert!(kept.get(&first).matcher.is_err(), "it was compiled again");
        for n in 0..400 {
            kept.get(&format!("^{n}a{{900}}$").into());
            assert!(kept.cost <= MAX_KEPT + MAX_STATES + OVERHEAD);
        }
        assert!(kept.get(&first).matcher.is_ok());
    }

    #[test]
    fn classes_are_cheap_and_unicode_ones_still_work() {
        for expression in [r"^\w{1,63}-\d+$", r"^(?i)DB-\d$", r"^\p{Ll}+-\d$", "^.{1,253}$"].map(Arc::from) {
            assert!(is_match(&expression, "db-1"), "{expression}: {:?}", check(&expression));
        }
        assert_eq!(check(&"^a{6000}$".into()).1, Err(Refusal::TooComplex));
        assert_eq!(check(&format!("^{}$", "(a?)".repeat(120)).into()).1, Err(Refusal::TooComplex));
    }
}
