"""One protocol, and the engines that speak it."""
