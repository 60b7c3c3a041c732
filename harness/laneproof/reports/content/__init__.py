"""What each kind of stored folder has to say, worked out from its raw records."""
