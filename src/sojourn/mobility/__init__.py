"""Stay detection, trips and place matching from GPS fixes. All results depend only on the inputs."""
