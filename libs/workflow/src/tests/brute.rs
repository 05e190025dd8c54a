//! The paper's definitions, taken literally: a result is the list of all its sequences, and the safe
//! ones are pruned to a fixed point.

use std::collections::BTreeSet;

use crate::{Answer, BranchId, Required, Side};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Letter {
    pub branch: BranchId,
    /// Tells apart the calls of one name that a branch has from different contracts.
    pub origin: u64,
    pub name: String,
    pub action: String,
}

pub type Word = Vec<Letter>;
pub type Results = Vec<BTreeSet<Word>>;
pub type Way = Vec<(BranchId, String, Answer)>;

/// Each order of the result's calls that keeps its pairs.
pub fn sequences(result: &Required, letter: impl Fn(&str) -> Letter) -> BTreeSet<Word> {
    let all = result.calls.iter().fold(BTreeSet::from([vec![]]), |words, call| {
        words.iter().flat_map(|word| shuffles(word, &[letter(call)])).collect()
    });
    let at = |word: &Word, name: &str| word.iter().position(|letter| letter.name == name);
    let keeps = |word: &Word| result.before.iter().all(|(a, b)| at(word, a) < at(word, b));
    all.into_iter().filter(keeps).collect()
}

fn shuffles(a: &[Letter], b: &[Letter]) -> Vec<Word> {
    if a.is_empty() || b.is_empty() {
        return vec![[a, b].concat()];
    }
    let lead = |first: &[Letter], other| -> Vec<Word> {
        shuffles(&first[1..], other).iter().map(|rest| [&first[..1], rest].concat()).collect()
    };
    [lead(a, b), lead(b, a)].concat()
}

fn product(a: &Results, b: &Results, join: fn(&[Letter], &[Letter]) -> Vec<Word>) -> Results {
    let pair = |a: &BTreeSet<Word>, b: &BTreeSet<Word>| {
        a.iter().flat_map(|a| b.iter().flat_map(move |b| join(a, b))).collect()
    };
    a.iter().flat_map(|a| b.iter().map(move |b| pair(a, b))).collect()
}

pub fn then(a: &Results, b: &Results) -> Results {
    product(a, b, |a, b| vec![[a, b].concat()])
}

pub fn is_finished(results: &Results) -> bool {
    results.iter().flatten().all(Vec::is_empty)
}

pub fn is_ambiguous(results: &Results) -> bool {
    let words: BTreeSet<&[Letter]> = results.iter().flatten().map(Vec::as_slice).collect();
    words.iter().any(|word| (0..word.len()).any(|length| words.contains(&word[..length])))
}

#[derive(Clone, Debug)]
pub enum Node {
    Branch(BranchId, Results),
    Choice(u64, Option<Side>, Vec<Node>),
    Parallel(Option<u64>, Vec<Node>),
    Then(Vec<Node>),
}

impl Node {
    /// `None` where a composition is undefined.
    pub fn results(&self) -> Option<Results> {
        let results = match self {
            Self::Branch(_, results) => results.clone(),
            Self::Choice(_, Some(side), arms) => arms[*side as usize].results()?,
            Self::Choice(_, None, arms) => [arms[0].results()?, arms[1].results()?].concat(),
            Self::Parallel(_, arms) => product(&arms[0].results()?, &arms[1].results()?, shuffles),
            Self::Then(arms) => then(&arms[0].results()?, &arms[1].results()?),
        };
        (!is_ambiguous(&results)).then_some(results)
    }

    /// The most calls that a result can have.
    pub fn longest(&self) -> usize {
        match self {
            Self::Branch(_, results) => results.iter().flatten().map(Vec::len).max().unwrap(),
            Self::Choice(_, _, arms) => arms.iter().map(Self::longest).max().unwrap(),
            Self::Parallel(_, arms) | Self::Then(arms) => arms.iter().map(Self::longest).sum(),
        }
    }

    /// At least as many as it has results.
    pub fn widest(&self) -> usize {
        match self {
            Self::Branch(_, results) => results.len(),
            Self::Choice(_, _, arms) => arms.iter().map(Self::widest).sum(),
            Self::Parallel(_, arms) | Self::Then(arms) => arms.iter().map(Self::widest).product(),
        }
    }

    /// The path to each node that a call or an edit may name.
    pub fn current(&self) -> Vec<Vec<usize>> {
        let (arms, sides) = match self {
            Self::Branch(..) => return vec![vec![]],
            Self::Choice(_, Some(side), arms) => (arms, vec![*side as usize]),
            Self::Choice(_, None, arms) | Self::Parallel(_, arms) => (arms, vec![0, 1]),
            Self::Then(arms) => (arms, vec![is_finished(&arms[0].results().unwrap()).into()]),
        };
        let below = |side: usize| {
            arms[side].current().into_iter().map(move |path| [vec![side], path].concat())
        };
        sides.into_iter().flat_map(below).chain([vec![]]).collect()
    }

    /// With `choose`, the choices on the way are decided for this path.
    pub fn at(&mut self, path: &[usize], choose: bool) -> &mut Self {
        let Some((&side, rest)) = path.split_first() else { return self };
        match self {
            Self::Branch(..) => unreachable!(),
            Self::Choice(_, chosen, arms) => {
                if choose {
                    *chosen = Some([Side::Left, Side::Right][side]);
                }
                arms[side].at(rest, choose)
            }
            Self::Parallel(_, arms) | Self::Then(arms) => arms[side].at(rest, choose),
        }
    }
}

/// The largest safe set, which is empty if there is none. `allowed` is asked about sequences of actions.
pub fn safe_ways(
    results: &Results,
    sent: &[String],
    allowed: impl Fn(&[String]) -> bool,
) -> BTreeSet<Way> {
    let resolve = |word: &Word| {
        let (mut sent, mut way) = (sent.to_vec(), Way::new());
        for Letter { branch, name, action, .. } in word {
            let answer = if sent.contains(action) { Answer::Recorded } else { Answer::Fresh };
            sent.extend((answer == Answer::Fresh).then(|| action.clone()));
            way.push((*branch, name.clone(), answer));
        }
        allowed(&sent).then_some(way)
    };
    let all =
        results.iter().enumerate().flat_map(|(at, words)| words.iter().map(move |it| (at, it)));
    let mut kept: Vec<(usize, &Word)> = all.collect();
    let fitting = beginnings(&kept);
    kept.retain(|(_, word)| resolve(word).is_some());
    loop {
        let (finishable, count) = (beginnings(&kept), kept.len());
        let unsafe_ones: BTreeSet<_> = fitting.difference(&finishable).map(|it| it.1).collect();
        kept.retain(|(_, word)| (0..=word.len()).all(|end| !unsafe_ones.contains(&word[..end])));
        if kept.len() == count {
            return kept.into_iter().filter_map(|(_, word)| resolve(word)).collect();
        }
    }
}

fn beginnings<'a>(words: &[(usize, &'a Word)]) -> BTreeSet<(usize, &'a [Letter])> {
    let of = |&(at, word): &(usize, &'a Word)| (0..=word.len()).map(move |end| (at, &word[..end]));
    words.iter().flat_map(of).collect()
}
