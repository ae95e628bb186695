"""Tables in and out: files, bundled data and column types."""
