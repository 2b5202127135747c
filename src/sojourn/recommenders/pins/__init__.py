"""Personal pins: the places that a user is predicted to revisit several weeks from now."""
