"""What was measured, and how a field becomes those samples."""
