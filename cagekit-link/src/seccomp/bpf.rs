//! Compiles verdicts to classic BPF.
//!
//! The program is a binary search over ranges of call numbers. The kernel runs it once for every
//! number when it is installed, so a linear chain would slow down each sandbox's start.

use std::collections::BTreeMap;

use cagekit_guest::wire::Filter;

pub(super) const LOAD: u16 = 0x20;
pub(super) const JUMP: u16 = 0x05;
pub(super) const IF_EQUAL: u16 = 0x15;
pub(super) const IF_AT_LEAST: u16 = 0x35;
pub(super) const IF_ANY_BIT: u16 = 0x45;
pub(super) const AND: u16 = 0x54;
pub(super) const RETURN: u16 = 0x06;

/// Offsets in `struct seccomp_data`, on a little-endian machine.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

/// What happens to a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Allow,
    /// The call does nothing and gives this error. With 0 it seems to have worked.
    Errno(u16),
    /// The call waits for the broker's answer.
    Broker,
    Kill,
}

impl Action {
    pub(super) fn value(self) -> u32 {
        match self {
            Self::Allow => 0x7fff_0000,
            Self::Errno(errno) => 0x0005_0000 | u32::from(errno),
            Self::Broker => 0x7fc0_0000,
            Self::Kill => 0x8000_0000,
        }
    }
}

/// A test of one argument, by its index.
///
/// The kernel ignores the upper half of an `int`, so all but `Whole` look at the lower half alone.
/// Otherwise garbage in the upper half would slip a value past its test.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Test {
    Is(u32, u32),
    IsNot(u32, u32),
    HasAny(u32, u32),
    /// With a mask, and the value of the bits in it.
    Masked(u32, u32, u32),
    Whole(u32, u64),
}

/// The action of the first case whose tests all hold, or else `otherwise`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Verdict {
    cases: Vec<(Vec<Test>, Action)>,
    otherwise: Action,
}

impl Verdict {
    pub(super) fn always(otherwise: Action) -> Self {
        Self { cases: Vec::new(), otherwise }
    }

    /// Adds a case, which is tried after those before it.
    pub(super) fn but(mut self, action: Action, when: impl Into<Vec<Test>>) -> Self {
        self.cases.push((when.into(), action));
        self
    }

    /// Replaces what happens when no case holds.
    pub(super) fn or_else(self, otherwise: Action) -> Self {
        Self { otherwise, ..self }
    }

    /// Leaves to `rest` a call for which no case holds.
    pub(super) fn then(mut self, rest: Self) -> Self {
        self.cases.extend(rest.cases);
        self.or_else(rest.otherwise)
    }

    /// Gives `action` to the cases that allow the call.
    pub(super) fn allowing_through(mut self, action: Action) -> Self {
        let allowing = self.cases.iter_mut().filter(|(_, it)| *it == Action::Allow);
        allowing.for_each(|(_, it)| *it = action);
        self
    }

    fn code(&self) -> Filter {
        let mut code = Filter::new();
        for (tests, action) in &self.cases {
            // Backwards, so that each jump knows how far it is to the next case.
            let mut case = vec![(RETURN, 0, 0, action.value())];
            for test in tests.iter().rev() {
                for (offset, jump, operand, should_hold) in test.steps().into_iter().rev() {
                    let to_next_case = case.len() as u8;
                    let (yes, no) = if should_hold { (0, to_next_case) } else { (to_next_case, 0) };
                    case.push((jump, yes, no, operand));
                    if let Test::Masked(_, mask, _) = *test {
                        case.push((AND, 0, 0, mask));
                    }
                    case.push((LOAD, 0, 0, offset));
                }
            }
            code.extend(case.into_iter().rev());
        }
        code.push((RETURN, 0, 0, self.otherwise.value()));
        code
    }
}

impl Test {
    /// Each step is a word to load, a jump with its operand, and whether the jump should hold.
    fn steps(self) -> Vec<(u32, u16, u32, bool)> {
        let low = |index| ARGUMENTS + 8 * index;
        match self {
            Self::Is(index, value) | Self::Masked(index, _, value) => {
                vec![(low(index), IF_EQUAL, value, true)]
            }
            Self::IsNot(index, value) => vec![(low(index), IF_EQUAL, value, false)],
            Self::HasAny(index, bits) => vec![(low(index), IF_ANY_BIT, bits, true)],
            Self::Whole(index, value) => vec![
                (low(index), IF_EQUAL, value as u32, true),
                (low(index) + 4, IF_EQUAL, (value >> 32) as u32, true),
            ],
        }
    }
}

/// A filter that gives each numbered call its verdict, any other `rest`, and kills other ABIs.
pub(super) fn compile(arch: u32, verdicts: &BTreeMap<u32, &Verdict>, rest: &Verdict) -> Filter {
    let past_the_last = verdicts.keys().next_back().map_or(0, |last| last + 1);
    let mut ranges: Vec<(u32, &Verdict)> = (0..=past_the_last)
        .map(|number| (number, verdicts.get(&number).copied().unwrap_or(rest)))
        .collect();
    ranges.dedup_by_key(|(_, verdict)| *verdict);

    let mut code = vec![
        (LOAD, 0, 0, ARCH),
        (IF_EQUAL, 1, 0, arch),
        (RETURN, 0, 0, Action::Kill.value()),
        (LOAD, 0, 0, NUMBER),
    ];
    code.extend(search(&ranges));
    code
}

/// Each range is given by its first number, and runs up to the next.
fn search(ranges: &[(u32, &Verdict)]) -> Filter {
    let (lower, upper) = ranges.split_at(ranges.len() / 2);
    let Some(&(pivot, verdict)) = upper.first() else { return Filter::new() };
    if lower.is_empty() {
        return verdict.code();
    }
    let lower = search(lower);
    // A conditional jump reaches 255 instructions.
    let branch = match u8::try_from(lower.len()) {
        Ok(distance) => vec![(IF_AT_LEAST, distance, 0, pivot)],
        Err(_) => vec![(IF_AT_LEAST, 0, 1, pivot), (JUMP, 0, 0, lower.len() as u32)],
    };
    [branch, lower, search(upper)].concat()
}
