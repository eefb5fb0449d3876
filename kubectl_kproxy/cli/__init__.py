"""Arguments, output and completion. Commands are imported only when they run, so that help starts fast."""
