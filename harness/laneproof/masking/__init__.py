"""Keeping secrets out of all that is stored or shown, while a change in one is still noticed."""
