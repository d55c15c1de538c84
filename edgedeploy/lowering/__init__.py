"""From the normalised graph to the one that a vendor's compiler is given."""
