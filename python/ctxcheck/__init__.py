"""The Python that ctxcheck embeds, and unpacks for the interpreter of the library under test."""
