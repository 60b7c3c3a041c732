"""The token audit: a lane's outputs scored by a reference, and the verdict on them."""
