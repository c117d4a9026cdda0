//! Code as a program hands it over, read before the model is asked.

use std::sync::{Arc, OnceLock};

use crate::{Result, Status};

/// The PTX of a module. It is parsed when a name is first looked up, as many modules go unused.
pub(crate) struct Ptx {
    text: String,
    parsed: OnceLock<ptx::Module>,
}

impl Ptx {
    pub fn parsed(&self) -> &ptx::Module {
        self.parsed.get_or_init(|| ptx::Module::parse(&self.text))
    }
}

/// What a call that loads code was given, or why that is no image. One with no PTX is taken to
/// hold any name.
pub struct Image(pub(crate) Result<Option<Arc<Ptx>>>);

impl Image {
    /// From PTX, a cubin or a fat binary.
    pub fn new(bytes: &[u8]) -> Self {
        Self::of_text(ptx::image::text(bytes).or(Err(Status::INVALID_IMAGE)))
    }

    /// From what reading a file gave.
    pub fn of_file(contents: std::io::Result<Vec<u8>>) -> Self {
        contents.map_or(Status::FILE_NOT_FOUND.into(), |bytes| Self::new(&bytes))
    }

    fn of_text(text: Result<Option<String>>) -> Self {
        let parsed = OnceLock::new();
        Self(text.map(|text| text.map(|text| Arc::new(Ptx { text, parsed }))))
    }
}

impl From<Option<&str>> for Image {
    fn from(ptx: Option<&str>) -> Self {
        Self::of_text(Ok(ptx.map(String::from)))
    }
}

impl From<Status> for Image {
    fn from(error: Status) -> Self {
        Self(Err(error))
    }
}
