//! The latest operations and waits, kept so that a race can be drawn.

use std::collections::VecDeque;

use super::violation::{Access, CallSite, HistoryEntry, Name};

const KEPT: usize = 256;
/// Entries whose numbers are this near to an access's are shown.
const AROUND: u64 = 20;

impl HistoryEntry {
    /// Whether nothing was left out between `previous` and this.
    pub fn comes_right_after(&self, previous: &HistoryEntry) -> bool {
        self.number.abs_diff(previous.number) <= 2
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct History {
    entries: VecDeque<HistoryEntry>,
    count: u64,
}

impl History {
    /// The number for something that the host does now.
    pub fn next_number(&self) -> u64 {
        self.count + 1
    }

    /// Adds an entry and gives its number. It is even, which leaves room for the host's accesses.
    pub fn push(&mut self, call: &CallSite, stream: Option<Name>, waits_for: Option<u64>) -> u64 {
        if self.entries.len() == KEPT {
            self.entries.pop_front();
        }
        self.count += 2;
        self.entries.push_back(HistoryEntry {
            number: self.count,
            stream,
            call: call.name.clone(),
            waits_for,
        });
        self.count
    }

    /// The entries near either access, with the accesses themselves however old they are.
    pub fn around(&self, accesses: [&Access; 2]) -> Vec<HistoryEntry> {
        let [first, second] = accesses.map(|access| access.number);
        let start = first.saturating_sub(AROUND / 2);
        let is_near = |entry: &&HistoryEntry| {
            (start..=first + AROUND).contains(&entry.number)
                || second.abs_diff(entry.number) <= AROUND
        };
        let is_loose_end =
            |entry: &&HistoryEntry| entry.number < first && entry.waits_for.is_some();
        let near = self.entries.iter().filter(is_near).skip_while(is_loose_end);
        let mut entries: Vec<_> = near.cloned().collect();
        for &Access {
            number,
            stream,
            ref call,
            ..
        } in accesses
        {
            if let Err(place) = entries.binary_search_by_key(&number, |entry| entry.number) {
                entries.insert(
                    place,
                    HistoryEntry {
                        number,
                        stream,
                        call: call.name.clone(),
                        waits_for: None,
                    },
                );
            }
        }
        entries
    }
}
