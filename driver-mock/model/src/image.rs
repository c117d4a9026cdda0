//! Code as a program hands it over, read before the model is asked.

use std::sync::{Arc, LazyLock};

use ptx::image::{self, Format};

use crate::{Result, Status};

/// The architecture of the devices.
pub(crate) const ARCHITECTURE: u32 = 90;

/// The PTX of a module. It is parsed when a name is first looked up, as many modules go unused.
pub(crate) struct Ptx {
    pub module: LazyLock<ptx::Module, Box<dyn FnOnce() -> ptx::Module + Send>>,
    /// Whether the image may hold more, as machine code.
    pub is_partial: bool,
}

/// What a call that loads code was given, or why that is no image. One with no PTX is taken to
/// hold any name.
pub struct Image(pub(crate) Result<Option<String>>);

impl Image {
    /// From PTX, a cubin or a fat binary. Measured: PTX for a newer GPU is invalid.
    pub fn new(bytes: &[u8]) -> Self {
        let text = image::text(bytes).or(Err(Status::INVALID_IMAGE));
        let is_too_new = |text: &str| {
            let number = image::target(text).map(|it| it.trim_matches(|c: char| !c.is_numeric()));
            number.and_then(|it| it.parse().ok()) > Some(ARCHITECTURE)
                // A linker's output can have parts of a library that comes with no other PTX.
                && text.matches(".version").count() == 1
        };
        match text {
            Ok(Some(text)) if Format::of(bytes) == Format::Text && is_too_new(&text) => {
                Status::INVALID_PTX.into()
            }
            text => Self(text),
        }
    }

    /// From the PTX that a compiler made a cubin of.
    pub fn of_compiled(ptx: String) -> Self {
        Self(Ok(Some(ptx)))
    }

    pub(crate) fn into_ptx(self) -> Result<Option<Arc<Ptx>>> {
        Ok(self.0?.map(|text| {
            Arc::new(Ptx {
                is_partial: text.ends_with(image::PARTIAL),
                module: LazyLock::new(Box::new(|| ptx::Module::parse(text))),
            })
        }))
    }
}

impl From<Option<&str>> for Image {
    fn from(ptx: Option<&str>) -> Self {
        Self(Ok(ptx.map(String::from)))
    }
}

impl From<Status> for Image {
    fn from(error: Status) -> Self {
        Self(Err(error))
    }
}
