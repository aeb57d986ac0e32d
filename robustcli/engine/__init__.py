"""Blocks of samples go through the attacks, and the ledger judges what they propose."""
