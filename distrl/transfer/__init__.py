"""The ledger, the rounds and the selection: a transfer, as plain Python."""
