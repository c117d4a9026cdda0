//! The latest operations and waits, kept so that a race can be drawn.

use std::collections::VecDeque;

use super::violation::{Access, Call, Moment, Name};

const KEPT: usize = 256;
/// Moments whose numbers are this near to an access's are shown.
const AROUND: u64 = 20;

impl Moment {
    /// Whether nothing was left out between `previous` and this.
    pub fn comes_right_after(&self, previous: &Moment) -> bool {
        self.number.abs_diff(previous.number) <= 2
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct History {
    moments: VecDeque<Moment>,
    count: u64,
}

impl History {
    /// The number for something that the host does now.
    pub fn next_number(&self) -> u64 {
        self.count + 1
    }

    /// Adds a moment and gives its number. It is even, which leaves room for the host's accesses.
    pub fn push(&mut self, call: &Call, stream: Option<Name>, waits_for: Option<u64>) -> u64 {
        if self.moments.len() == KEPT {
            self.moments.pop_front();
        }
        self.count += 2;
        self.moments.push_back(Moment {
            number: self.count,
            stream,
            call: call.name.clone(),
            waits_for,
        });
        self.count
    }

    /// The moments near either access, with the accesses themselves however old they are.
    pub fn around(&self, accesses: [&Access; 2]) -> Vec<Moment> {
        let [first, second] = accesses.map(|access| access.number);
        let start = first.saturating_sub(AROUND / 2);
        let is_near = |moment: &&Moment| {
            (start..=first + AROUND).contains(&moment.number)
                || second.abs_diff(moment.number) <= AROUND
        };
        let is_loose_end = |moment: &&Moment| moment.number < first && moment.waits_for.is_some();
        let near = self.moments.iter().filter(is_near).skip_while(is_loose_end);
        let mut moments: Vec<_> = near.cloned().collect();
        for &Access {
            number,
            stream,
            ref call,
            ..
        } in accesses
        {
            if let Err(place) = moments.binary_search_by_key(&number, |moment| moment.number) {
                moments.insert(
                    place,
                    Moment {
                        number,
                        stream,
                        call: call.name.clone(),
                        waits_for: None,
                    },
                );
            }
        }
        moments
    }
}
