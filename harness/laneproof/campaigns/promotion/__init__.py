"""Promotion: planning a campaign, conducting it, recording it, and verifying it later."""
