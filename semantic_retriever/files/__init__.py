"""From files to records. It prints nothing: what it leaves out goes to the log."""
