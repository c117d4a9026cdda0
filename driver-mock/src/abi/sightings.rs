//! Violations among a run's records. The first of each is written whole, and repeats are counted.

use std::collections::HashMap;

use super::records::Records;
use crate::check::Violation;

pub(super) const FIRST: &str = "violation";
pub(super) const REPEATS: &str = "repeats";

/// A violation in one process, with its repeats.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sighting {
    /// The first of them.
    pub violation: Violation,
    /// How many there were. After a crash, at least half are counted.
    pub count: u64,
    /// The test that the environment named, or empty.
    pub test: String,
    /// The system's name for the thread, which is cut to 15 bytes, or empty.
    pub thread_name: String,
}

#[cfg_attr(not(native), allow(dead_code))]
pub(super) fn encode(key: u64, violation: &Violation, test: &str, thread_name: &str) -> String {
    let [test, thread_name] = [test, thread_name].map(|name| name.replace('\n', " "));
    format!("{key}\n{test}\n{thread_name}\n{}", violation.encode())
}

impl Records {
    /// The violations, oldest first, and why any record could not be read.
    pub fn sightings(&self) -> (Vec<Sighting>, Option<&'static str>) {
        let (mut sightings, mut places, mut trouble) =
            (Vec::<Sighting>::new(), HashMap::new(), None);
        for record in &self.lines {
            match (
                record.kind.as_str(),
                &Vec::from_iter(record.text.split('\n'))[..],
            ) {
                (FIRST, &[key, test, thread_name, violation]) => match Violation::decode(violation)
                {
                    Ok(violation) => {
                        places.insert((record.pid, key), sightings.len());
                        sightings.push(Sighting {
                            violation,
                            count: 1,
                            test: test.into(),
                            thread_name: thread_name.into(),
                        });
                    }
                    Err(why) => trouble = Some(why),
                },
                (REPEATS, &[key, count]) => {
                    if let (Some(&place), Ok(count)) =
                        (places.get(&(record.pid, key)), count.parse())
                    {
                        sightings[place].count = sightings[place].count.saturating_add(count);
                    }
                }
                (FIRST, _) => trouble = Some("the record is cut short"),
                _ => {}
            }
        }
        (sightings, trouble)
    }
}
