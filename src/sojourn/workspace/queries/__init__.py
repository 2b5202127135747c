"""Read-only queries about users, places, days and movements."""
