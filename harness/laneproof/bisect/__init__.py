"""Bisection: finding which of the settings that two lanes differ in causes a fault."""
