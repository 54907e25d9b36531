"""What all parties must work out alike: terms, task state, messages, encodings and payouts. No I/O."""
