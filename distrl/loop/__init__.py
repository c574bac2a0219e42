"""The ledger, the rounds and the race: a transfer, as plain Python."""
