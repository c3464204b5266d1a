"""One run: from a config to a problem, and from its solution to metrics and files."""
