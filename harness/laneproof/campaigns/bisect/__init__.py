"""Finding the settings that make a lane corrupt its output, in few launches."""
