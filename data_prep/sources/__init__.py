"""One small reader per source. Each makes a plan for `data_prep.writer`."""
