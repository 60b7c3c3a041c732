"""Telling a lane's numeric noise from corruption, by a reference's scores of its tokens."""
