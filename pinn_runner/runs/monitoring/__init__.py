"""What a run shows while it trains: history.csv, its errors, the progress display and the loggers."""
