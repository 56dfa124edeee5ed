"""The one kernel that complex arrays need of their own."""
