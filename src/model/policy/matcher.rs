//! Compiled patterns, within one bound for the whole process.
//!
//! A workload keeps only the text of a pattern. What that compiles to is shared, and is dropped when room
//! is short. So no tenant can use up what another's patterns need, and no answer depends on what is kept.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, LazyLock, Mutex, PoisonError},
};

use regex_automata::{
    Input,
    hybrid::dfa::{Cache, DFA},
    nfa::thompson::{self, NFA, WhichCaptures},
    util::syntax,
};

/// Costs are in states of the automaton, of which `app-.*-config` has about twenty.
const MAX_STATES: usize = 2048;
/// What any pattern costs on top.
const OVERHEAD: usize = 24;
const BYTES_PER_STATE: usize = 64;
/// Room for the steps that matching has worked out. With those, a name takes one lookup for each character.
const CACHE_BYTES_PER_STATE: usize = 192;
const MAX_KEPT: usize = (16 << 20) / (BYTES_PER_STATE + CACHE_BYTES_PER_STATE);
/// Folding the case of one Unicode class can take 10 ms.
const MAX_FOLDED_BYTES: usize = 64;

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
    let (input, found) = (Input::new(name).earliest(true), |found: Option<_>| found.is_some());
    with(expression, |compiled| {
        compiled.matcher.as_mut().is_ok_and(|(dfa, cache)| dfa.try_search_fwd(cache, &input).is_ok_and(found))
    })
}

fn with<T>(expression: &Arc<str>, use_it: impl FnOnce(&mut Compiled) -> T) -> T {
    static KEPT: LazyLock<Mutex<Kept>> = LazyLock::new(Mutex::default);
    use_it(KEPT.lock().unwrap_or_else(PoisonError::into_inner).get(expression))
}

struct Compiled {
    cost: usize,
    matcher: Result<(DFA, Cache), Refusal>,
}

impl Compiled {
    fn new(expression: &str) -> Self {
        let may_fold = may_fold_unicode(expression);
        let nfa =
            if may_fold && expression.len() > MAX_FOLDED_BYTES { Err(Refusal::TooComplex) } else { nfa(expression) };
        let states = nfa.as_ref().map_or(0, |nfa| nfa.states().len().max(nfa.memory_usage() / BYTES_PER_STATE));
        let matcher = nfa.and_then(|nfa| {
            let config = DFA::config().cache_capacity((OVERHEAD + states) * CACHE_BYTES_PER_STATE);
            let config = config.skip_cache_capacity_check(true).unicode_word_boundary(true);
            let dfa = DFA::builder().configure(config).build_from_nfa(nfa).ok().filter(|_| states <= MAX_STATES);
            dfa.map(|dfa| (Cache::new(&dfa), dfa)).map(|(cache, dfa)| (dfa, cache)).ok_or(Refusal::TooComplex)
        });
        let is_costly = may_fold || matches!(matcher, Err(Refusal::TooComplex));
        Self { cost: if is_costly { MAX_STATES } else { OVERHEAD + states }, matcher }
    }

    fn room(&self) -> usize {
        if self.matcher.is_ok() { self.cost } else { OVERHEAD }
    }
}

fn nfa(expression: &str) -> Result<NFA, Refusal> {
    let compile = |unicode| {
        let config = thompson::Config::new().utf8(false).which_captures(WhichCaptures::None);
        let config = config.nfa_size_limit(Some(MAX_STATES * BYTES_PER_STATE));
        let syntax = syntax::Config::new().unicode(unicode).utf8(false);
        let nfa = NFA::compiler().syntax(syntax).configure(config).build(expression);
        nfa.map_err(|error| error.size_limit().map_or(Refusal::Invalid, |_| Refusal::TooComplex))
    };
    // Names are ASCII, for which `\w` is a thousandth of the size. Only `\pL` and its like need more.
    compile(false).or_else(|refusal| if refusal == Refusal::Invalid { compile(true) } else { Err(refusal) })
}

/// Whether it sets a flag, such as `(?i)`, and may have a class of more than ASCII.
fn may_fold_unicode(expression: &str) -> bool {
    let is_wide =
        [r"\p", r"\P", r"\x", r"\u", r"\U", r"\D", r"\S", r"\W"].iter().any(|class| expression.contains(class));
    (is_wide || !expression.is_ascii()) && expression.replace("(?:", "").contains("(?")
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
            self.cost -= self.patterns.remove(&oldest).map_or(0, |compiled| compiled.room());
        }
        self.patterns.entry(expression.clone()).or_insert_with(|| {
            let compiled = Compiled::new(expression);
            self.cost += compiled.room();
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
    fn a_wide_pattern_is_worked_out_once_for_all_names() {
        let mut compiled = Compiled::new("^(?:.*){300}x$");
        let (dfa, cache) = compiled.matcher.as_mut().unwrap();
        for n in 0..300 {
            assert_eq!(dfa.try_search_fwd(cache, &Input::new(&format!("{n:a>200}"))), Ok(None));
        }
        assert_eq!(cache.clear_count(), 0);
    }

    #[test]
    fn classes_are_cheap_and_unicode_ones_still_work() {
        for expression in
            [r"^\w{1,63}-\d+$", r"^(?i)DB-\d$", r"^\p{Ll}+-\d$", "^.{1,253}$", r"^\p{Ll}+\b.*$", "^x|1$"].map(Arc::from)
        {
            assert!(is_match(&expression, "db-1"), "{expression}: {:?}", check(&expression));
        }
        assert_eq!(check(&"^a{6000}$".into()).1, Err(Refusal::TooComplex));
        assert_eq!(check(&format!("^(?i){}$", r"\p{Any}".repeat(60)).into()).1, Err(Refusal::TooComplex));
    }
}
