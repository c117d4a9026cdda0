"""What `ctxcheck run` puts into Python libraries. It is imported under a private name."""
