"""From stored evidence to figures and verdicts. Pure: no engine, no clock, no printing."""
