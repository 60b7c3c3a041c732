"""Promotion: the policy, the campaign that tests it, the decision and the ledger."""
