//! The driver's linker. Its output is the PTX of all its inputs, where a GPU's is a cubin.

use ptx::image::Linker;

use crate::{Image, Link, Model, Result, Status, ThreadId};

#[derive(Default)]
pub(crate) struct LinkState {
    linker: Linker,
    /// The program may read each until it destroys the link.
    outputs: Vec<Box<[u8]>>,
}

/// One input of a link.
pub enum LinkInput<'a> {
    /// PTX, a cubin or a fat binary.
    Image(Image),
    /// An object file or archive of the host's.
    HostFile(&'a [u8]),
}

impl Model {
    /// `cuLinkCreate`. Measured: it needs a context.
    pub fn link_create(&mut self, thread: ThreadId) -> Result<Link> {
        self.context_in_use(thread)?;
        Ok(self.links.insert(LinkState::default()))
    }

    fn link_mut(&mut self, link: Link) -> Result<&mut LinkState> {
        self.ready()?;
        self.links.get_mut(link).ok_or(Status::INVALID_HANDLE)
    }

    /// `cuLinkAddData` and `cuLinkAddFile`.
    pub fn link_add(&mut self, link: Link, input: LinkInput) -> Result<()> {
        let linker = &mut self.link_mut(link)?.linker;
        match input {
            LinkInput::Image(image) => linker.add_text(image.0?.as_deref()),
            LinkInput::HostFile(file) => linker.add_host_file(file),
        }
        Ok(())
    }

    /// `cuLinkComplete`. A name that no input defines fails the kernel that uses it, not this call.
    pub fn link_complete(&mut self, link: Link) -> Result<&[u8]> {
        let LinkState { linker, outputs } = self.link_mut(link)?;
        outputs.push((linker.text() + "\0").into_bytes().into());
        Ok(&outputs[outputs.len() - 1])
    }

    /// `cuLinkDestroy`.
    pub fn link_destroy(&mut self, link: Link) -> Result<()> {
        self.link_mut(link)?;
        self.links.remove(link);
        Ok(())
    }
}
