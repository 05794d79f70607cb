"""How often `verify`'s rule for losses raises a false alarm, and how often it catches a fault."""
