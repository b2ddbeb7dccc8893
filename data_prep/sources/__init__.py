"""One small reader per source. Each lists jobs for `data_prep.writer`."""
