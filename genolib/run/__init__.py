"""What every workflow needs around its work: checked settings, a run folder, progress and a report."""
