/// One of a library's own operations, such as allocating or copying.
///
/// The harness calls it from any thread, in any state. It must not fail, race or leak, and must
/// leave the thread's context and streams as they were.
///
/// ```
/// use ctxcheck::subject::Operation;
///
/// let allocate = Operation::new("allocate").makes("buffer").needs_context();
/// let copy = Operation::new("copy").takes("buffer").takes("buffer").on_current_stream();
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Operation {
    pub(crate) name: String,
    pub(crate) takes: Vec<String>,
    pub(crate) makes: Option<String>,
    pub(crate) needs_context: bool,
    pub(crate) on_current_stream: bool,
}

impl Operation {
    /// An operation that takes and makes nothing. Its name is lower-case ASCII, as in programs.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            takes: Vec::new(),
            makes: None,
            needs_context: false,
            on_current_stream: false,
        }
    }

    /// Adds an argument: an object of a sort that some operation [`makes`](Self::makes).
    pub fn takes(mut self, sort: impl Into<String>) -> Self {
        self.takes.push(sort.into());
        self
    }

    /// It returns an object of this sort, which may later be dropped on any thread.
    pub fn makes(mut self, sort: impl Into<String>) -> Self {
        self.makes = Some(sort.into());
        self
    }

    /// It is only called on a thread that has a current context.
    pub fn needs_context(mut self) -> Self {
        self.needs_context = true;
        self
    }

    /// All the work that it queues belongs on the current stream, so it needs a context too.
    pub fn on_current_stream(mut self) -> Self {
        self.on_current_stream = true;
        self.needs_context()
    }
}
