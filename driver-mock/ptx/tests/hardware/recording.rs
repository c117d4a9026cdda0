//! What a GPU computed: a gzipped line for each kernel, with its key, a digest of its result, and
//! perhaps the result itself, all in hexadecimal.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use twox_hash::XxHash64;

pub struct Answer {
    pub digest: u32,
    /// Empty unless the kernel is approximate, or the recording was made for debugging.
    pub result: Vec<u8>,
}

pub fn digest(result: &[u8]) -> u32 {
    XxHash64::oneshot(0, result) as u32
}

pub fn read(path: &Path) -> HashMap<u64, Answer> {
    let file = File::open(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let parse = |line: String| {
        let mut words = line.split(' ');
        let key = u64::from_str_radix(words.next()?, 16).ok()?;
        let digest = u32::from_str_radix(words.next()?, 16).ok()?;
        let result = hex::decode(words.next()?).ok()?;
        Some((key, Answer { digest, result }))
    };
    let lines = BufReader::new(MultiGzDecoder::new(file)).lines();
    lines
        .map(|line| line.ok().and_then(parse).expect("a whole recording"))
        .collect()
}

pub fn write<'a>(path: &Path, answers: impl IntoIterator<Item = &'a (u64, Answer)>) {
    let mut file = GzEncoder::new(File::create(path).unwrap(), Compression::default());
    for (key, Answer { digest, result }) in answers {
        writeln!(file, "{key:016x} {digest:08x} {}", hex::encode(result)).unwrap();
    }
    file.finish().unwrap();
}
